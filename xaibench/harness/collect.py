"""Gathers finished sweeps into a result."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import pandas as pd

from xaibench.core.digest import digest
from xaibench.harness.checks import flags
from xaibench.harness.environment import hardware, versions
from xaibench.harness.ranking import KEYS, leaderboard
from xaibench.harness.result import FORMAT, OVERVIEW, Result
from xaibench.harness.shelf import Cell, Row
from xaibench.harness.sweep import Sweep


def collect(sweeps: list[Sweep], suite: dict[str, Any], command: str | None = None) -> Result:
    columns = dict(shown for metric in sweeps[0].metrics for shown in metric.columns.values())
    rows = pd.DataFrame([row for sweep in sweeps for row in _scores(sweep)])
    scores = rows[[*KEYS[:3], "sample", "metric", "value", "status"]]
    predictions = pd.DataFrame(
        [row for sweep in sweeps for row in _predictions(sweep)],
        columns=[*KEYS[:2], "sample", "label", "predicted", "predicted_name"],
    )
    pictures = pd.DataFrame(
        [row for sweep in sweeps for row in _pictures(sweep)], columns=[*KEYS[:3], "sample", "png", "words"]
    )
    checks = [_checks(sweep) for sweep in sweeps]
    flagged = {
        (sweep.board.dataset, sweep.board.model_name, label): flag
        for sweep, table in zip(sweeps, checks, strict=True)
        for label, flag in flags(table, sweep.methods).items()
    }
    boards = scores.groupby(KEYS[:2], sort=False)
    parts = (
        leaderboard(own, columns, suite["seed"], sweep.board.level)
        for sweep, (_, own) in zip(sweeps, boards, strict=True)
    )
    ranked = pd.concat(parts, ignore_index=True)
    ranked["flag"] = [flagged[cell] for cell in ranked[KEYS[:3]].itertuples(index=False, name=None)]
    manifest = {
        "format": FORMAT,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": command,
        "suite": suite,
        "columns": {name: asdict(column) for name, column in columns.items()},
        "boards": [_facts(sweep) for sweep in sweeps],
        "versions": versions(),
        "hardware": hardware(sweeps[0].board.model.device),
    }
    return Result(
        scores,
        ranked,
        pd.concat(checks, ignore_index=True).dropna(subset="promised").drop(columns="sketch"),
        _mean_curves(rows),
        predictions.astype({"label": "Int64"}),
        pictures.dropna(subset=["png", "words"], how="all"),
        json.loads(json.dumps(manifest, default=str)),
    )


def _rows(sweep: Sweep, cell: Cell, **more: str) -> Iterator[Row]:
    board = sweep.board
    for position, rows in sorted(cell.rows.items()):
        for row in rows:
            yield {
                "dataset": board.dataset,
                "model": board.model_name,
                "sample": board.ids[position],
                **more,
                **row,
            }


def _scores(sweep: Sweep) -> Iterator[Row]:
    for (method, metric), cell in sweep.scores.items():
        names = metric.columns
        for row in _rows(sweep, cell, method=method.label):
            yield {**row, "metric": names[row["column"]][0]}


def _predictions(sweep: Sweep) -> Iterator[Row]:
    for row in _rows(sweep, sweep.predictions):
        yield {**row, "predicted_name": sweep.board.class_name(row["predicted"])}


def _checks(sweep: Sweep) -> pd.DataFrame:
    rows = [row for method, cell in sweep.checks.items() for row in _rows(sweep, cell, method=method.label)]
    table = pd.DataFrame(rows, columns=[*KEYS[:3], "sample", "total", "promised", "sketch"])
    table = table.astype({"total": float, "promised": float})
    return table.assign(residual=(table["promised"] - table["total"]) / table["promised"])


def _pictures(sweep: Sweep) -> Iterator[Row]:
    board = sweep.board
    for method, position, row in sweep.album.pictures():
        sample = OVERVIEW if position is None else board.ids[position]
        yield {
            "dataset": board.dataset,
            "model": board.model_name,
            "method": method.label if method else "",
            "sample": sample,
            **row,
        }


def _mean_curves(rows: pd.DataFrame) -> pd.DataFrame:
    points = rows.loc[rows["curve"].notna(), [*KEYS, "curve"]].explode("curve")
    points = points.assign(step=points.groupby(level=0).cumcount(), value=points["curve"].astype(float))
    return points.groupby([*KEYS, "step"], sort=False, as_index=False)["value"].mean()


def _reliance(sweep: Sweep) -> dict[str, float] | None:
    rows = [row for (row,) in sweep.predictions.rows.values()]
    checked = pd.DataFrame(rows, columns=["without_marked", "without_others"]).dropna()
    return {"samples": len(checked), **checked.mean()} if len(checked) else None


def _facts(sweep: Sweep) -> dict[str, Any]:
    board = sweep.board
    labelled = [row for (row,) in sweep.predictions.rows.values() if row["label"] is not None]
    notes = {
        method.label: {k: v for (row,) in cell.rows.values() for k, v in json.loads(row["notes"]).items()}
        for method, cell in sweep.checks.items()
    }
    settings = {name: value for name, value in board.facts.items() if name != "left_out"}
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
        "pictured": [board.ids[position] for position in range(len(sweep.album.cells[None].keys))],
        "worst_by": sweep.judge and sweep.judge[0].columns[sweep.judge[1]][0],
        "worst": {
            m.label: [board.ids[p] for p in positions]
            for m, positions in sweep.album.worst.items()
            if positions
        },
        "reliance": _reliance(sweep),
        "comparable": digest(settings, board.seed, [metric.describe() for metric in sweep.metrics])[:12],
        "notes": notes,
        "computed": [method.label for method in sweep.methods if method.label in sweep.computed],
    }
