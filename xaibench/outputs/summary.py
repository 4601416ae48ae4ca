"""A board as the terminal and the report both show it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pandas as pd

from xaibench.core.measure import VIOLATED, Column
from xaibench.harness.planning.selection import grouped
from xaibench.harness.results.judgement import FEWEST_METHODS, relies_on_truth
from xaibench.harness.results.ranking import best_first, outcome
from xaibench.harness.results.result import Result
from xaibench.harness.results.verdict import Verdict, controls
from xaibench.outputs.charts import Scale
from xaibench.outputs.findings import findings
from xaibench.outputs.numbers import number

ARROWS = {"higher": "\u00a0↑", "lower": "\u00a0↓", None: ""}
LEGEND = (
    "Means with 95% intervals; ↑ higher or ↓ lower is better. "
    "#: rank by paired tests, shared by ties and never above a better mean. "
    "n: fewer samples were scored; for the rank, a missing score is the worst."
)


@dataclass(frozen=True)
class Figure:
    mean: str
    value: float | None = None
    interval: str = ""
    standing: str = ""  # rank or outcome, and the count where samples are missing
    best: bool = False
    bar: list[float] | None = None  # the interval's ends and the mean, in percent of the column's range


@dataclass(frozen=True)
class Summary:
    title: str
    columns: dict[str, Column]
    rows: dict[str, dict[str, Figure]]  # by method, best first, then by metric
    flags: dict[str, str]
    remarks: list[str]
    counterexamples: dict[tuple[str, str], str]  # by method and axiom
    verdict: Verdict | None
    failed: bool

    @cached_property
    def findings(self) -> list[str]:
        return findings(self.verdict)

    def name(self, method: str) -> str:
        return f"{method} †" if method in self.flags else method


def heading(name: str, column: Column) -> str:
    return name if column.role == "axiom" else name + ARROWS[column.direction]


def merits(figures: dict[str, Any]) -> str:
    """A classifier's accuracy, and its AUC if it has one; or a regression's error."""
    if "rmse" in figures:
        return f"RMSE {figures['rmse']:.4g}" + ("" if figures["r2"] is None else f" (R² {figures['r2']:.3f})")
    return f"{figures['accuracy']:.1%}" + (
        "" if figures.get("auc") is None else f" (AUC {figures['auc']:.3f})"
    )


def summarise(board: Result) -> Summary:
    return board.view(_summary)


def _summary(board: Result) -> Summary:
    (facts,) = board.manifest["boards"]
    columns, table = board.columns, board.leaderboard
    title = (
        f"{facts['dataset']} · {facts['model']} · {facts['samples']} sample{'s' * (facts['samples'] != 1)}"
    )
    if all(column.role == "axiom" for column in columns.values()):
        title = title.rpartition(" · ")[0]
    if facts["accuracy"] is not None:
        title += f" · accuracy {facts['accuracy']:.1%}"
    if quality := facts["quality"]:
        accuracies = (f"{name} {merits(figures)}" for name, figures in quality["classifiers"].items())
        title += f" · on {quality['test']} test samples: {', '.join(accuracies)}"
    first, column = next(iter(columns.items()))
    order = best_first(table[table["metric"] == first], column)
    if column.role == "axiom":  # most kept first
        kept = table[table["metric"].map(lambda name: columns[name].role == "axiom")].groupby("method")[
            "mean"
        ]
        order = order.sort_values(
            "method", key=lambda names: names.map(-kept.sum(min_count=1)), kind="stable"
        )
    rows: dict[str, dict[str, Figure]] = {method: {} for method in order["method"]}
    failures = board.compact_scores[board.compact_scores["status"].str.startswith("failed")]
    for metric, part in table.groupby("metric", sort=False):
        failed = set(failures.loc[failures["metric"] == metric, "method"])
        for method, figure in _figures(part, columns[metric], facts["samples"], failed, controls(board)):
            rows[method][metric] = figure
    violated = board.compact_scores["status"].str.startswith(VIOLATED)
    flags = {method: flag for method, flag in zip(order["method"], order["flag"], strict=True) if flag}
    remarks = [f"† {method}: {flag}" for method, flag in flags.items()] + _remarks(
        facts, board.compact_scores[~violated]
    )
    counterexamples = board.compact_scores.loc[violated, ["method", "metric", "status"]]
    found = {
        (method, axiom): text.removeprefix(VIOLATED) for method, axiom, text in counterexamples.to_numpy()
    }
    return Summary(title, columns, rows, flags, remarks, found, Verdict.of(facts, board), bool(len(failures)))


def legend(result: Result) -> str:
    if all(column.role == "axiom" for column in result.columns.values()):
        return "A pass says that no constructed case is a counterexample."
    wider = any(len(facts["looks"]) > 1 for facts in result.manifest["boards"])
    return LEGEND.replace("95%", "at least 95%") if wider else LEGEND


def judged_caption(result: Result) -> str:
    table = result.judgement
    sentences = [
        "Which metric agrees with the known truth?",
        f"Kendall's tau between its order of methods and {table['truth'].iloc[0]}'s.",
    ]
    if table["agreement"].isna().any():
        sentences.append(f"That takes {FEWEST_METHODS} methods that do not all tie.")
    if table["steps"].any():
        sentences.append("In brackets: at how many steps it gets worse as the true map turns into noise.")
    return " ".join(sentences)


def judged(result: Result) -> pd.DataFrame:
    """A row per metric, best first, and a column per board."""
    table = result.judgement
    cells = [
        " ".join(
            [
                "n/a" if pd.isna(row.agreement) else f"{row.agreement:+z.2f}",
                f"({row.falls}/{row.steps})" * bool(row.steps),
            ]
        ).strip()
        for row in table.itertuples()
    ]
    boards = (
        table["dataset"]
        if table.groupby("dataset")["model"].nunique().max() == 1
        else table["dataset"] + " · " + table["model"]
    )
    means = table.groupby("metric")["agreement"].mean().sort_values(ascending=False)
    shown = table.assign(board=boards, cell=cells).pivot(index="metric", columns="board", values="cell")
    return (
        shown.loc[means.index, boards.unique()]
        .assign(mean=means.map("{:+z.2f}".format, na_action="ignore"))
        .reset_index()
        .fillna("n/a")
    )


def across_boards(result: Result) -> pd.DataFrame | None:
    """Average ranks, with a row per method and a column per metric. Those on most boards come first."""
    names = [name for name, column in result.columns.items() if column.ranked and column.headline]
    table = result.average_ranks[result.average_ranks["metric"].isin(names)]
    if (boards := len(result.manifest["boards"])) < 2 or table.empty:
        return None
    names = [name for name in names if name in set(table["metric"])]
    first = table[table["metric"] == names[0]].sort_values(["boards", "rank"], ascending=[False, True])
    cells = [f"{row.rank:.1f}" + f" ({row.boards})" * (row.boards < boards) for row in table.itertuples()]
    shown = table.assign(cell=cells).pivot(index="method", columns="metric", values="cell")
    return shown.loc[list(dict.fromkeys([*first["method"], *shown.index])), names].fillna("n/a").reset_index()


def _figures(
    rows: pd.DataFrame, column: Column, samples: int, failed: set[str], controls: dict[str, str]
) -> Iterator[tuple[str, Figure]]:
    """Of one column, by method."""
    separated, ends = rows["rank"].nunique() > 1, rows[["low", "high"]].stack()
    leaders = rows.loc[rows["rank"] == 1, "method"]
    if column.judges and "random" in map(controls.get, leaders):  # so none has shown anything
        separated = False
    along = Scale(ends.min(), ends.max(), 0, 100)
    written = partial(number, extra=_extra_digits(rows))
    for row in rows.to_dict("records"):
        if not row["n"]:
            yield row["method"], Figure("failed" if row["method"] in failed else "n/a")
        elif column.role == "axiom":
            yield row["method"], Figure(outcome(row, column), row["mean"], best=row["mean"] == 1)
        else:
            ranked, spread = pd.notna(row["rank"]), row["high"] > row["low"]
            standing = [
                f"#{row['rank']}" if ranked else outcome(row, column),
                f"n={row['n']}" * (row["n"] < samples),
            ]
            yield (
                row["method"],
                Figure(
                    written(row["mean"]),
                    row["mean"],
                    f"{written(row['low'])}…{written(row['high'])}" if spread else "",
                    " ".join(filter(None, standing)),
                    bool(ranked and separated and row["rank"] == 1 and row["method"] not in controls),
                    [float(along(row[name])) for name in ("low", "mean", "high")] if spread else None,
                ),
            )


def _extra_digits(rows: pd.DataFrame) -> int:
    """As many as it takes, up to two, for the first rank not to look like a later one."""
    first = rows["rank"].fillna(1) == 1
    for extra in range(2):
        texts = rows["mean"].dropna().map(partial(number, extra=extra))
        if set(texts[first]).isdisjoint(texts[~first]):
            return extra
    return 2


def _remarks(facts: dict[str, Any], scores: pd.DataFrame) -> list[str]:
    remarks = [f"Left out {which}: {reason}" for which, reason in grouped(facts["left_out"])]
    remarks += [f"About the model: {text.removesuffix('.')}" for text in facts.get("assumptions", [])]
    if check := facts["reliance"]:
        remarks.append(
            f"The model {'relies' if relies_on_truth(facts) else 'does not clearly rely'} on the marked "
            f"features: without them {check['without_marked']:.0%} of {check['samples']} samples keep their "
            f"class, and without as many others {check['without_others']:.0%}"
        )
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
    scored = scores.groupby("metric")["sample"].nunique()
    methods = defaultdict(list)  # by what there is to say of them
    for (method, status), rows in scores[scores["status"] != "ok"].groupby(["method", "status"], sort=False):
        metrics = rows["metric"].unique()
        where = "all metrics" if len(metrics) == scores["metric"].nunique() else ", ".join(metrics)
        share = f", {rows['sample'].nunique()} of {scored[metrics].max()} samples" * (facts["samples"] > 1)
        methods[f"{share} ({where}): {status}"].append(method)
    everyone = scores["method"].nunique()
    return remarks + [
        f"{'every method' if len(names) == everyone > 2 else ', '.join(names)}{remark}"
        for remark, names in methods.items()
    ]
