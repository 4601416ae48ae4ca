"""What the functions registered as data sets and models return."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from xaibench.errors import InputError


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

    def __post_init__(self) -> None:
        names = self.classes
        if isinstance(names, Mapping):  # torchvision's class_to_idx, or Hugging Face's id2label
            by_index = (
                names if all(isinstance(key, int) for key in names) else {v: k for k, v in names.items()}
            )
            if set(by_index) != set(range(len(names))):
                raise InputError(f"classes must number the names from 0 to {len(names) - 1}")
            names = [by_index[index] for index in range(len(names))]
        if isinstance(names, set | str):
            raise InputError("classes must be a list of names, in the order of the outputs")
        object.__setattr__(self, "classes", None if names is None else [str(name) for name in names])
