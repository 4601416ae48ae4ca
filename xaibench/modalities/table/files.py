"""Reads a CSV, TSV, Excel or Parquet file as a data frame."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xaibench.errors import InputError, describe, unknown
from xaibench.modalities.records import HEADER_WITHIN, SEPARATORS, delimited_rows, plain, read_utf8

if TYPE_CHECKING:
    import pandas as pd

SPREADSHEETS, PARQUET = {".xlsx", ".xlsm", ".xls", ".ods"}, {".parquet", ".pq"}
MOST_BYTES = 2**28
CASTS = {"decimal": float, "date": "datetime64[us]"}  # of Parquet's types that pandas leaves as objects
TOTALS = {"total", "totals", "grandtotal", "sum"}  # start a last row that is no sample
Lines = list[tuple[int, list[str]]]


def read_cells(path: Path, header: Sequence[str] | None, sheet: str | None) -> tuple["pd.DataFrame", str]:
    """The cells, indexed by line, and their separator. `header` names the columns of a file without one.

    They are texts, except in a Parquet file, which has types of its own.
    """
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is larger than 256 MiB, the limit for a table; save a sample of its rows")
    if path.suffix.lower() in SPREADSHEETS | PARQUET:
        return _binary(path, header, sheet), ""
    content = read_utf8(path)
    tops = {mark: list(islice(delimited_rows(path, content, mark), HEADER_WITHIN)) for mark in SEPARATORS}
    separator = max(tops, key=lambda mark: _regularity(tops[mark], mark))
    return as_frame(list(delimited_rows(path, content, separator, strict=True)), path, header), separator


def as_frame(lines: Lines, path: Path, header: Sequence[str] | None) -> "pd.DataFrame":
    import pandas as pd

    lines = lines[_start(lines) :]
    if header is None and lines:
        (top, header), *lines = lines
        if sum(_is_number(name) for name in header) > len(header) / 2 and header[1:3] != ["1", "2"]:
            raise InputError(f"{path}:{top}: these are numbers, not names; name the columns with `header`")
        if twice := _repeated(header):
            raise InputError(f"{path}:{top}: the header repeats {twice!r}")
        lines = [(line, row) for line, row in lines if row != header]  # of files that were joined
    if lines and plain(next(filter(None, lines[-1][1]))) in TOTALS:
        lines = lines[:-1]
    if not lines or header is None:
        raise InputError(f"{path} holds no rows")
    for line, row in lines:
        if any(row[len(header) :]) or (len(row) <= len(header) / 2):
            raise InputError(f"{path}:{line}: the row has {len(row)} cells and the header {len(header)}")
    padded = [
        row if len(row) == len(header) else (row + [""] * len(header))[: len(header)] for _, row in lines
    ]
    frame = pd.DataFrame(padded, index=[line for line, _ in lines], columns=list(header), dtype=str)
    for at in (at for at, name in enumerate(header) if not name):
        if (cells := frame.iloc[:, at]).any() and not (
            cells.is_unique and not any(header[:at])
        ):  # else an index
            raise InputError(f"{path}: column {at + 1} holds values, but has no name")
    return frame.loc[:, frame.columns != ""]


def find_column(frame: "pd.DataFrame", name: str, required: bool = True) -> Any:
    """As it is spelt there, or None."""
    spellings = {plain(str(column)): column for column in frame.columns}
    found = name if name in frame.columns else spellings.get(plain(str(name)))
    if found is None and required:
        raise InputError(unknown("column", name, map(str, frame.columns)))
    return found


def _binary(path: Path, header: Sequence[str] | None, sheet: str | None) -> "pd.DataFrame":
    import pandas as pd

    try:
        if path.suffix.lower() in PARQUET:
            frame = pd.read_parquet(path)
            kinds = {name: pd.api.types.infer_dtype(column) for name, column in frame.items()}
            return frame.astype({name: CASTS[kind] for name, kind in kinds.items() if kind in CASTS})
        with pd.ExcelFile(path, "calamine") as book:
            read = partial(pd.read_excel, book, header=None, dtype=object, na_filter=False)
            tables = (name for name in book.sheet_names if read(name, nrows=HEADER_WITHIN).shape[1] > 1)
            grid = read(sheet or next(tables, 0))  # a cover sheet has one column
    except Exception as error:
        raise InputError(f"{path}: cannot read it ({describe(error)})") from error
    rows = (list(map(_written, row)) for row in grid.to_numpy().tolist())
    return as_frame([(line, row) for line, row in enumerate(rows, 1) if any(row)], path, header)


def _written(cell: Any) -> str:
    """A number never gets three decimals, which could be read as thousands."""
    text = str(cell).strip()
    return text + "0" * (isinstance(cell, float) and text[-4:-3] == "." and "e" not in text)


def _start(lines: Lines) -> int:
    """The first row that is no title: more than half as full as the fullest, with no wider header below."""
    rows = [row for _, row in lines[:HEADER_WITHIN]]
    filled = [sum(map(bool, row)) for row in rows]
    start = next((at for at, count in enumerate(filled) if count > max(filled) / 2), 0)
    data = next((at for at in range(start, len(rows)) if any(map(_is_number, rows[at]))), start)

    def reach(at: int) -> int:
        return max((column for column, cell in enumerate(rows[at][: len(rows[data])]) if cell), default=0)

    return max(range(start, data), key=reach, default=start)


def _regularity(lines: Lines, mark: str) -> tuple[int, bool, int]:
    """Under the right separator, many rows are as wide as the header. Commas also occur within cells."""
    width = len(lines[_start(lines)][1]) if lines else 0
    return sum(len(row) == width > 1 for _, row in lines), width > 1 and mark != ",", width


def _repeated(header: Sequence[str]) -> str | None:
    seen: set[str] = set()
    for name in filter(None, header):
        if name in seen:
            return name
        seen.add(name)
    return None


def _is_number(cell: str) -> bool:
    return cell.lstrip("-").replace(".", "").replace(",", "").isdecimal()
