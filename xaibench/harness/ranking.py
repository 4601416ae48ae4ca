"""From per-sample scores to a leaderboard: means, paired bootstrap intervals, and ranks with ties."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from xaibench.core.measure import Column

LEVEL = 0.05
RESAMPLES = 2000
ROUNDING = 1e-5  # of the largest typical value
KEYS = ["dataset", "model", "method", "metric"]


def leaderboard(scores: pd.DataFrame, columns: Mapping[str, Column], seed: int) -> pd.DataFrame:
    parts = []
    for (dataset, model, metric), rows in scores.groupby(["dataset", "model", "metric"], sort=False):
        table = rows.pivot(index="sample", columns="method", values="value")[rows["method"].unique()]
        low, high = intervals(table.to_numpy(), seed)
        part = {
            "mean": table.mean(),
            "low": low,
            "high": high,
            "n": table.count(),
            "rank": ranks(table, columns[metric]),
        }
        parts.append(pd.DataFrame(part).reset_index().assign(dataset=dataset, model=model, metric=metric))
    return pd.concat(parts, ignore_index=True)[[*KEYS, "mean", "low", "high", "n", "rank"]]


def intervals(values: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """95% intervals of the column means of [samples, methods], all from the same resamples."""
    bounds = np.full((2, values.shape[1]), np.nan)
    enough = (~np.isnan(values)).sum(0) > 1
    if enough.any():
        bounds[:, enough] = np.nanquantile(
            resampled_means(values, seed)[:, enough], [LEVEL / 2, 1 - LEVEL / 2], axis=0
        )
    return bounds[0], bounds[1]


def resampled_means(values: np.ndarray, seed: int) -> np.ndarray:
    count, scored = len(values), ~np.isnan(values)
    random = np.random.default_rng(abs(seed))
    filled, means = np.nan_to_num(values), []
    for _ in range(RESAMPLES // 50):
        weights = random.multinomial(count, np.full(count, 1 / count), 50).astype(float)
        with np.errstate(invalid="ignore"):
            means.append((weights @ filled) / (weights @ scored))
    return np.concatenate(means)


def ranks(table: pd.DataFrame, column: Column) -> pd.Series:
    """1 + the number of methods that are better by a paired t-test, Holm-corrected.

    A missing value counts as the worst one on the board, so no method rises by failing on hard samples.
    """
    result = pd.Series(pd.NA, index=table.columns, dtype="Int64")
    table = table.dropna(how="all", axis=1).dropna(how="all", axis=0)
    if column.direction is None or column.passes_below is not None or column.role == "axiom" or table.empty:
        return result
    merit = table if column.direction == "higher" else -table
    merit = merit.fillna(merit.min(axis=None))
    result[merit.columns] = 1
    # Methods with the same maps differ by rounding, which a test would take for a steady lead.
    rounding = ROUNDING * merit.abs().median().max()
    values = dict(zip(merit.columns, merit.to_numpy().T, strict=True))
    tests = [(_paired_p(values[a] - values[b], rounding), a, b) for a, b in combinations(values, 2)]
    for position, (p, a, b) in enumerate(sorted(tests)):
        if p > LEVEL / (len(tests) - position):
            break
        result[a if merit[a].mean() < merit[b].mean() else b] += 1
    # A method too noisy to be separated from anything must not outrank those with better means.
    means = merit.mean()
    result[merit.columns] = [
        result[means.index[means > mean + rounding].append(pd.Index([own]))].max()
        for own, mean in means.items()
    ]
    return result


def verdict(row: pd.Series, column: Column) -> str:
    """For a pass/fail column: where the whole interval lies."""
    if column.role == "axiom" and row["n"]:
        return "pass" if row["mean"] == 1 else "fail"
    if column.passes_below is None or not row["n"]:
        return ""
    return (
        "pass"
        if row["high"] < column.passes_below
        else "fail"
        if row["low"] >= column.passes_below
        else "unclear"
    )


def _paired_p(values: np.ndarray, rounding: float) -> float:
    from scipy.special import stdtr

    if len(values) < 2 or abs(values.mean()) <= rounding:
        return 1.0
    error = values.std(ddof=1) / np.sqrt(len(values))
    if error == 0:  # no spread, as with a few 0/1 values: the sign test is all there is
        return 0.5 ** (len(values) - 1)
    return float(2 * stdtr(len(values) - 1, -abs(values.mean()) / error))
