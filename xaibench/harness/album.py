"""A board's pictures: its first samples under every method, each method's worst ones, and all in one."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from xaibench.core.batch import Picture
from xaibench.core.digest import digest
from xaibench.harness.board import Board
from xaibench.harness.choice import Choice
from xaibench.harness.evaluate import attribute, each_or_alone
from xaibench.harness.shard import Shard
from xaibench.harness.shelf import Cell, Row, Shelf

FIRST, WORST, MOST_IN_OVERVIEW = 4, 2, 256
Shelves = Callable[[str, Choice | None], Shelf]
"""The shelf of one kind of result, for a method or for the inputs."""


class Album:
    def __init__(self, board: Board, methods: list[Choice], keys: list[str], shelves: Shelves) -> None:
        """`keys` are those of the samples that are explained."""
        self._board, self._keys = board, keys
        self.cells = {method: Cell(shelves("pictures", method), keys[:FIRST]) for method in [None, *methods]}
        overview = [digest(keys[:MOST_IN_OVERVIEW])] * (board.modality.draws_overview and len(keys) > FIRST)
        self.overviews = {method: Cell(shelves("overview", method), overview) for method in methods}
        self.worst: dict[Choice, list[int]] = {}
        self._maps: dict[Choice, dict[int, Tensor]] = {method: {} for method in methods}

    def draw(self, shard: Shard, method: Choice | None, maps: dict[int, Tensor | None]) -> None:
        """Those of the first samples that are missing. Without a `method`, the inputs."""
        cell = self.cells[method]
        cell.add({p: [_stored(shard.draw(p, method, maps[p]))] for p in cell.missing(maps)})

    def note_worst(self, method: Choice, merits: dict[int, float], maps: dict[int, Tensor]) -> None:
        """Keeps the maps of the worst samples so far, to save making them again."""
        self.worst[method], known = (
            sorted(merits, key=lambda p: (merits[p], p))[:WORST],
            self._maps[method] | maps,
        )
        self._maps[method] = {p: known[p].clone() for p in self.worst[method] if p in known}

    def draw_worst(self) -> None:
        for method, positions in self.worst.items():
            for owner in (None, method):
                wanted = [p for p in positions if p not in self.cells[owner].rows]
                cell = Cell(self.cells[owner].shelf, [self._keys[p] for p in wanted])
                missing = [wanted[at] for at in cell.missing(range(len(wanted)))]
                drawn = each_or_alone(partial(self._each_alone, owner), missing)
                cell.add({wanted.index(p): [row] for p, row in drawn.items() if isinstance(row, dict)})
                self.cells[owner].rows |= {wanted[at]: rows for at, rows in cell.rows.items()}

    def draw_overview(
        self, method: Choice, scores: dict[int, Sequence[float]], classes: dict[int, int]
    ) -> None:
        shown = sorted(p for p in scores if p < MOST_IN_OVERVIEW)
        if self.overviews[method].missing([0]) and len({len(scores[p]) for p in shown}) == 1:
            batch, names = self._board.load(shown), [self._board.class_name(classes[p]) for p in shown]
            picture = batch.modality.draw_overview(batch, np.array([scores[p] for p in shown]), names)
            self.overviews[method].add({0: [_stored(picture)]})

    def pictures(self) -> Iterator[tuple[Choice | None, int | None, Row]]:
        """Each with its method, and its sample's position unless it is an overview."""
        for method, cell in self.cells.items():
            yield from ((method, position, row) for position, (row,) in sorted(cell.rows.items()))
        for method, cell in self.overviews.items():
            yield from ((method, None, row) for (row,) in cell.rows.values())

    def _each_alone(self, method: Choice | None, positions: list[int]) -> list[Row]:
        return [self._alone(position, method) for position in positions]

    def _alone(self, position: int, method: Choice | None) -> Row:
        shard = Shard(self._board, [position])
        dense = self._maps[method].get(position) if method else None
        if method and dense is None:
            dense = attribute(method, shard.probe([position]))[0]
        return _stored(shard.draw(position, method, dense))


def _stored(picture: Picture) -> Row:
    if isinstance(picture, list):
        return {"png": None, "words": json.dumps(picture)}
    return {"png": picture, "words": None}
