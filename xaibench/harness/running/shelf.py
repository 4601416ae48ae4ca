"""The cache's files: a folder per key, with a row per sample."""

import os
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from xaibench.core.files import replacing

PAGE_BYTES = 2**20
MERGED_AT_ONCE = 32
Page = tuple[Path, int]
"""A file, and one of its row groups."""


class Shelf:
    """Files are only ever added whole, so runs can share it. Without a `root`, nothing is kept."""

    def __init__(self, root: Path | None, key: str) -> None:
        self._folder = root and root / key
        self._unsaved: list[pa.Table] = []
        self._small_files: list[Path] = []

    def pages(self, columns: list[str] | None = None) -> Iterator[tuple[Page, pa.Table]]:
        if not (self._folder and self._folder.is_dir()):
            return
        with suppress(OSError):
            os.utime(self._folder)  # pruning goes by the last use
        for file in sorted(self._folder.glob("*.parquet")):
            for group, table in enumerate(_read(file, columns)):
                yield (file, group), table

    def page(self, page: Page) -> pa.Table | None:
        return next(iter(_read(page[0], groups=[page[1]])), None)

    def add(self, table: pa.Table) -> None:
        if self._folder:
            self._unsaved.append(table)

    def save(self) -> None:
        if self._unsaved:
            self._small_files.append(self._write(self._unsaved))
            self._unsaved = []
        if len(self._small_files) == MERGED_AT_ONCE:  # or a long run would leave millions
            if tables := [table for file in self._small_files for table in _read(file)]:
                self._write(tables)
            while self._small_files:
                self._small_files.pop().unlink(missing_ok=True)

    def _write(self, tables: list[pa.Table]) -> Path:
        assert self._folder
        table = pa.concat_tables(tables, promote_options="permissive")
        with replacing(file := self._folder / f"{uuid.uuid4().hex}.parquet") as temporary:
            parquet.write_table(
                table,
                temporary,
                row_group_size=max(1, len(table) * PAGE_BYTES // table.nbytes),
                write_page_checksum=True,
                write_statistics=False,
                use_dictionary=False,
            )
        return file


def _read(file: Path, columns: list[str] | None = None, groups: list[int] | None = None) -> list[pa.Table]:
    try:
        with parquet.ParquetFile(file, page_checksum_verification=True) as opened:
            every = groups or range(opened.num_row_groups)
            return [opened.read_row_group(group, columns, use_threads=False) for group in every]
    except (OSError, ValueError, pa.ArrowException):
        return []  # damaged or pruned, so computed again
