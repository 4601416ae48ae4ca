"""Which elements of a model's input each column of a data frame becomes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from xaibench.errors import InputError, NotApplicable, describe
from xaibench.modalities.table.samples import is_numeric

if TYPE_CHECKING:
    import pandas as pd

FIRST_ROWS, MOST_CATEGORIES = 256, 1000


@dataclass(frozen=True)
class Layout:
    encode: Callable[["pd.DataFrame"], np.ndarray]  # gaps may stay NaN
    decode: Callable[[np.ndarray], Any]  # from such a matrix to what the model takes
    owners: np.ndarray  # each element's column, or -1 for a constant
    coded: bool = False  # some elements are numbers that stand for categories


def as_they_are(frame: "pd.DataFrame", categorical: list[Any]) -> Layout:
    """An element per column: its number, or its place among the categories in `frame`."""
    import pandas as pd

    levels = {name: frame[name].drop_duplicates() for name in categorical}

    def encode(rows: "pd.DataFrame") -> np.ndarray:
        if not levels:
            return rows.to_numpy(float, na_value=np.nan)
        codes = {name: pd.Index(known).get_indexer(rows[name]) for name, known in levels.items()}
        for name in (name for name, own in codes.items() if (own < 0).any()):
            raise NotApplicable(f"its {name!r} is none of that column's categories")
        columns = [codes[name] if name in codes else rows[name].astype(float) for name in frame.columns]
        return np.column_stack(columns).astype(float)

    def decode(matrix: np.ndarray) -> "pd.DataFrame":
        if not levels:
            return pd.DataFrame(matrix, columns=frame.columns, copy=False)
        columns = dict(zip(frame.columns, matrix.T, strict=True))
        for name, known in levels.items():
            codes = columns[name].round().clip(0, len(known) - 1).astype(int)
            columns[name] = pd.Series(known.array.take(codes), dtype=known.dtype)
        return pd.DataFrame(columns)

    return Layout(encode, decode, np.arange(frame.shape[1]), bool(levels))


def through(preprocess: Callable[[Any], Any], frame: "pd.DataFrame") -> Layout:
    """The elements that `preprocess` makes. It may treat each column in any way, but not mix them."""
    import pandas as pd

    rows = varied_rows(frame)
    try:
        names = getattr(output := preprocess(rows), "columns", None)
        matrix, alone = _matrix(output), _matrix(preprocess(rows.iloc[:1]))
    except Exception as error:
        raise InputError(
            f"the model's preprocessing gives no matrix of numbers: {describe(error)}"
        ) from error
    if alone.shape != matrix[:1].shape or not np.allclose(alone, matrix[:1], equal_nan=True):
        raise InputError("the model's preprocessing depends on a row's neighbours; fit it beforehand")
    owners = _owners(lambda some: _matrix(preprocess(some)), rows, matrix)

    def encode(some: "pd.DataFrame") -> np.ndarray:
        encoded = _matrix(preprocess(some))
        if _differs(encoded[:, owners < 0], matrix[:1, owners < 0]).any():
            raise NotApplicable("it is encoded unlike any row of the table's sample")
        return encoded

    return Layout(
        encode, lambda values: values if names is None else pd.DataFrame(values, columns=names), owners
    )


def typical_row(frame: "pd.DataFrame", categorical: list[Any]) -> "pd.DataFrame":
    """Each column's mean, or its commonest category."""
    row = frame.iloc[:1].copy()
    for name, column in frame.items():
        if name not in categorical:
            row[name] = column.astype(float).mean()
        elif column.notna().any():
            row[name] = column[column == column.value_counts().idxmax()].array[:1]
    return row


def varied_rows(frame: "pd.DataFrame") -> "pd.DataFrame":
    """A few, among which are each column's extremes, gaps and categories."""
    chosen = set(range(min(FIRST_ROWS, len(frame))))
    for _, column in frame.reset_index(drop=True).items():
        chosen.update(column.index[column.isna()][:1])
        if len(distinct := column.dropna().drop_duplicates()) > FIRST_ROWS // 8 and is_numeric(column):
            chosen.update(distinct.sort_values().index[np.linspace(0, len(distinct) - 1, 8).astype(int)])
        else:
            chosen.update(distinct.index[:MOST_CATEGORIES])
    return frame.iloc[sorted(chosen)].reset_index(drop=True)


def _owners(encode: Callable[[Any], np.ndarray], rows: "pd.DataFrame", matrix: np.ndarray) -> np.ndarray:
    """Moves half of the columns down a row, once per bit of a column's number, and sees what changes."""
    moved, owners = (
        rows.iloc[np.roll(np.arange(len(rows)), 1)].reset_index(drop=True),
        np.zeros(matrix.shape[1], int),
    )
    numbers = np.arange(rows.shape[1])
    for bit in range(max(1, (rows.shape[1] - 1).bit_length())):
        changed = []
        for half in (rows.columns[numbers >> bit & 1 == side] for side in (0, 1)):
            mixed = rows.drop(columns=half).join(moved[half])[rows.columns]
            changed.append(_differs(encode(mixed), matrix).any(0))
        if (changed[0] & changed[1]).any():
            raise InputError(
                "the model's preprocessing makes one element of several columns, so their scores cannot be "
                "told apart; move that step into the model"
            )
        owners += changed[1] << bit
    return np.where(changed[0] | changed[1], owners, -1)


def _matrix(output: Any) -> np.ndarray:
    matrix = np.asarray(output.toarray() if hasattr(output, "toarray") else output, dtype=float)
    return matrix.reshape(len(matrix), -1)


def _differs(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a != b) & ~(np.isnan(a) & np.isnan(b))
