"""Labels and splits, as people write them in a table."""

import re
from collections.abc import Iterable
from typing import Literal

from xaibench.errors import InputError, unknown
from xaibench.modalities.records import composed

Split = Literal["train", "test"]
SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing", "dev", "val", "valid", "validation"), "test"),
}
NO_VALUE = re.compile(r"nan|[-+]?inf|#N/A|#[A-Z/0]+[!?]", re.IGNORECASE)
GAPS = {"na", "n/a", "n.a.", "nd", "null", "-", "?", "."}
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE]\+?\d\d?)?")


def read_labels(cells: Iterable[str | None]) -> list[str | None]:
    """A column of them. Among numbers, NA or a dash is no class but a missing value."""
    labels = list(map(_label, cells))
    numeric = all(_NUMBER.fullmatch(label) for label in set(labels) - GAPS if label)
    return [None if numeric and label in GAPS else label for label in labels]


def _label(cell: str | None) -> str | None:
    """One spelling per class, whatever its letter case or a spreadsheet's way with numbers."""
    if not cell or NO_VALUE.fullmatch(cell):
        return None
    if _NUMBER.fullmatch(cell):
        return f"{float(cell.replace(',', '.')):.15g}"
    return composed(cell).lower()


def read_split(cell: str) -> Split:
    if cell.casefold() not in SPLITS:
        raise InputError(
            unknown("split", cell, SPLITS) if cell else "its split is blank; write train or test"
        )
    return SPLITS[cell.casefold()]
