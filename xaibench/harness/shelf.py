"""The cache: per-sample rows under a key, written shard by shard."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from xaibench.core.files import replacing
from xaibench.errors import InputError

Row = dict[str, Any]


def open_cache(out: Path) -> Path:
    """All suites in `out` share it."""
    try:
        with replacing(out / ".cache" / ".gitignore") as temporary:
            temporary.write_text("*\n")
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from error
    return out / ".cache"


class Shelf:
    """Rows are found by sample, so shards can be any size. Without a `root`, nothing is kept."""

    def __init__(self, root: Path | None, key: str) -> None:
        self._folder = root and root / key

    def read(self, samples: Iterable[str]) -> dict[str, list[Row]]:
        wanted = set(samples)
        found: dict[str, list[Row]] = {}
        for file in {self._files[sample] for sample in wanted if sample in self._files}:
            for row in _rows(file):
                sample = row.pop("key")
                if sample in wanted and self._files[sample] == file:
                    found.setdefault(sample, []).append(row)
        return found

    def write(self, rows_by_sample: dict[str, list[Row]]) -> None:
        rows = [{"key": sample, **row} for sample, rows in rows_by_sample.items() for row in rows]
        if self._folder and rows:
            with replacing(self._folder / f"{uuid.uuid4().hex}.parquet") as temporary:
                parquet.write_table(
                    pa.Table.from_pylist(rows),
                    temporary,
                    write_page_checksum=True,
                    write_statistics=False,
                    use_dictionary=False,
                )

    @cached_property
    def _files(self) -> dict[str, Path]:
        files = (
            sorted(self._folder.glob("*.parquet"), key=lambda file: file.stat().st_mtime_ns)
            if self._folder
            else []
        )
        return {row["key"]: file for file in files for row in _rows(file, ["key"])}


@dataclass
class Cell:
    """One kind of result for each of a board's first samples, by position: cached, or still to compute."""

    shelf: Shelf
    keys: list[str]
    rows: dict[int, list[Row]] = field(init=False)

    def __post_init__(self) -> None:
        stored = self.shelf.read(self.keys)
        self.rows = {position: stored[key] for position, key in enumerate(self.keys) if key in stored}

    def missing(self, positions: Iterable[int]) -> list[int]:
        return [position for position in positions if position < len(self.keys) and position not in self.rows]

    def add(self, rows: dict[int, list[Row]]) -> None:
        self.rows |= rows
        self.shelf.write({self.keys[position]: part for position, part in rows.items()})


def _rows(file: Path, columns: list[str] | None = None) -> list[Row]:
    try:
        with parquet.ParquetFile(file, page_checksum_verification=True) as opened:
            return opened.read(columns).to_pylist()
    except (OSError, pa.ArrowException):
        return []  # damaged, so computed again
