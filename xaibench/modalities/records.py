"""Reads named columns of a delimited or JSON Lines file, as people save it."""

import csv
import gzip
import io
import json
import unicodedata
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from xaibench.errors import InputError, describe, unknown

HEADER_WITHIN = 20  # rows
AS_LINES = "pandas writes that with orient='records', lines=True"
SEPARATORS = ",;\t|"
Record = tuple[int, dict[str, str]]
"""The line on which a row starts, and its cells by the names that were asked for."""
_Rows = Iterator[tuple[int, list[str]]]


class MissingColumn(InputError):
    def __init__(self, message: str, column: str) -> None:
        super().__init__(message)
        self.column = column


@contextmanager
def naming(dataset: str, path: Path, column: str) -> Iterator[None]:
    """If a file lacks a data set's default column, say how to name another."""
    try:
        yield
    except MissingColumn as error:
        if error.column != column:
            raise
        raise InputError(
            f"{error}. Name it: {{name: {dataset}, path: {path.name}, {column}_column: ...}}"
        ) from error


def open_utf8(path: Path) -> TextIO:
    return (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig")


def read_utf8(path: Path) -> str:
    try:
        with open_utf8(path) as file:
            return file.read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}:{line}: it is not UTF-8 text; a spreadsheet saves that as 'CSV UTF-8'"
        ) from error
    except FileNotFoundError as error:
        raise InputError(f"there is no file {path}") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot read it ({describe(error)})") from error


def read_records(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), prose: bool = True
) -> list[Record]:
    """The rows that hold anything. An `optional` column that the file lacks is in none of them.

    With `prose`, surplus cells and stray quotes are errors: they mean that a text was torn apart.
    """
    content = read_utf8(path)
    if content.lstrip()[:1] == "{" or ".json" in "".join(path.suffixes).lower():
        return _json_lines(path, content, required, optional)
    with _any_cell_size(len(content)):
        return _delimited(path, content, required, optional, prose)


def has_column(path: Path, name: str) -> bool:
    try:
        read_records(path, [name], prose=False)
    except InputError:
        return False
    return True


def read_pairs(path: Path, key: str, value: str, spelling: Callable[[str], str] = str) -> dict[str, str]:
    """Column `value` by the `spelling` of column `key`."""
    pairs: dict[str, str] = {}
    for line, row in read_records(path, [key, value], prose=False):
        name, label = spelling(row[key]), row[value]
        if name and label and pairs.setdefault(name, label) != label:
            raise InputError(f"{path}:{line}: {name!r} is labelled {label!r} here and {pairs[name]!r} above")
    return pairs


def _delimited(
    path: Path, content: str, required: Sequence[str], optional: Sequence[str], prose: bool
) -> list[Record]:
    line, header, separator = _find_header(path, content, required, optional)
    names = [plain(cell) for cell in header]
    columns = {name: names.index(plain(name)) for name in (*required, *optional) if plain(name) in names}
    for name in columns:
        if names.count(plain(name)) > 1:
            raise InputError(f"{path}:{line}: the header repeats {name!r}")
    records = []
    for start, row in _body(path, content, separator, line, len(header), prose):
        if prose and any(row[len(header) :]):
            raise InputError(
                f"{path}:{start}: the row has {len(row)} cells and the header {len(header)}; "
                f"put quotes around a cell that holds {separator!r}"
            )
        if row != header:  # of files that were joined
            records.append((start, {name: row[at] if at < len(row) else "" for name, at in columns.items()}))
    return records


def _find_header(
    path: Path, content: str, required: Sequence[str], optional: Sequence[str]
) -> tuple[int, list[str], str]:
    """The first row that names most of the columns, under the separator that gives it most cells."""
    tops = [
        (*row, sep) for sep in SEPARATORS for row in islice(delimited_rows(path, content, sep), HEADER_WITHIN)
    ]
    headers = [top for top in tops if set(map(plain, required)) <= set(map(plain, top[1]))]
    if headers:
        others = set(map(plain, optional))
        return max(headers, key=lambda top: (len(others & set(map(plain, top[1]))), -top[0], len(top[1])))
    wanted = " and ".join(map(repr, required))
    if not tops:
        raise InputError(f"{path} holds no table with the columns {wanted}")
    # The likeliest header names most of what is wanted, has most short cells, and comes first.
    cells = max(
        ([cell for cell in row if 0 < len(cell) < 40] for _, row, _ in sorted(tops)),
        key=lambda row: (len(set(map(plain, required)) & set(map(plain, row))), len(row)),
    )
    missing = next((name for name in required if plain(name) not in map(plain, cells)), required[0])
    raise MissingColumn(
        f"{path}: no header row names the columns {wanted}: {unknown('column', missing, cells)}", missing
    )


def _body(
    path: Path, content: str, separator: str, header: int, width: int, strict: bool
) -> list[tuple[int, list[str]]]:
    def read(**dialect: Any) -> list[tuple[int, list[str]]]:
        return [row for row in delimited_rows(path, content, separator, **dialect) if row[0] > header]

    # Many tab-separated corpora quote nothing, so that a quotation mark opens no cell.
    literal = read(quoting=csv.QUOTE_NONE) if separator == "\t" else []
    whole_lines = bool(literal) and all(len(row) == width for _, row in literal)
    try:
        quoted = read(strict=strict)
    except InputError:
        if not whole_lines:
            raise
        return literal
    return literal if whole_lines and width > 1 and len(quoted) < len(literal) else quoted


def delimited_rows(path: Path, content: str, separator: str, **dialect: Any) -> _Rows:
    """Those that hold anything, each with the line on which it starts."""
    # Strict reading refuses the spaces that people type between a closing quote and the line's end.
    lines = (line.rstrip(" \n") + "\n" for line in io.StringIO(content))
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True, **dialect), 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}:{start}: a quoted cell does not end properly ({error})") from error


def _json_lines(path: Path, content: str, required: Sequence[str], optional: Sequence[str]) -> list[Record]:
    objects = {}
    for number, line in enumerate(content.split("\n"), 1):
        if line.strip():
            try:
                objects[number] = json.loads(line)
                if not isinstance(objects[number], dict):
                    raise ValueError(f"it holds a {type(objects[number]).__name__}")
            except ValueError as error:
                raise InputError(
                    f"{path}:{number}: each line must be one JSON object ({error}); {AS_LINES}"
                ) from error
    keys = dict.fromkeys(key for fields in objects.values() for key in fields)
    known = set(map(plain, keys))
    for name in required:
        if plain(name) not in known:
            raise MissingColumn(f"{path}: {unknown('key', name, keys)}", name)
    names = [name for name in (*required, *optional) if plain(name) in known]
    records = []
    for number, fields in objects.items():
        for key, value in fields.items():
            nested = isinstance(value, dict) or (
                isinstance(value, list) and any(isinstance(v, str) for v in value)
            )
            if nested and plain(key) in map(plain, names):
                raise InputError(
                    f"{path}:{number}: {key!r} holds a {type(value).__name__}, not one value; {AS_LINES}"
                )
        cells = {plain(key): "" if value is None else str(value).strip() for key, value in fields.items()}
        records.append((number, {name: cells.get(plain(name), "") for name in names}))
    return records


@contextmanager
def _any_cell_size(size: int) -> Iterator[None]:
    usual = csv.field_size_limit(min(size + 1, 2**31 - 1))
    try:
        yield
    finally:
        csv.field_size_limit(usual)


def plain(name: str) -> str:
    """A column's name, whatever its case and punctuation."""
    return "".join(filter(str.isalnum, composed(name).casefold()))


def composed(name: str) -> str:
    """macOS writes é as an e and an accent, and others as one character."""
    return unicodedata.normalize("NFC", name)
