"""Samples that are rows of a data frame."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from xaibench.core.digest import digest

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Table:
    frame: "pd.DataFrame"  # without its labels
    regression: bool = False

    @cached_property
    def contents(self) -> list[str]:
        """A hash of each row."""
        header = digest([(str(name), str(dtype)) for name, dtype in self.frame.dtypes.items()])
        return [f"{header}{code:x}" for code in _hashes(self.frame).tolist()]

    @cached_property
    def numbers(self) -> list[int]:
        """A hash of each row's numbers, which no spelling or order of the columns changes."""
        codes = (_hashes(column.astype(float)) for _, column in self.frame.select_dtypes("number").items())
        return sum(codes, np.zeros(len(self.frame), np.uint64)).tolist()


@dataclass(frozen=True, slots=True)
class Row:
    table: Table
    position: int


def frame_of(rows: Iterable[Row]) -> "pd.DataFrame":
    import pandas as pd

    runs = groupby(rows, lambda row: row.table)
    return pd.concat(
        [table.frame.iloc[[row.position for row in run]] for table, run in runs], ignore_index=True
    )


def _hashes(values: "pd.DataFrame | pd.Series") -> np.ndarray:
    from pandas.util import hash_pandas_object

    return hash_pandas_object(values, index=False).to_numpy()
