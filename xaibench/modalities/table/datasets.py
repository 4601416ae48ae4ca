"""Data sets of tables."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from xaibench.core.data import Sample, Task
from xaibench.core.parameters import Count
from xaibench.core.registry import dataset
from xaibench.errors import InputError
from xaibench.modalities.download import locate
from xaibench.modalities.records import delimited_rows, has_column, read_utf8
from xaibench.modalities.table.columns import Decimal, typed
from xaibench.modalities.table.files import PARQUET, SPREADSHEETS, as_frame, find_column, read_cells
from xaibench.modalities.table.samples import check_size, is_numeric, rows

if TYPE_CHECKING:
    import pandas as pd

UCI = "https://archive.ics.uci.edu/static/public"
ADULT = (
    "age workclass fnlwgt education education-num marital-status occupation relationship race sex "
    "capital-gain capital-loss hours-per-week native-country label"
)
GERMAN = (
    "account duration history purpose amount savings employment instalment_rate status_and_sex guarantors "
    "residence property age other_plans housing credits job dependants telephone foreign label"
)
ID = r"(?i:(^|[^a-z])id$)|[a-z]I[Dd]$"
FEWEST_NAMES = 20  # rows, from which a column that tells them apart is no accident


@dataset("table_file")
def table_file(
    *,
    path: Path,
    label_column: str | None = None,
    split_column: str | None = None,
    columns: list[str] | None = None,
    ignore: list[str] = [],  # noqa: B006
    categorical: list[str] = [],  # noqa: B006
    task: Task | None = None,
    header: list[str] | None = None,
    sheet: str | None = None,
    decimal: Decimal | None = None,
    day_first: bool | None = None,
) -> list[Sample]:
    """Your CSV, TSV, Excel or Parquet file at `path`, with a sample per row."""
    frame, separator = read_cells(path, header, sheet)
    try:
        label = find_column(frame, label_column or "label", bool(label_column))
        split = find_column(frame, split_column or "split", bool(split_column))
        wanted, dropped, codes = (
            [find_column(frame, name) for name in names] for names in (columns or [], ignore, categorical)
        )
        features = [name for name in wanted or frame.columns if name not in (label, split, *dropped)]
        check_size(len(frame), len(features))  # before the slow reading of each column
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    frame = frame[list(dict.fromkeys([*features, *filter(None, (label, split))]))]
    if path.suffix.lower() not in PARQUET:
        # A listed category stays as it is written, unless it is a code number.
        literal = [name for name in features if name in codes and not frame[name].str.fullmatch(r"\d*").all()]
        read = typed(frame.drop(columns=literal), path, decimal, separator == ";", day_first)
        frame = read.join(frame[literal].replace("", None))[frame.columns]
    try:
        for name in features:
            if name not in (*wanted, *codes) and _names_its_rows(frame[name]):
                raise InputError(
                    f"the column {name!r} names or numbers the rows, which would mislead a model; "
                    "list it under `ignore`, or list the features under `columns`"
                )
        kept = [name for name in features if name in codes]
        return rows(frame, label, split_column=split, categorical=kept, task=task)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


@dataset("breast_cancer")
def breast_cancer() -> list[Sample]:
    """Wisconsin breast cancer, which scikit-learn ships: 569 tumours, 30 measurements."""
    from sklearn.datasets import load_breast_cancer

    data = load_breast_cancer(as_frame=True)
    return rows(data.data.assign(label=data.target_names[data.target]), "label")


@dataset("diabetes")
def diabetes() -> list[Sample]:
    """Diabetes progression, a regression that scikit-learn ships: 442 patients, 10 measurements."""
    from sklearn.datasets import load_diabetes

    return rows(load_diabetes(as_frame=True, scaled=False).frame, "target", task="regression")


@dataset("adult", locates=True)
def adult(folder: Path) -> list[Sample]:
    """UCI's Adult: does a person in the 1994 US census earn more than $50,000?"""
    import pandas as pd

    paths = locate("adult", folder, ["adult.data", "adult.test"], f"{UCI}/2/adult.zip")
    parts = [
        _uci(path, ",", ADULT).assign(split=split)
        for path, split in zip(paths, ("train", "test"), strict=True)
    ]
    frame = pd.concat(parts, ignore_index=True)
    return rows(frame.assign(label=frame["label"].str.rstrip(".")), "label", split_column="split")


@dataset("german_credit", locates=True)
def german_credit(folder: Path) -> list[Sample]:
    """UCI's German credit: is a borrower a good or a bad risk?"""
    (path,) = locate("german_credit", folder, ["german.data"], f"{UCI}/144/statlog+german+credit+data.zip")
    frame = _uci(path, " ", GERMAN)
    return rows(frame.assign(label=frame["label"].map({1: "good", 2: "bad"})), "label")


@dataset("known_terms")
def known_terms(*, size: Count = 4000, truth: Literal["supporting", "used"] = "supporting") -> list[Sample]:
    """Generated rows whose class follows from known terms, beside correlated and unused columns."""
    import pandas as pd

    names = ["strong", "weak", "curved", "left", "right", "near_strong", "unused_1", "unused_2", "unused_3"]
    frame = pd.DataFrame(np.random.standard_normal((size, len(names))), columns=names)
    frame["near_strong"] = 0.8 * frame["strong"] + 0.6 * frame["near_strong"]
    half = 0.75 * frame["left"] * frame["right"]  # an interaction's two columns share it equally
    terms = pd.DataFrame(
        {"strong": 1.5 * frame["strong"], "weak": -0.7 * frame["weak"], "left": half, "right": half}
    ).assign(curved=1.2 * np.tanh(2 * frame["curved"]))
    signs = np.sign(terms.sum(axis=1))
    marked = terms.mul(signs, axis=0).gt(0).to_numpy() | (truth == "used")
    samples = rows(frame.assign(label=np.where(signs > 0, "high", "low")), "label")
    return [
        replace(sample, truth=list(terms.columns[own])) for sample, own in zip(samples, marked, strict=True)
    ]


def holds_table(path: Path) -> bool:
    """It is a spreadsheet, or has no column of texts: neither by its name nor by its cells."""
    if path.suffix.lower() in SPREADSHEETS | PARQUET:
        return True
    if has_column(path, "text") or ".json" in "".join(path.suffixes).lower():
        return False
    try:
        cells = read_cells(path, None, None)[0].head(100)
    except InputError:
        return False
    return cells.shape[1] > 2 and all(column.str.count(" ").mean() < 3 for _, column in cells.items())


def _uci(path: Path, separator: str, header: str) -> "pd.DataFrame":
    cells = as_frame(list(delimited_rows(path, read_utf8(path), separator)), path, header.split())
    return typed(cells.replace("?", ""), path, ".", False, None)


def _names_its_rows(column: "pd.Series") -> bool:
    if len(column) < FEWEST_NAMES or column.dtype.kind in "Mb":
        return False
    if is_numeric(column):
        if not column.is_unique or (column % 1).any():
            return False
        dense = column.max() - column.min() < 4 * len(column)  # measurements that close would repeat
        return bool(dense or column.is_monotonic_increasing or re.search(ID, str(column.name)))
    return column.nunique() > max(FEWEST_NAMES - 1, len(column) / 2)
