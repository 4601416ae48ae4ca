"""Gathers finished sweeps into a result."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from xaibench.core.digest import digest
from xaibench.harness.results.ranking import KEYS, leaderboard
from xaibench.harness.results.result import FORMAT, OVERVIEW, Result, compact
from xaibench.harness.running.flags import flags
from xaibench.harness.running.sweep import Sweep
from xaibench.harness.scoring.evaluate import Row
from xaibench.harness.settings.environment import versions


def collect(sweeps: list[Sweep], suite: dict[str, Any], command: str | None = None) -> Result:
    columns = dict(shown for metric in sweeps[0].metrics for shown in metric.columns.values())
    scores, ranked = [_scores(sweep) for sweep in sweeps], []
    for sweep, own in zip(sweeps, scores, strict=True):
        table = leaderboard(compact(own.to_pandas()), columns, suite["seed"], sweep.board.level)
        ranked.append(table.assign(flag=table["method"].map(flags(sweep.checks))))

    def gathered(rows_of: Callable[[Sweep], Iterable[Row]], names: list[str]) -> pd.DataFrame:
        rows = [_board_of(sweep) | row for sweep in sweeps for row in rows_of(sweep)]
        return pd.DataFrame(rows, columns=[*KEYS[:2], *names])

    manifest = {
        "format": FORMAT,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": command,
        "suite": suite,
        "columns": {name: asdict(column) for name, column in columns.items()},
        "boards": [_facts(sweep) for sweep in sweeps],
        "versions": versions(),
        "hardware": sweeps[0].crew.hardware,
    }
    return Result(
        compact(pa.concat_tables(scores).to_pandas()),
        pd.concat(ranked, ignore_index=True),
        pd.concat([part for sweep in sweeps for part in _residuals(sweep)], ignore_index=True),
        gathered(_curves, ["method", "metric", "step", "value"]).astype({"step": int, "value": float}),
        gathered(_predictions, ["sample", "label", "predicted", "predicted_name"]).astype({"label": "Int64"}),
        gathered(_pictures, ["method", "sample", "png", "words"]).dropna(subset=["png", "words"], how="all"),
        json.loads(json.dumps(manifest, default=str)),
    )


def _board_of(sweep: Sweep) -> Row:
    return {"dataset": sweep.board.dataset, "model": sweep.board.model_name}


def _scores(sweep: Sweep) -> pa.Table:
    """Each name is held once, since a long run has millions of rows."""
    ids, parts = pa.array(sweep.board.ids), []
    for (method, metric), cell in sweep.scores.items():
        sample, column = np.indices(cell.values.shape, np.int32).reshape(2, -1)
        same = _board_of(sweep) | {"method": method.label}
        coded = {
            **{name: (np.zeros_like(sample), [value]) for name, value in same.items()},
            "sample": (sample, ids),
            "metric": (column, [shown for shown, _ in metric.columns.values()]),
            "status": (cell.codes.ravel(), list(cell.statuses)),
        }
        table = pa.table({name: pa.DictionaryArray.from_arrays(*pair) for name, pair in coded.items()})
        parts.append(table.add_column(5, "value", [cell.values.ravel()]))
    return pa.concat_tables(parts)


def _residuals(sweep: Sweep) -> Iterator[pd.DataFrame]:
    for method, cell in sweep.checks.items():
        sums = {"sample": sweep.board.ids[: cell.count], "total": cell.total, "promised": cell.promised}
        table = pd.DataFrame(_board_of(sweep) | {"method": method.label} | sums).dropna(subset="promised")
        yield table.astype({"sample": str}).assign(
            residual=(table["promised"] - table["total"]) / table["promised"]
        )


def _curves(sweep: Sweep) -> Iterator[Row]:
    for (method, metric), cell in sweep.scores.items():
        for name, (shown, _) in metric.columns.items():
            for step, value in enumerate(cell.curve(name).tolist()):
                yield {"method": method.label, "metric": shown, "step": step, "value": value}


def _predictions(sweep: Sweep) -> Iterator[Row]:
    board = sweep.board
    for position, row in sorted(sweep.predictions.rows.items()):
        yield {**row, "sample": board.ids[position], "predicted_name": board.class_name(row["predicted"])}


def _pictures(sweep: Sweep) -> Iterator[Row]:
    for method, position, row in sweep.album.pictures():
        yield {"method": method, "sample": OVERVIEW if position is None else sweep.board.ids[position], **row}


def _reliance(sweep: Sweep) -> dict[str, float] | None:
    rows = [row for _, row in sorted(sweep.predictions.rows.items())]
    checked = pd.DataFrame(rows, columns=["without_marked", "without_others"]).dropna()
    return {"samples": len(checked), **checked.mean()} if len(checked) else None


def _facts(sweep: Sweep) -> dict[str, Any]:
    board = sweep.board
    labelled = [row for row in sweep.predictions.rows.values() if row["label"] is not None]
    settings = {
        name: value
        for name, value in board.facts.items()
        if name not in ("left_out", "assumptions", "exhausted")
    }
    return {
        "dataset": board.dataset,
        "model": board.model_name,
        "modality": board.modality.name,
        "regression": board.model.regression,
        "samples": len(board.ids),
        "accuracy": sum(row["label"] == row["predicted"] for row in labelled) / len(labelled)
        if labelled
        else None,
        **board.facts,
        "quality": sweep.quality,
        "level": board.level,
        "looks": board.looks,
        "pictured": [board.ids[position] for position in sweep.album.first],
        "worst_by": sweep.judge and sweep.judge[0].columns[sweep.judge[1]][0],
        "worst": {
            label: [board.ids[p] for p in positions]
            for label, positions in sweep.album.worst.items()
            if positions
        },
        "reliance": _reliance(sweep),
        "comparable": digest(settings, board.seed, [metric.describe() for metric in sweep.metrics])[:12],
        "notes": {method.label: cell.notes for method, cell in sweep.checks.items()},
        "computed": [method.label for method in sweep.methods if method.label in sweep.computed],
    }
