"""A board as the terminal and the report both show it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import pandas as pd

from xaibench.core.measure import Column
from xaibench.harness.ranking import verdict
from xaibench.harness.result import Result
from xaibench.harness.selection import grouped

ARROWS = {"higher": "\u00a0↑", "lower": "\u00a0↓", None: ""}
LEGEND = (
    "Means with 95% intervals; ↑ higher or ↓ lower is better. "
    "#: rank, shared unless a paired test separates two methods. n: fewer samples were scored."
)


@dataclass(frozen=True)
class Figure:
    mean: str
    interval: str
    standing: str  # rank or verdict, and the count where samples are missing
    best: bool


@dataclass(frozen=True)
class Summary:
    title: str
    columns: dict[str, Column]
    rows: dict[str, dict[str, Figure]]  # by method, best first, then by metric
    flags: dict[str, str]
    remarks: list[str]

    def name(self, method: str) -> str:
        return f"{method} †" if method in self.flags else method


def heading(name: str, column: Column) -> str:
    return name + ARROWS[column.direction]


def merits(figures: dict[str, Any]) -> str:
    """A classifier's accuracy, and its AUC if it has one."""
    return f"{figures['accuracy']:.1%}" + (
        "" if figures.get("auc") is None else f" (AUC {figures['auc']:.3f})"
    )


def summarise(facts: dict[str, Any], board: Result) -> Summary:
    columns, table = board.columns, board.leaderboard
    title = (
        f"{facts['dataset']} · {facts['model']} · {facts['samples']} sample{'s' * (facts['samples'] != 1)}"
    )
    if facts["accuracy"] is not None:
        title += f" · accuracy {facts['accuracy']:.1%}"
    if quality := facts["quality"]:
        accuracies = (f"{name} {merits(figures)}" for name, figures in quality["classifiers"].items())
        title += f" · on all {quality['test']} test samples: {', '.join(accuracies)}"
    first, column = next(iter(columns.items()))
    order = table[table["metric"] == first].sort_values(
        ["rank", "mean"], ascending=[True, column.direction == "lower"]
    )
    rows: dict[str, dict[str, Figure]] = {method: {} for method in order["method"]}
    for metric, part in table.groupby("metric", sort=False):
        separated = part["rank"].nunique() > 1
        for _, row in part.iterrows():
            rows[row["method"]][metric] = _figure(row, columns[metric], facts["samples"], separated)
    flags = {method: flag for method, flag in zip(order["method"], order["flag"], strict=True) if flag}
    remarks = [f"† {method}: {flag}" for method, flag in flags.items()] + _remarks(facts, board.scores)
    return Summary(title, columns, rows, flags, remarks)


def _figure(row: pd.Series, column: Column, samples: int, separated: bool) -> Figure:
    if not row["n"]:
        return Figure("n/a", "", "", best=False)
    ranked = pd.notna(row["rank"])
    standing = [
        f"#{row['rank']}" if ranked else verdict(row, column),
        f"n={row['n']}" if row["n"] < samples else "",
    ]
    interval = f"{_number(row['low'])}…{_number(row['high'])}" if row["high"] > row["low"] else ""
    best = bool(ranked and separated and row["rank"] == 1)
    return Figure(_number(row["mean"]), interval, " ".join(filter(None, standing)), best)


def _number(value: float) -> str:
    size = abs(value)
    if size >= 100 or value == round(value):
        return f"{value:z.0f}"
    return f"{value:z.{2 if size >= 0.1 else 3 if size >= 0.001 else 4}f}"


def _remarks(facts: dict[str, Any], scores: pd.DataFrame) -> list[str]:
    remarks = [f"Left out {which}: {reason}" for which, reason in grouped(facts["left_out"])]
    if facts.get("truncated"):
        remarks.append(
            f"{facts['truncated']} of {facts['samples']} samples were cut at {facts['max_tokens']} tokens"
        )
    if (quality := facts["quality"]) and quality["repeats"]:
        odd = (
            f", {quality['conflicts']} with another label than the one kept"
            if quality.get("conflicts")
            else ""
        )
        remarks.append(f"{quality['repeats']} repeated samples were dropped{odd}")
    methods = defaultdict(list)  # by what there is to say of them
    for (method, status), rows in scores[scores["status"] != "ok"].groupby(["method", "status"], sort=False):
        metrics = rows["metric"].unique()
        where = "all metrics" if len(metrics) == scores["metric"].nunique() else ", ".join(metrics)
        methods[f"{rows['sample'].nunique()} of {facts['samples']} samples ({where}): {status}"].append(
            method
        )
    everyone = scores["method"].nunique()
    return remarks + [
        f"{'every method' if len(names) == everyone > 2 else ', '.join(names)}, {remark}"
        for remark, names in methods.items()
    ]
