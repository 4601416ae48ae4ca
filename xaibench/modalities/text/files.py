"""Reads labelled texts from a CSV, TSV or JSON Lines file."""

import re
from pathlib import Path

from xaibench.core.data import Sample, Text
from xaibench.errors import InputError
from xaibench.modalities.cells import read_labels, read_split
from xaibench.modalities.records import read_records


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
    samples, records = [], read_records(path, named, [label, split])
    labels = read_labels(row.get(label) for _, row in records)
    for number, (line, row) in enumerate(records, 1):
        try:
            marks = read_marks(row[rationale]) if rationale and row[rationale] else None
            data = Text(row[text], row[pair] if pair else None, marks)
            part = read_split(row[split]) if split in row else None
            samples.append(Sample(str(number), data, labels[number - 1], part))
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
