"""Judges the metrics that need no truth, on boards where it is known."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from xaibench.harness.results.ranking import by_metric
from xaibench.harness.results.statistics import LEVEL, kendall, resampled_means

if TYPE_CHECKING:
    from xaibench.harness.results.result import Result

COLUMNS = ["dataset", "model", "metric", "truth", "methods", "agreement", "low", "high", "falls", "steps"]
FEWEST_METHODS, FEWEST_SAMPLES = 4, 8
LADDER = "true_map"


def relies_on_truth(facts: dict[str, Any]) -> bool:
    """Most samples keep their class without as many other features, and far fewer without the marked."""
    check = facts["reliance"]
    if check is None or check["samples"] < FEWEST_SAMPLES:
        return False
    return check["without_others"] >= max(0.75, check["without_marked"] + 0.3)


def judge(result: "Result") -> pd.DataFrame:
    rows = [
        {"dataset": facts["dataset"], "model": facts["model"], **row}
        for facts, board in result.boards()
        if relies_on_truth(facts)
        for row in _judge_board(board)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def _judge_board(board: "Result") -> Iterator[dict[str, Any]]:
    suite = board.manifest["suite"]
    ranked = {name: column for name, column in board.columns.items() if column.direction}
    merits = {
        name: table * ranked[name].sign for name, table in by_metric(board.compact_scores) if name in ranked
    }
    truth = next((name for name, column in ranked.items() if column.role == "truth"), None)
    if truth is None:
        return
    rungs = sorted(
        (method["noise"], method["label"])
        for method in suite["methods"]
        if method["name"] == LADDER and "noise" in method
    )
    ladder = [label for _, label in rungs]
    known = merits[truth].dropna(how="all")
    for name in (name for name, column in ranked.items() if column.role == "proxy"):
        proxy = merits[name][merits[name].index.isin(known.index)]
        methods = [m for m in proxy.columns if m not in ladder and proxy[m].count() and known[m].count()]
        steps = proxy[ladder].mean().diff().dropna()
        row = {
            "metric": name,
            "truth": truth,
            "methods": len(methods),
            "falls": int((steps < 0).sum()),
            "steps": len(steps),
        }
        if len(methods) >= FEWEST_METHODS:
            row |= _agreement(proxy[methods], known.loc[proxy.index, methods], suite["seed"])
        if len(methods) >= FEWEST_METHODS or len(steps):
            yield row


def _agreement(proxy: pd.DataFrame, truth: pd.DataFrame, seed: int) -> dict[str, float]:
    """Kendall's tau-b of the methods' two means, and its interval over resampled samples."""
    both = pd.concat([proxy, truth], axis=1)
    means = np.vstack([both.mean(), resampled_means(both.to_numpy(), seed)])
    taus = kendall(*np.hsplit(means, 2))
    if np.isnan(taus[0]):
        return {}
    low, high = np.nanquantile(taus[1:], [LEVEL / 2, 1 - LEVEL / 2]) if len(both) > 1 else (np.nan, np.nan)
    return {"agreement": taus[0], "low": low, "high": high}
