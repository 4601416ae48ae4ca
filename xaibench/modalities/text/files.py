"""Reads labelled texts from a CSV, TSV or JSON Lines file."""

import re
from pathlib import Path
from typing import Literal

from xaibench.core.data import Sample, Text
from xaibench.errors import InputError, unknown
from xaibench.modalities.records import read_records

Split = Literal["train", "test"]
SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing", "dev", "val", "valid", "validation"), "test"),
}
_NO_VALUE = re.compile(r"nan|[-+]?inf|#N/A|#[A-Z/0]+[!?]", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE]\+?\d\d?)?")


def read_texts(
    path: Path,
    text: str,
    label: str | None,
    *,
    pair: str | None = None,
    split: str | None = None,
    rationale: str | None = None,
) -> list[Sample]:
    """Arguments name columns. Without a name, the columns `label` and `split` are read if they exist."""
    named = [name for name in (text, label, pair, split, rationale) if name]
    label, split = label or "label", split or "split"
    samples = []
    for number, (line, row) in enumerate(read_records(path, named, [label, split]), 1):
        try:
            marks = read_marks(row[rationale]) if rationale and row[rationale] else None
            data = Text(row[text], row[pair] if pair else None, marks)
            part = _split(row[split]) if split in row else None
            samples.append(Sample(str(number), data, _label(row.get(label)), part))
        except InputError as error:
            raise InputError(f"{path}:{line}: {error}") from error
    if not samples:
        raise InputError(f"{path} has a header but no rows")
    return samples


def read_marks(cell: str) -> list[int]:
    """`[0, 1, 1]` or `0 1 1`."""
    marks = re.findall(r"[^\s,;\[\]]+", cell)
    if not set(marks) <= {"0", "1"}:
        raise InputError(f"a rationale is a 0 or a 1 for each word, not {cell[:60]!r}")
    return list(map(int, marks))


def _label(cell: str | None) -> str | None:
    """One spelling per class, whatever its letter case or a spreadsheet's way with numbers."""
    if not cell or _NO_VALUE.fullmatch(cell):
        return None
    if _NUMBER.fullmatch(cell):
        return f"{float(cell.replace(',', '.')):.15g}"
    return cell.lower()


def _split(cell: str) -> Split:
    if cell.casefold() not in SPLITS:
        raise InputError(
            unknown("split", cell, SPLITS) if cell else "its split is blank; write train or test"
        )
    return SPLITS[cell.casefold()]
