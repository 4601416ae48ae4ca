"""A board's pictures: its first samples under every method, each method's worst ones, and all in one."""

import json
from collections.abc import Callable, Iterator

import numpy as np
from torch import Tensor

from xaibench.core.batch import Picture
from xaibench.core.digest import digest
from xaibench.core.probe import Probe
from xaibench.harness.running.cells import Keys, Rows
from xaibench.harness.running.job import Address, Wanted
from xaibench.harness.running.shelf import Shelf
from xaibench.harness.scoring.board import Board
from xaibench.harness.scoring.evaluate import Explanation, Row, attribute, each_or_alone
from xaibench.harness.settings.choice import Choice

FIRST, WORST = 4, 2
Shelves = Callable[[str, str], Shelf]
"""The shelf of one kind of picture, for a method's label, or "" for the inputs."""


class Album:
    def __init__(self, board: Board, methods: list[str], keys: Keys, count: int, shelves: Shelves) -> None:
        """The first `count` samples are explained."""
        self._board, self._keys, self._shelves = board, keys, shelves
        self.cells = {method: Rows(shelves("pictures", method), keys, count) for method in ["", *methods]}
        self.first = range(min(FIRST, count))
        self.worst: dict[str, list[int]] = {method: [] for method in methods}
        self.maps: dict[str, dict[int, Explanation]] = {method: {} for method in methods}  # of the worst
        self._overviews: dict[str, Row] = {}

    def note_worst(self, method: str, merits: np.ndarray, made: dict[int, Explanation]) -> None:
        """Of all samples, with NaN where there is none. Keeps their maps, to save making them again."""
        known = self.maps[method] | made
        among = np.array(sorted({*made, *self.worst[method]}) if made else range(len(merits)), int)
        among = among[np.isfinite(merits[among])]
        self.worst[method] = among[merits[among].argsort(kind="stable")[:WORST]].tolist()
        self.maps[method] = {p: known[p].copy() for p in self.worst[method] if p in known}

    def undrawn_worst(self) -> dict[int, Wanted]:
        wanted: dict[int, Wanted] = {}
        for method, positions in self.worst.items():
            for owner in ("", method):
                for position in self.cells[owner].missing(positions):
                    wanted.setdefault(position, {})[Address("pictures", owner)] = [position]
        return wanted

    def draw_overview(self, method: str, scores: dict[int, list[float]], predictions: dict[int, Row]) -> None:
        shown = sorted(scores.keys() & predictions.keys())
        if len(shown) <= FIRST or len({len(scores[p]) for p in shown}) > 1:
            return
        cell = Rows(
            self._shelves("overview", method), Keys([digest([self._keys.names[p] for p in shown])]), 1
        )
        if cell.missing([0]):
            batch = self._board.load(shown)
            names = [self._board.class_name(predictions[p]["explained"]) for p in shown]
            picture = batch.modality.draw_overview(batch, np.array([scores[p] for p in shown]), names)
            cell.add({0: stored_picture(picture)})
            cell.shelf.save()
        self._overviews[method] = cell.rows[0]

    def pictures(self) -> Iterator[tuple[str, int | None, Row]]:
        """Each with its method, and its sample's position unless it is an overview."""
        anyones = [position for positions in self.worst.values() for position in positions]
        for method, cell in self.cells.items():
            shown = {*self.first, *self.worst.get(method, anyones)} & cell.rows.keys()
            yield from ((method, position, cell.rows[position]) for position in sorted(shown))
        yield from ((method, None, row) for method, row in self._overviews.items())


def draw(board: Board, one: Probe, method: Choice | None = None, dense: Tensor | None = None) -> Picture:
    """The input, or a method's map of it."""
    modality = one.batch.modality
    if method is None or method.entry.classless or not modality.draws_rival:
        return modality.draw(one.batch, dense)
    (other,) = each_or_alone(lambda _: list(attribute(method, one.rival())), [0]).values()
    own, rival = map(board.class_name, one.classes[0].tolist())
    beside = (f"{rival}: no map", None) if isinstance(other, str) else (rival, other)
    return modality.draw_classes(one.batch, [(own, dense), beside])


def stored_picture(picture: Picture) -> Row:
    if isinstance(picture, list):
        return {"png": None, "words": json.dumps(picture)}
    return {"png": picture, "words": None}
