"""One data set and one model: the unit within which methods are compared."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Self

from torch import Tensor

from xaibench.core.batch import Batch, Modality
from xaibench.core.model import Model
from xaibench.core.probe import Probe
from xaibench.harness.results.statistics import LEVEL
from xaibench.kernels.blocks import slices


@dataclass
class Board:
    dataset: str
    model_name: str
    model: Model
    modality: Modality
    ids: list[str]
    load: Callable[[Sequence[int]], Batch]  # the samples at these positions
    seed: int
    targets: Tensor | None = None
    class_names: Sequence[str] | None = None
    background: Callable[[Batch], Batch | None] = lambda _: None  # other samples, in the shape of a batch
    read_ahead: Callable[[Sequence[int]], None] = lambda _: None  # for `load`, in another thread
    columns: list[int] | None = None  # of a caller's table: the one that each feature is
    background_key: str = ""
    key: str = ""  # covers everything that all cells depend on
    sample_keys: list[str] = field(default_factory=list)  # cover each sample's content and label
    sizes: list[int] = field(default_factory=list)  # samples share a batch only with those of their size
    facts: dict[str, Any] = field(default_factory=dict)  # for the manifest
    quality: Callable[[], dict[str, Any] | None] = lambda: None  # of a model that was trained for it
    facts_of_first: Callable[[int], dict[str, Any]] = lambda _: {}  # those that depend on the samples
    looks: list[int] = field(default_factory=list)  # the sample counts at which a run may stop
    recipe: Callable[[], Any] | None = None  # packs all that another process needs to build it
    verify: Callable[[Sequence[int]], None] = lambda _: None  # raises unless these samples read as planned

    @property
    def level(self) -> float:
        """Of its tests and intervals. Looks share it equally."""
        return LEVEL / max(1, len(self.looks))

    def first(self, count: int) -> Self:
        parts: dict[str, Any] = {
            name: getattr(self, name)[:count] for name in ("ids", "sample_keys", "sizes")
        }
        return replace(self, facts=self.facts | self.facts_of_first(count), **parts)

    @property
    def largest(self) -> int:
        """The position of a sample that the model can read, if it can read any."""
        return max(range(len(self.ids)), key=self.sizes.__getitem__)

    def class_name(self, index: int) -> str:
        if self.model.regression:
            return "output"
        return self.class_names[index] if self.class_names else f"class {index}"

    def probe(self, positions: list[int]) -> Probe:
        batch, targets = self.load(positions), None if self.targets is None else self.targets[positions]
        return Probe.of(self.model, batch, targets, self.seed, self.background(batch))


def by_size(positions: Iterable[int], sizes: Sequence[int], most: int | None = None) -> Iterator[list[int]]:
    """Groups of at most `most` positions of one size. Without `sizes`, all have the same."""
    size = sizes.__getitem__ if sizes else lambda _: 0
    for _, same in groupby(sorted(positions, key=size), size):
        group = list(same)
        yield from (group[part] for part in slices(len(group), most or len(group)))
