"""What the functions registered as data sets and models return."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn


@dataclass(frozen=True)
class Sample:
    id: str
    data: Path | Tensor  # an image file, or a tensor that the model takes as it is
    label: str | int | None = None  # a class's name, or its index among the model's outputs


@dataclass(frozen=True)
class Classifier:
    module: nn.Module
    preprocess: Callable[[Any], Tensor] | None = None  # from an RGB PIL image to one input of the module
    classes: Sequence[str] | None = None  # names, in the order of the outputs
