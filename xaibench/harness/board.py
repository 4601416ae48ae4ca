"""One data set and one model: the unit within which methods are compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from xaibench.core.batch import Batch
from xaibench.core.model import Model


@dataclass
class Board:
    dataset: str
    model_name: str
    model: Model
    ids: list[str]
    load: Callable[[Sequence[int]], Batch]  # the samples at these positions
    seed: int
    targets: Tensor | None = None
    class_names: Sequence[str] | None = None
    background: Callable[[], Tensor | None] = lambda: None
    background_key: str = ""
    key: str = ""  # covers everything that all cells depend on
    sample_keys: list[str] = field(default_factory=list)  # cover each sample's content and label
    facts: dict[str, Any] = field(default_factory=dict)  # for the manifest

    def class_name(self, index: int) -> str:
        return self.class_names[index] if self.class_names else f"class {index}"
