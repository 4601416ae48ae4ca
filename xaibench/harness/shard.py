"""A few samples in memory."""

from torch import Tensor

from xaibench.core.batch import Picture
from xaibench.core.probe import Probe
from xaibench.harness.board import Board
from xaibench.harness.choice import Choice
from xaibench.harness.evaluate import attribute, each_or_alone


class Shard:
    """Its probes share their model calls."""

    def __init__(self, board: Board, positions: list[int]) -> None:
        self.positions, self._board = positions, board
        self._whole = board.probe(positions)

    def probe(self, positions: list[int]) -> Probe:
        return self._whole.take([self.positions.index(position) for position in positions])

    def draw(self, position: int, method: Choice | None = None, dense: Tensor | None = None) -> Picture:
        """The input, or a method's map of it."""
        one = self.probe([position])
        modality = one.batch.modality
        if method is None or method.entry.classless or not modality.draws_rival:
            return modality.draw(one.batch, dense)
        (other,) = each_or_alone(lambda _: list(attribute(method, one.rival())), [0]).values()
        own, rival = map(self._board.class_name, one.classes[0].tolist())
        beside = (f"{rival}: no map", None) if isinstance(other, str) else (rival, other)
        return modality.draw_classes(one.batch, [(own, dense), beside])
