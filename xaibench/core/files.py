"""Writing files: never half of one, and no formula where a user had text."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary name, and renames it to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def csv_text(table: "pd.DataFrame") -> str:
    inert = table.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)  # a spreadsheet would run =SUM(A1)
    return inert.to_csv(index=False, float_format="%.6g")


def write_csv(table: "pd.DataFrame", path: Path, encoding: str = "utf-8") -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(csv_text(table).encode(encoding))
