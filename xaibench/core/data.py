"""What the functions registered as data sets and models return."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import platformdirs
from torch import nn

from xaibench.errors import InputError


@dataclass(frozen=True)
class Text:
    text: str
    pair: str | None = None  # the second text, for a model that reads two
    rationale: Sequence[float] | None = None  # 1 for each word of `whole.split()` that justifies the label

    def __post_init__(self) -> None:
        if not isinstance(self.text, str) or not isinstance(self.pair, str | None):
            raise InputError(f"a text must be a string, not {self.pair if self.pair else self.text!r}")
        if self.rationale is not None:
            marks, words = tuple(map(float, self.rationale)), len(self.whole.split())
            if len(marks) != words:
                raise InputError(f"the rationale has {len(marks)} marks for a text of {words} words")
            object.__setattr__(self, "rationale", marks)

    @property
    def whole(self) -> str:
        return self.text if self.pair is None else f"{self.text}\n{self.pair}"


@dataclass(frozen=True)
class Sample:
    id: str
    data: Any  # an image's Path, a Text, a Molecule, a PyG Data, or a tensor that the model takes as it is
    label: str | int | None = None  # a class's name, or its index among the model's outputs
    split: Literal["train", "test"] | None = None  # "train" is learned from and never explained


@dataclass(frozen=True)
class LeftOut:
    """A data set lists this in place of a sample that it cannot use."""

    id: str
    reason: str


@dataclass(frozen=True)
class TrainingSet:
    """What a model function gets if it has a parameter named `training_set`."""

    samples: list[Sample]
    classes: list[str | int]  # the labels, in the order that the outputs should have
    seed: int
    cache: Path  # a folder for weights; its name covers the samples and the seed
    say: Callable[[str], None]

    @property
    def targets(self) -> list[int]:
        return [self.classes.index(sample.label) for sample in self.samples]  # type: ignore[arg-type]


@dataclass(frozen=True)
class Classifier:
    module: nn.Module
    preprocess: Callable[[Any], Any] | None = None  # from an RGB PIL image, SMILES or a graph to one input
    classes: Sequence[str] | None = None  # names, in the order of the outputs
    tokenizer: Any = None  # a Hugging Face tokenizer, for a module that reads token ids
    max_tokens: int | None = None  # longer texts are cut; by default, at the tokenizer's or module's limit

    def __post_init__(self) -> None:
        names: Any = self.classes
        if names is None and self.tokenizer is not None:
            labels = getattr(getattr(self.module, "config", None), "id2label", {})
            named = len(labels) > 1 and not all(str(name).startswith("LABEL_") for name in labels.values())
            names = labels if named else None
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


def cache_folder() -> Path:
    """Holds downloaded data sets and trained weights."""
    return platformdirs.user_cache_path("xaibench")
