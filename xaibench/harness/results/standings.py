"""Tables that follow from a result's scores: methods in pairs and across boards, and metrics in pairs."""

from itertools import permutations
from typing import TYPE_CHECKING

import pandas as pd

from xaibench.harness.results.ranking import PAIRS, by_metric, head_to_head
from xaibench.harness.results.statistics import kendall

if TYPE_CHECKING:
    from xaibench.harness.results.result import Result

BOARD = ["dataset", "model"]
FEWEST_METHODS = 3


def pairs(result: "Result") -> pd.DataFrame:
    parts = [
        head_to_head(table, board.columns[metric], facts["level"]).assign(
            **{key: facts[key] for key in BOARD}, metric=metric
        )
        for facts, board in result.boards()
        for metric, table in by_metric(board.compact_scores)
        if board.columns[metric].ranked
    ]
    names = [*BOARD, "metric", *PAIRS]
    return pd.concat(
        [part for part in parts if len(part)] or [pd.DataFrame(columns=names)], ignore_index=True
    )[names]


def average_ranks(result: "Result") -> pd.DataFrame:
    """Tied methods share the mean of their places. Only the boards that rank a method count for it."""
    table = result.leaderboard.dropna(subset="rank")
    places = table.astype({"rank": float}).groupby([*BOARD, "metric"])["rank"].rank()
    grouped = table.assign(place=places).groupby(["metric", "method"], sort=False)["place"]
    return grouped.agg(rank="mean", boards="count").reset_index()


def agreement(result: "Result") -> pd.DataFrame:
    """Kendall's tau between two metrics' orders of the methods, both from better to worse."""
    rows, columns = [], result.columns
    for facts, board in result.boards():
        means = board.leaderboard.pivot(index="method", columns="metric", values="mean")
        merits = {
            name: means[name].to_numpy() * column.sign for name, column in columns.items() if column.judges
        }
        for (metric, a), (other, b) in permutations(merits.items(), 2):
            if (both := ~pd.isna(a + b)).sum() >= FEWEST_METHODS:
                rows.append(
                    (
                        facts["dataset"],
                        facts["model"],
                        metric,
                        other,
                        float(kendall(a[both], b[both])),
                        both.sum(),
                    )
                )
    return pd.DataFrame(rows, columns=[*BOARD, "metric", "other", "tau", "methods"])
