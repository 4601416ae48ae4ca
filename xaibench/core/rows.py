"""Samples that are rows of a data frame."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from xaibench.core.digest import digest

if TYPE_CHECKING:
    import pandas as pd

COINCIDENCE = 0.01  # that a row has an equal among a thousand or more, if columns are independent


@dataclass(frozen=True, eq=False)
class Table:
    frame: "pd.DataFrame"  # without its labels
    regression: bool = False

    @cached_property
    def contents(self) -> list[str]:
        """A hash of each row."""
        from pandas.util import hash_pandas_object

        header = digest([(str(name), str(dtype)) for name, dtype in self.frame.dtypes.items()])
        return [f"{header}{code:x}" for code in hash_pandas_object(self.frame, index=False).tolist()]

    @cached_property
    def values(self) -> list[int]:
        """A hash of each row that neither letter case, nor number type, nor the columns' order changes."""
        from pandas.util import hash_array

        numeric = np.array([dtype.kind in "iuf" for dtype in self.frame.dtypes])
        codes = np.empty(self.frame.shape, np.uint64)
        numbers = self.frame.loc[:, numeric].to_numpy(float, na_value=np.nan)
        codes[:, numeric] = hash_array(numbers.ravel(), categorize=False).reshape(numbers.shape)
        for at in np.flatnonzero(~numeric):
            codes[:, at] = hash_array(_lower_case(self.frame.iloc[:, at]))
        names = np.array([str(name).casefold() for name in self.frame.columns], object)
        return (codes @ (hash_array(names, categorize=False) | 1)).tolist()

    @cached_property
    def complete(self) -> np.ndarray:
        """Whether each row is without gaps."""
        return self.frame.notna().to_numpy().all(1)

    @cached_property
    def identities(self) -> list[int]:
        """Equal for two rows only if that is no coincidence, as it would be with a few categories."""
        counts, size = (
            (column.value_counts(dropna=False) for _, column in self.frame.items()),
            len(self.frame),
        )
        chance = math.prod(float((own * (own - 1)).sum()) / max(1, size * (size - 1)) for own in counts)
        whole = sum(self.values)
        return self.values if chance * max(size, 1000) < COINCIDENCE else [whole + at for at in range(size)]


@dataclass(frozen=True, slots=True)
class Row:
    table: Table
    position: int


def frame_of(rows: Iterable[Row]) -> "pd.DataFrame":
    import pandas as pd

    runs = groupby(rows, lambda row: row.table)
    parts = [table.frame.take([row.position for row in run]) for table, run in runs]
    return pd.concat(parts, ignore_index=True) if parts[1:] else parts[0].reset_index(drop=True)


def _lower_case(column: "pd.Series") -> np.ndarray:
    codes, levels = column.factorize()
    return np.array([*(str(level).casefold() for level in levels), ""], object)[codes]
