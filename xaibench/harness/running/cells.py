"""One kind of result for a board's samples: what the cache had, and what has been computed since.

The kinds that grow with samples times methods are held as arrays.
"""

import json
import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from pyarrow import compute

from xaibench.harness.running.shelf import Page, Shelf
from xaibench.harness.scoring.checks import SKETCH
from xaibench.harness.scoring.evaluate import Explanation, Row

MOST_IN_OVERVIEW = 256


class Keys:
    """What the cache calls each sample."""

    def __init__(self, names: list[str]) -> None:
        self.names, self._positions = names, {name: position for position, name in enumerate(names)}

    def positions(self, table: pa.Table) -> np.ndarray:
        """Of its rows; -1 for a sample that the board lacks."""
        return np.array([self._positions.get(key, -1) for key in table["key"].to_pylist()], int)

    def table(self, rows: Mapping[int, Row]) -> pa.Table:
        return pa.Table.from_pylist([{"key": self.names[at], **row} for at, row in rows.items()])


class Cell:
    """It is wanted for the first `count` samples."""

    def __init__(self, shelf: Shelf, keys: Keys, count: int) -> None:
        self.shelf, self.keys, self.count = shelf, keys, min(count, len(keys.names))
        self.known = np.zeros(self.count, bool)
        for _, table in shelf.pages():
            positions, rows = np.unique(keys.positions(table), return_index=True)
            new = (positions >= 0) & (positions < self.count)
            new[new] = ~self.known[positions[new]]  # two runs may have stored the same sample
            if new.any():
                self._keep(positions[new], table.take(rows[new]))
                self.known[positions[new]] = True

    def missing(self, positions: Iterable[int]) -> list[int]:
        return [position for position in positions if position < self.count and not self.known[position]]

    def add(self, rows: Mapping[int, Row]) -> None:
        if rows:
            positions, table = np.array(list(rows)), self.keys.table(rows)
            self._keep(positions, table)
            self.known[positions] = True
            self.shelf.add(table)

    def mark(self, statuses: Mapping[int, str]) -> None:
        """Note why these samples have no result. That is not cached, so the next run tries again."""

    def _keep(self, positions: np.ndarray, table: pa.Table) -> None:
        raise NotImplementedError


class Rows(Cell):
    def __init__(self, shelf: Shelf, keys: Keys, count: int) -> None:
        self.rows: dict[int, Row] = {}
        super().__init__(shelf, keys, count)

    def _keep(self, positions: np.ndarray, table: pa.Table) -> None:
        self.rows.update(zip(positions.tolist(), table.drop_columns("key").to_pylist(), strict=True))


class Scores(Cell):
    """Of one method by one metric: a value and a status per sample and column, and the curves' means."""

    def __init__(self, shelf: Shelf, keys: Keys, count: int, columns: list[str]) -> None:
        self.columns, shape = columns, (min(count, len(keys.names)), len(columns))
        self.values, self.codes = np.full(shape, math.nan), np.zeros(shape, np.int32)
        self.statuses: dict[str, int] = {}  # each with its code
        self._curves = {column: np.zeros((2, 0)) for column in columns}  # sums and counts, by step
        super().__init__(shelf, keys, count)

    def mark(self, statuses: Mapping[int, str]) -> None:
        for position, status in statuses.items():
            self.codes[position] = self._code(status)

    def curve(self, column: str) -> np.ndarray:
        sums, counts = self._curves[column]
        with np.errstate(invalid="ignore"):
            return (sums / counts).astype(np.float32).astype(float)  # hides the order of the additions

    def _code(self, status: str) -> int:
        return self.statuses.setdefault(status, len(self.statuses))

    def _keep(self, positions: np.ndarray, table: pa.Table) -> None:
        for at, name in enumerate(self.columns):
            column = table[f"scores:{name}"].combine_chunks()
            statuses = column.field("status").dictionary_encode()
            codes = np.array([self._code(status) for status in statuses.dictionary.to_pylist()])
            self.values[positions, at] = column.field("value").to_numpy()
            self.codes[positions, at] = codes[statuses.indices.to_numpy()]
            if (curves := column.field("curve")).null_count < len(curves):
                self._add_curves(name, curves)

    def _add_curves(self, column: str, curves: pa.Array) -> None:
        points, owners = curves.flatten().to_numpy(), compute.list_parent_indices(curves).to_numpy()
        steps, earlier = np.arange(len(points)) - np.searchsorted(owners, owners), self._curves[column]
        parts = (np.nan_to_num(points), ~np.isnan(points))
        self._curves[column] = np.stack([np.bincount(steps, part, earlier.shape[1]) for part in parts])
        self._curves[column][:, : earlier.shape[1]] += earlier


class Checks(Cell):
    """Of one method's maps: their sums, what those should be, and sketches to compare them by."""

    def __init__(self, shelf: Shelf, keys: Keys, count: int) -> None:
        self.total, self.promised = np.full((2, count), math.nan)
        self.sketches = np.full((count, SKETCH), math.nan, np.float32)
        self.shown: dict[int, list[float]] = {}  # the first samples' scores, for an overview
        self._notes: dict[str, int] = {}  # each with the last position that has it
        super().__init__(shelf, keys, count)

    @property
    def notes(self) -> dict[str, Any]:
        texts = sorted(self._notes, key=self._notes.__getitem__)
        return {name: value for text in texts for name, value in json.loads(text).items()}

    def _keep(self, positions: np.ndarray, table: pa.Table) -> None:
        self.total[positions], self.promised[positions] = (table[n].to_numpy() for n in ("total", "promised"))
        self.sketches[positions] = compute.list_flatten(table["sketch"]).to_numpy().reshape(-1, SKETCH)
        for position, notes in zip(positions.tolist(), table["notes"].to_pylist(), strict=True):
            self._notes[notes] = max(position, self._notes.get(notes, 0))
        if "scores" in table.column_names and (first := positions < MOST_IN_OVERVIEW).any():
            self.shown.update(
                zip(positions[first].tolist(), table["scores"].filter(first).to_pylist(), strict=True)
            )


class Maps:
    """One method's scores per feature. They stay on disk, and are read for the shard that needs them."""

    def __init__(self, shelf: Shelf, keys: Keys) -> None:
        self.shelf, self.keys = shelf, keys

    def add(self, rows: Mapping[int, Row]) -> None:
        if rows:
            self.shelf.add(self.keys.table(rows))

    def read(self, positions: Iterable[int]) -> dict[int, Explanation]:
        found, wanted = {}, list(positions)
        for page in {self._pages[position] for position in wanted}:
            if page and (table := self.shelf.page(page)):
                stored = self.keys.positions(table)
                for row in np.flatnonzero(np.isin(stored, wanted)):
                    scores = torch.tensor(table["scores"][row].as_py(), dtype=torch.float64)
                    found[int(stored[row])] = Explanation(scores, {})
        return found

    @cached_property
    def _pages(self) -> list[Page | None]:
        pages: list[Page | None] = [None] * (len(self.keys.names) + 1)  # the last is for other samples
        for page, table in self.shelf.pages(["key"]):
            for position in self.keys.positions(table).tolist():
                pages[position] = page
        return pages
