"""From per-sample scores to a leaderboard: means, intervals, and ranks with ties."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from xaibench.core.measure import Column
from xaibench.harness.results.statistics import LEVEL, Paired, holm, intervals, rounding_of, share_intervals

KEYS = ["dataset", "model", "method", "metric"]
PAIRS = ["method", "other", "lead", "low", "high", "deviation", "p", "p_holm", "wins", "losses", "n"]


def by_metric(scores: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Of one board: each column's values, as samples by methods."""
    for metric, rows in scores.groupby("metric", sort=False):
        (down, samples), (across, methods) = rows["sample"].factorize(sort=True), rows["method"].factorize()
        values = np.full((len(samples), len(methods)), np.nan)
        values[down, across] = rows["value"]
        axes = (pd.Index(samples, str, name="sample"), pd.Index(methods, str, name="method"))
        yield metric, pd.DataFrame(values, *axes)


def leaderboard(
    scores: pd.DataFrame, columns: Mapping[str, Column], seed: int, level: float = LEVEL
) -> pd.DataFrame:
    """Of one board."""
    parts = []
    for metric, table in by_metric(scores):
        column, values = columns[metric], table.to_numpy()
        counts_hits = column.role != "cost" and np.isin(values[~np.isnan(values)], (0, 1)).all()
        low, high = share_intervals(values, level) if counts_hits else intervals(values, seed, level)
        part = {
            "mean": table.mean(),
            "low": low.clip(min=0) if column.role == "cost" else low,
            "high": high,
            "n": table.count(),
            "rank": ranks(table, column, level),
        }
        parts.append(pd.DataFrame(part).reset_index().assign(metric=metric))
    board = {key: scores[key].iloc[0] for key in KEYS[:2]}
    return pd.concat(parts, ignore_index=True).assign(**board)[[*KEYS, "mean", "low", "high", "n", "rank"]]


def merits_of(table: pd.DataFrame, column: Column) -> pd.DataFrame:
    """Higher is better. A missing value counts as the worst, so that failing on hard samples never pays."""
    merits = table.dropna(how="all", axis=1).dropna(how="all", axis=0) * column.sign
    return merits.fillna(merits.min(axis=None)) if merits.size else merits


def ranks(table: pd.DataFrame, column: Column, level: float = LEVEL) -> pd.Series:
    """1 + the number of methods that are better by a paired t-test, Holm-corrected."""
    result, merits = pd.Series(pd.NA, index=table.columns, dtype="Int64"), merits_of(table, column)
    if not column.ranked or merits.empty:
        return result
    values, (first, second) = merits.to_numpy(), np.triu_indices(merits.shape[1], 1)
    rounding, means = rounding_of(values), values.mean(0)
    tests = Paired.of(values[:, first] - values[:, second], rounding)
    beaten = 1 + np.bincount(
        np.where(tests.mean < 0, first, second)[holm(tests.p) <= level], minlength=len(means)
    )
    # A method too noisy to be separated from anything must not outrank those with better means.
    result[merits.columns] = [
        max(own, beaten[means > mean + rounding].max(initial=1))
        for own, mean in zip(beaten, means, strict=True)
    ]
    return result


def best_first(rows: pd.DataFrame, column: Column) -> pd.DataFrame:
    """One column's rows of a leaderboard. Within a rank, a method that lacks scores comes later."""
    return rows.sort_values(["rank", "n", "mean"], ascending=[True, False, column.direction == "lower"])


def head_to_head(table: pd.DataFrame, column: Column, level: float = LEVEL) -> pd.DataFrame:
    """Each method against each other one. A positive `lead` is better, whatever the column's direction."""
    merits = merits_of(table, column)
    if merits.shape[1] < 2:
        return pd.DataFrame(columns=PAIRS)
    values, (first, second) = merits.to_numpy(), np.triu_indices(merits.shape[1], 1)
    differences, rounding = values[:, first] - values[:, second], rounding_of(values)
    tests = Paired.of(differences, rounding)
    shared = {"deviation": tests.deviation, "p": tests.p, "p_holm": holm(tests.p), "n": len(values)}
    sides = [
        pd.DataFrame(
            {
                "method": merits.columns[own],
                "other": merits.columns[other],
                "lead": sign * tests.mean,
                "low": sign * tests.mean - tests.margin(level),
                "high": sign * tests.mean + tests.margin(level),
                "wins": (sign * differences > rounding).sum(0),
                "losses": (sign * differences < -rounding).sum(0),
                **shared,
            }
        )
        for own, other, sign in ((first, second, 1), (second, first, -1))
    ]
    return pd.concat(sides, ignore_index=True)[PAIRS]


def outcome(row: Mapping[str, Any] | pd.Series, column: Column) -> str:
    """For a pass/fail column: where the whole interval lies."""
    if column.role == "axiom" and row["n"]:
        return "pass" if row["mean"] == 1 else "fail"
    if column.passes_below is None or not row["n"]:
        return ""
    if row["high"] < column.passes_below:
        return "pass"
    return "fail" if row["low"] >= column.passes_below else "unclear"
