"""The maps of a few images or texts under several methods, for `xaibench explain`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from xaibench.core.batch import Picture
from xaibench.core.data import Sample, Text
from xaibench.errors import InputError, unknown
from xaibench.harness.board import Board
from xaibench.harness.choice import Choice
from xaibench.harness.evaluate import Explanation, each_or_alone, explain
from xaibench.harness.sweep import Shard
from xaibench.harness.tensors import class_per_sample
from xaibench.modalities.image.files import EXTENSIONS, image_files
from xaibench.modalities.records import read_utf8
from xaibench.modalities.text.datasets import text_file

MOST_INPUTS = 32
TABLES = {".csv", ".tsv", ".jsonl"}
Panel = tuple[str, Picture | str]
"""A title, and a picture or the status that says why there is none."""


def read_inputs(inputs: Sequence[str], pairs: Sequence[str] = ()) -> list[Sample]:
    """Image files and their folders, files of texts, or the texts themselves."""
    if pairs and len(pairs) != len(inputs):
        raise InputError(f"give one --pair for each of the {len(inputs)} texts, not {len(pairs)}")
    paired: list[Path | Text] = list(map(Text, inputs, pairs))
    found = paired or list(dict.fromkeys(data for given in inputs for data in _read(given)))
    if len({type(data) for data in found}) > 1:
        text = next(data.text for data in found if isinstance(data, Text))
        raise InputError(f"there is no file {text}, and images and texts cannot be mixed")
    if not 0 < len(found) <= MOST_INPUTS:
        raise InputError(f"one picture holds 1 to {MOST_INPUTS} images or texts, not {len(found)}")
    return [
        Sample(f"text {at}" if isinstance(data, Text) else str(data), data)
        for at, data in enumerate(found, 1)
    ]


def _read(given: str) -> Sequence[Path | Text]:
    path, suffix = Path(given), Path(given).suffix.lower()
    try:
        exists = bool(given.strip()) and path.exists()
    except OSError:  # too long for a name
        exists = False
    if exists and path.is_dir():
        return image_files(path) or (len(path.parts) == 1 and [Text(given)]) or []
    if exists and suffix in TABLES:
        return [sample.data for sample in text_file(path=path, labels=False) if isinstance(sample.data, Text)]
    if exists and suffix == ".txt":
        return [Text(line) for line in read_utf8(path).splitlines() if line.strip()]
    if exists:
        return [path]
    if " " not in given and (
        suffix in {*EXTENSIONS, *TABLES, ".txt"} or given.startswith(("/", "./", "../", "~/"))
    ):
        raise InputError(f"there is no file {given}")
    return [Text(given)]


def gallery(
    board: Board, samples: list[Sample], methods: list[Choice], target: str | None
) -> list[list[Panel]]:
    """A row per sample."""
    if target is not None:
        example, names = board.load([0]), [name.casefold() for name in board.class_names or []]
        is_index = target.removeprefix("-").isdecimal()
        if not is_index and target.casefold() not in names:
            raise InputError(f"--target: {unknown('class', target, board.class_names or [])}")
        index = int(target) if is_index else names.index(target.casefold())
        board = replace(
            board, targets=class_per_sample(index, "--target", board.model, example, len(board.ids))
        )
    positions = [board.ids.index(sample.id) for sample in samples if sample.id in board.ids]
    rows = each_or_alone(lambda wanted: [_row(board, position, methods) for position in wanted], positions)
    return [row if isinstance(row, list) else [(board.ids[position], row)] for position, row in rows.items()]


def _row(board: Board, position: int, methods: list[Choice]) -> list[Panel]:
    shard = Shard(board, [position])
    probe = shard.probe([position])
    name = board.class_name(int(probe.target))
    row: list[Panel] = [(f"{Path(board.ids[position]).name[-28:]}\n{name}", shard.draw(position, None) or "")]
    for method in methods:
        (outcome,) = each_or_alone(lambda _, method=method: explain(method, probe), [0]).values()  # type: ignore[misc]
        if isinstance(outcome, Explanation):
            total, promised = outcome.check["total"], outcome.check["promised"]
            summed = f"sum {total:.3g} vs {promised:.3g}" if method.entry.promise else ""
            row.append((f"{method.label}\n{summed}", shard.draw(position, outcome.dense) or ""))
        else:
            row.append((f"{method.label}\n", outcome))
    return row
