"""What MLflow gets of a result: a run per board and method, a summary run, and views of their table."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from xaibench.core.digest import digest
from xaibench.core.files import csv_text
from xaibench.harness.results.result import OVERVIEW
from xaibench.outputs.export import markdown_text
from xaibench.outputs.result import Result
from xaibench.outputs.summary import Summary, summarise
from xaibench.outputs.words import as_page

NOTE, MOST_NOTE = "mlflow.note.content", 4900
PLACE, NOWHERE = "xaibench.place", "none"  # a run's row in the latest result's table
MOST_COLUMNS = 8


@dataclass(frozen=True)
class Run:
    cell: str  # a later run with the same one replaces it
    name: str
    version: str  # changes with its content
    parameters: dict[str, str]
    tags: dict[str, str]
    files: dict[str, bytes]
    metrics: list[tuple[str, float, int]] = field(default_factory=list)
    dataset: tuple[str, str] | None = None
    failed: bool = False
    seconds: float = 0  # per sample; the table always shows a duration, which would be taken for that


def method_runs(result: Result) -> Iterator[Run]:
    """Board by board, best first."""
    for facts, board in result.boards():
        summary = summarise(board)
        methods = {method["label"]: method for method in result.manifest["suite"]["methods"]}
        yield from (_method_run(facts, board, methods[label], summary) for label in summary.rows)


def summary_run(result: Result, links: list[str]) -> Run:
    """`links` open each board's runs."""
    parts = []
    for (_, board), link in zip(result.boards(), links, strict=True):
        summary = summarise(board)
        title = f"**[{markdown_text(summary.title)}]({link})**"
        parts.append(
            "\n".join([title, "", *(f"- {markdown_text(sentence)}" for sentence in summary.findings[:4])])
        )
    fitting = [
        part for at, part in enumerate(parts) if sum(map(len, parts[: at + 1])) + 2 * at < MOST_NOTE - 100
    ]
    note = "\n\n".join([*fitting, "The summary run's artifacts hold the whole report and the leaderboard."])
    views = {
        "report.html": result.to_html(),
        "leaderboard.md": result.to_markdown(),
        "leaderboard.csv": csv_text(result.leaderboard),
    }
    suite = result.manifest["suite"]
    return Run(
        "summary",
        "summary",
        digest(views["leaderboard.csv"], views["leaderboard.md"], note, suite),
        {"seed": str(suite["seed"]), "hardware": result.manifest["hardware"]},
        {NOTE: note},
        {name: text.encode() for name, text in views.items()},
    )


def table_view(result: Result, boards: list[dict[str, Any]], condition: str) -> dict[str, Any]:
    """The UI's table of the runs that meet `condition`: best first, with the main figures as columns."""
    names = [name for name, column in result.columns.items() if column.headline][:MOST_COLUMNS]
    first, several = key(names[0]), len(boards) > 1
    figures = [
        first,
        *[f"{first}_{end}" for end in ("rank", "low", "high")] * result.columns[names[0]].ranked,
    ]
    columns = [
        *["attributes.`Dataset`"] * several,
        *(f"metrics.`{name}`" for name in [*figures, *map(key, names[1:])]),
    ]
    columns += ["attributes.`Dataset`"] * (not several)
    return {
        "searchFilter": condition,
        "orderByKey": f"tags.`{PLACE}`" if several else f"metrics.`{first}`",
        "orderByAsc": several or result.columns[names[0]].direction == "lower",
        "selectedColumns": columns,
        "columnOrder": columns,
        "columnWidths": {
            name: max(110, 8 * len(name) - 30) for name in columns if name.startswith("metrics")
        },
    }


def _method_run(facts: dict[str, Any], board: Result, method: dict[str, Any], summary: Summary) -> Run:
    label, suite = method["label"], board.manifest["suite"]
    rows, statuses = (
        board.leaderboard[board.leaderboard["method"] == label],
        board.compact_scores.loc[board.compact_scores["method"] == label, "status"],
    )
    title = f"{facts['dataset']} · {facts['model']}"
    parameters: dict[str, Any] = {
        "board": title,
        **{name: facts[name] for name in ("dataset", "model", "samples", "features", "baseline", "fill")},
        **{name: facts[name] for name in ("max_tokens", "truncated") if name in facts},
        **{name: suite[name] for name in ("seed", "precision")},
        "hardware": board.manifest["hardware"],
        "method": method["name"],
        **{f"method.{k}": v for k, v in _settings(method | facts["notes"][label])},
        **{f"{metric['label']}.{k}": v for metric in suite["metrics"] for k, v in _settings(metric)},
    }
    beats = summary.verdict and summary.verdict.beats_random.get(label)
    content: dict[str, Any] = {
        "parameters": {key(name): str(value)[:6000] for name, value in parameters.items()},
        "metrics": [
            (key(name), float(value), int(step))
            for name, value, step in _metrics(facts, board, rows)
            if math.isfinite(value)
        ],
        "tags": {
            "comparable": facts["comparable"],
            "hardware": board.manifest["hardware"],
            "flag": rows["flag"].iloc[0],
            "status": "; ".join(statuses.unique())[:5000],
            **({} if beats is None else {"beats_random": "yes" if beats else "not shown"}),
        },
        # The table shows this name and digest, so runs that are not comparable look different.
        "dataset": (
            f"{title} · {facts['samples']} samples · {facts['features']} · {facts['fill']} fill"[:500],
            facts["comparable"],
        ),
        "files": dict(_files(facts, board, label)),
        "seconds": float(summary.verdict.seconds.get(label, 0)) if summary.verdict else 0,
        "failed": bool(statuses.str.startswith("failed").any()),
    }
    return Run(digest(facts["dataset"], facts["model"], label), label, digest(label, content), **content)


def _settings(entry: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    return ((name, value) for name, value in entry.items() if name not in ("name", "label"))


def _metrics(facts: dict[str, Any], board: Result, rows: pd.DataFrame) -> Iterator[tuple[str, float, int]]:
    for row in rows.astype({"rank": float}).itertuples():
        figures = {"": row.mean, "_low": row.low, "_high": row.high, "_n": row.n, "_rank": row.rank}
        yield from ((row.metric + suffix, value, 0) for suffix, value in figures.items())
    for point in board.curves[board.curves["method"] == rows["method"].iloc[0]].itertuples():
        yield f"{point.metric}_curve", point.value, point.step
    if facts["accuracy"] is not None:
        yield "model_accuracy", facts["accuracy"], 0
    for name, figures in (facts["quality"] or {}).get("classifiers", {}).items():
        known = (figure for figure in ("accuracy", "auc", "rmse", "r2") if figures.get(figure) is not None)
        yield from ((f"{name.replace(' ', '_')}_test_{figure}", figures[figure], 0) for figure in known)


def _files(facts: dict[str, Any], board: Result, label: str) -> Iterator[tuple[str, bytes]]:
    for folder, owner in (("inputs", ""), ("heatmaps", label)):
        for index, sample in enumerate(board.pictured):
            if isinstance(picture := board.picture(owner, sample), bytes):
                yield f"{folder}/{index}.png", picture
            elif picture:
                yield f"{folder}/{index}.html", as_page(picture)
    if isinstance(overview := board.picture(label, OVERVIEW), bytes):
        yield "heatmaps/beeswarm.png", overview
    if facts["quality"]:
        yield "model_quality.json", json.dumps(facts["quality"], indent=1).encode()


def key(name: str) -> str:
    """MLflow refuses most punctuation in keys, and anything that looks like a path."""
    return re.sub(r"[^\w .-]|^\.", "_", name)[:250]
