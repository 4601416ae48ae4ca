"""What a fitted estimator or transformer tells about the columns that it reads."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xaibench.errors import InputError
from xaibench.modalities.table.files import find_column
from xaibench.modalities.table.samples import is_numeric

if TYPE_CHECKING:
    import pandas as pd

MOST_CODES = 20  # in a column of integers that a function may take for categories


def unwrapped(model: Any) -> Any:
    """The estimator of a method such as `transform`, and the winner of a search."""
    model = getattr(model, "__self__", model)
    return getattr(model, "best_estimator_", model)


def columns_read(model: Any, frames: Sequence["pd.DataFrame"]) -> dict[Any, Any]:
    """The columns that the model reads, in its order, each with the model's name for it."""
    own = frames[0].columns
    names = list(
        model.feature_name() if hasattr(model, "feature_name") else getattr(model, "feature_names_in_", [])
    )
    names *= names[:1] != ["Column_0"]  # LightGBM makes up names for an array
    if names and any(isinstance(name, str) for name in own):
        try:
            columns = {find_column(frames[0], name): name for name in names}
        except InputError as error:
            raise InputError(f"the table lacks one of the model's columns: {error}") from error
    elif (count := getattr(model, "n_features_in_", len(own))) != len(own):
        raise InputError(f"the model reads {count} columns, but the table has {len(own)}")
    else:
        columns = dict(zip(own, names or own, strict=True))
    for missing in (name for frame in frames for name in columns if name not in frame.columns):
        raise InputError(f"the training rows or the baseline lack the column {missing!r}")
    return columns


def categorical_columns(model: Any, frame: "pd.DataFrame") -> list[Any]:
    """Those whose mean the model could not read: all but numbers, and numbers that it takes for codes."""
    named: set[Any] = set()
    unnamed: list[set[Any]] = []  # the categories of an encoder that follows another step
    for part in _parts(model, set()):
        if hasattr(part, "categories_") and hasattr(part, "feature_names_in_"):
            named.update(part.feature_names_in_)
        elif hasattr(part, "categories_"):
            unnamed += [set(np.asarray(levels).tolist()) for levels in part.categories_]
        elif hasattr(part, "feature_name") and hasattr(part, "dump_model"):  # LightGBM's booster
            splits = part.dump_model(num_iteration=1).get("feature_infos", {}).values()
            unnamed += [set(split["values"]) for split in splits if split["values"]]
    is_function = not any(hasattr(model, name) for name in ("predict", "transform", "forward"))

    def coded(column: "pd.Series") -> bool:
        if is_function and isinstance(column.name, str):
            return column.dtype.kind in "iu" and column.nunique() <= MOST_CODES
        values = set(column.dropna().tolist()) if unnamed else set()
        return any(len(values & levels) >= 0.8 * max(len(values), len(levels) - 1) for levels in unnamed)

    return [
        name for name, column in frame.items() if name in named or not is_numeric(column) or coded(column)
    ]


def reads_flags_as_numbers(model: Any) -> bool:
    return hasattr(model, "get_params") and not any(hasattr(part, "steps") for part in _parts(model, set()))


def _parts(value: Any, seen: set[int]) -> Iterator[Any]:
    """The estimators within an estimator, at any depth."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _parts(item, seen)
    elif id(value) not in seen and any(
        hasattr(value, name) for name in ("predict", "predict_proba", "transform")
    ):
        seen.add(id(value))
        if not hasattr(value, "iloc"):
            yield value
            yield from _parts(list(getattr(value, "__dict__", {}).values()), seen)
