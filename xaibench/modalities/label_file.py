"""Reads two named columns of a delimited text file, as people save it."""

import csv
import io
from itertools import islice
from pathlib import Path

from xaibench.errors import InputError, unknown

HEADER_WITHIN = 20  # rows


def read_pairs(path: Path, key: str, value: str) -> dict[str, str]:
    """Column `value` by column `key`. The header is the first row that names both, under any separator."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: cannot read it as UTF-8 text ({error})") from error
    wanted = [_plain(key), _plain(value)]
    seen: set[str] = set()
    for separator in ",;\t|":
        rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            for row in islice(rows, HEADER_WITHIN):
                header = [_plain(cell) for cell in row]
                if set(wanted) <= set(header):
                    if any(header.count(name) > 1 for name in wanted):
                        raise InputError(f"{path}:{rows.line_num}: the header repeats {key!r} or {value!r}")
                    cells = [(rows.line_num, [cell.strip() for cell in row]) for row in rows]
                    return _pairs(path, cells, *map(header.index, wanted))
                seen.update(cell.strip() for cell in row if len(row) > 1)
        except csv.Error as error:
            raise InputError(f"{path}:{rows.line_num}: {error}") from error
    if not seen:
        raise InputError(f"{path} holds no table with the columns {key!r} and {value!r}")
    missing = value if _plain(key) in map(_plain, seen) else key
    raise InputError(
        f"{path}: no header row names the columns {key!r} and {value!r}: {unknown('column', missing, seen)}"
    )


def _pairs(path: Path, rows: list[tuple[int, list[str]]], key: int, value: int) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for line, row in rows:
        name, label = (row[column] if column < len(row) else "" for column in (key, value))
        if name and label and pairs.setdefault(name, label) != label:
            raise InputError(f"{path}:{line}: {name!r} is labelled {label!r} here and {pairs[name]!r} above")
    return pairs


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
