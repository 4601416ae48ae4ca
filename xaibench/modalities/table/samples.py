"""Makes samples of a data frame."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from xaibench.core.data import Sample, Task
from xaibench.core.rows import Row, Table
from xaibench.errors import InputError
from xaibench.modalities.cells import read_labels, read_split
from xaibench.modalities.table.files import find_column

if TYPE_CHECKING:
    import pandas as pd

MOST_CLASS_NUMBERS = 20  # more distinct whole numbers are measurements
MOST_COLUMNS = 5000


def rows(
    frame: "pd.DataFrame",
    label_column: str | None = None,
    *,
    split_column: str | None = None,
    categorical: Sequence[str] = (),
    task: Task | None = None,
) -> list[Sample]:
    """A sample per row of a data frame, for a data set function to return. Ids count from 1."""
    if task not in (None, "classification", "regression"):
        raise InputError(f"task must be 'classification' or 'regression', not {task!r}")
    label, split = (name and find_column(frame, name) for name in (label_column, split_column))
    others = [name for name in (label, split) if name is not None]
    features = frame.drop(columns=others) if others else frame
    kinds = {find_column(features, name): "category" for name in categorical}
    nothing: list[Any] = [None] * len(frame)
    labels, regression = (nothing, task == "regression") if label is None else _labels(frame[label], task)
    splits = nothing if split is None else list(map(read_split, _written(frame[split])))
    table = Table(checked(features.astype(kinds) if kinds else features), regression)
    return [Sample(str(at + 1), Row(table, at), labels[at], splits[at]) for at in range(len(frame))]


def with_task_of(training: Table, samples: list[Sample]) -> list[Sample]:
    """A few test rows, or unlabelled ones, do not show whether their labels are measurements."""
    if not training.regression or samples[0].data.table.regression:
        return samples
    tables = {table: replace(table, regression=True) for table in {sample.data.table for sample in samples}}
    try:
        labels = [None if sample.label is None else float(sample.label) for sample in samples]
    except ValueError as error:
        raise InputError(f"the training rows have numbers as labels, and these do not ({error})") from error
    pairs = zip(samples, labels, strict=True)
    return [replace(s, data=Row(tables[s.data.table], s.data.position), label=label) for s, label in pairs]


def check_size(length: int, width: int) -> None:
    if not length or not 0 < width <= MOST_COLUMNS:
        raise InputError(f"a table needs rows and 1 to {MOST_COLUMNS:,} columns, not {length} and {width}")


def checked(frame: "pd.DataFrame") -> "pd.DataFrame":
    check_size(*frame.shape)
    if frame.columns.has_duplicates:
        raise InputError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
    floats = frame.select_dtypes("floating")
    for name in floats.columns[np.isinf(floats.to_numpy(float, na_value=np.nan)).any(0)][:1]:
        raise InputError(f"the column {name!r} holds infinity; make those cells missing, or finite")
    return frame.reset_index(drop=True)


def is_numeric(column: "pd.Series") -> bool:
    """Of a column whose mean means something."""
    return column.dtype.kind in "iuf"


def _labels(column: "pd.Series", task: Task | None) -> tuple[list[Any], bool]:
    """Also whether they are measurements."""
    if is_numeric(column) and task != "classification":
        values = column.astype(float)
        if task or (values.dropna() % 1).any() or values.nunique() > MOST_CLASS_NUMBERS:
            return [value if np.isfinite(value) else None for value in values.tolist()], True
    if task == "regression":
        raise InputError(f"the column {column.name!r} holds no numbers, so the task cannot be regression")
    return read_labels(_written(column)), False


def _written(column: "pd.Series") -> list[str]:
    return [str(cell).strip() for cell in column.astype(object).where(column.notna(), "").tolist()]
