"""The maps of a few inputs under several methods, for `xaibench explain`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from xaibench.core.batch import Picture
from xaibench.core.data import LeftOut, Sample, Text
from xaibench.errors import InputError, unknown
from xaibench.harness.arguments.tensors import class_per_sample
from xaibench.harness.running.album import draw
from xaibench.harness.scoring.board import Board
from xaibench.harness.scoring.evaluate import Explanation, each_or_alone, explain
from xaibench.harness.settings.choice import Choice
from xaibench.modalities.graph.molecule_sets import holds_molecules, smiles_file
from xaibench.modalities.image.files import EXTENSIONS, image_files
from xaibench.modalities.records import read_utf8
from xaibench.modalities.table.datasets import holds_table, table_file
from xaibench.modalities.table.files import PARQUET, SPREADSHEETS
from xaibench.modalities.text.datasets import text_file

MOST_INPUTS = 32
TABLES = {".csv", ".tsv", ".jsonl"}
Panel = tuple[str, Picture | str]
"""A title, and a picture or the status that says why there is none."""


def read_inputs(inputs: Sequence[str], pairs: Sequence[str] = ()) -> list[Sample]:
    """Image files and their folders, files of texts, molecules or rows, or the texts or SMILES themselves."""
    if pairs and len(pairs) != len(inputs):
        raise InputError(f"give one --pair for each of the {len(inputs)} texts, not {len(pairs)}")
    paired: list[Any] = list(map(Text, inputs, pairs))
    found = paired or list(dict.fromkeys(data for given in inputs for data in _read(given)))
    if len({isinstance(data, Path) for data in found}) > 1:
        other = next(data for data in found if not isinstance(data, Path))
        missing = f"there is no file {other.text}, and " if isinstance(other, Text) else ""
        raise InputError(f"{missing}images and texts cannot be mixed")
    if not 0 < len(found) <= MOST_INPUTS:
        raise InputError(f"one picture holds 1 to {MOST_INPUTS} inputs, not {len(found)}")
    return [
        Sample(str(data) if isinstance(data, Path) else f"input {at}", data)
        for at, data in enumerate(found, 1)
    ]


def _read(given: str) -> Sequence[Any]:
    path, suffix = Path(given), Path(given).suffix.lower()
    try:
        exists = bool(given.strip()) and path.exists()
    except OSError:  # too long for a name
        exists = False
    if exists and path.is_dir():
        return image_files(path) or (len(path.parts) == 1 and [Text(given)]) or []
    if exists and suffix in {*TABLES, ".smi"} and holds_molecules(path):
        rows = smiles_file(path=path, labels=False)
        for flawed in (row for row in rows if isinstance(row, LeftOut)):
            raise InputError(f"{path}, molecule {flawed.id}: {flawed.reason}")
        return [row.data for row in rows if isinstance(row, Sample)]
    if exists and suffix in {*TABLES, *SPREADSHEETS, *PARQUET} and holds_table(path):
        return [sample.data for sample in table_file(path=path)]
    if exists and suffix in TABLES:
        return [sample.data for sample in text_file(path=path, labels=False) if isinstance(sample.data, Text)]
    if exists and suffix == ".txt":
        return [Text(line) for line in read_utf8(path).splitlines() if line.strip()]
    if exists:
        return [path]
    if " " not in given and (
        suffix in {*EXTENSIONS, *TABLES, *SPREADSHEETS, *PARQUET, ".txt", ".smi"}
        or given.startswith(("/", "./", "../", "~/"))
    ):
        raise InputError(f"there is no file {given}")
    return [Text(given)]


def gallery(
    board: Board, samples: list[Sample] | None, methods: list[Choice], target: str | None
) -> list[list[Panel]]:
    """A row for each of `samples`, by default the board's."""
    if target is not None:
        board = replace(
            board, targets=torch.full([len(board.ids)], class_index(board, target), device=board.model.device)
        )
    ids = board.ids if samples is None else [sample.id for sample in samples]
    positions = [board.ids.index(name) for name in ids if name in board.ids]
    rows = each_or_alone(lambda wanted: [_row(board, position, methods) for position in wanted], positions)
    return [row if isinstance(row, list) else [(board.ids[position], row)] for position, row in rows.items()]


def class_index(board: Board, target: str) -> int:
    """From an index, or else a name."""
    names, is_index = (
        [name.casefold() for name in board.class_names or []],
        target.removeprefix("-").isdecimal(),
    )
    if not is_index and target.casefold() not in names:
        raise InputError(f"--target: {unknown('class', target, board.class_names or [])}")
    index = int(target) if is_index else names.index(target.casefold())
    class_per_sample(index, "--target", board.model, board.load([board.largest]), 1)
    return index


def _row(board: Board, position: int, methods: list[Choice]) -> list[Panel]:
    probe = board.probe([position])
    name = board.class_name(int(probe.target))
    smiles = getattr((probe.batch.sources or [None])[0], "smiles", None)
    row: list[Panel] = [
        (
            f"{smiles[:36] if smiles else Path(board.ids[position]).name[-28:]}\n{name}",
            draw(board, probe) or "",
        )
    ]
    for method in methods:
        (outcome,) = each_or_alone(lambda _, method=method: explain(method, probe), [0]).values()  # type: ignore[misc]
        if isinstance(outcome, Explanation):
            total, promised = outcome.check["total"], outcome.check["promised"]
            summed = f"sum {total:.3g} vs {promised:.3g}" if method.entry.promise else ""
            row.append((f"{method.label}\n{summed}", draw(board, probe, method, outcome.dense) or ""))
        else:
            row.append((f"{method.label}\n", outcome))
    return row
