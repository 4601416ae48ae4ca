"""What the functions registered as data sets and models return."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from torch import Tensor, nn

from xaibench.core.rows import Row, frame_of
from xaibench.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Task = Literal["classification", "regression"]
Label = str | int | float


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
    data: Any  # an image's Path, a Text, a Molecule, a PyG Data, a Row, a tensor, or a dict of several inputs
    label: Label | None = None  # a class's name, its index among the model's outputs, or a measurement
    split: Literal["train", "test"] | None = None  # "train" is learned from and never explained
    truth: Any = (
        None  # what is known to matter: a mask or boxes, or a row's columns; a dict for several inputs
    )


@dataclass(frozen=True)
class LeftOut:
    """A data set lists this in place of a sample that it cannot use."""

    id: str
    reason: str


@dataclass(frozen=True)
class TrainingSet:
    """What a model function gets if it has a parameter named `training_set`."""

    samples: list[Sample]
    classes: list[Label]  # the labels, in the order that the outputs should have; none for a regression
    seed: int
    cache: Path  # a folder for weights; its name covers the samples and the seed
    say: Callable[[str], None]

    @property
    def targets(self) -> list[Any]:
        """Each sample's class index, or its measurement."""
        indices: dict[Any, int] = {label: at for at, label in enumerate(self.classes)}
        return [indices.get(sample.label, sample.label) for sample in self.samples]

    @property
    def frame(self) -> "pd.DataFrame":
        """Of a table: the samples' columns."""
        if not isinstance(self.samples[0].data, Row):
            raise InputError("the model learns from a table, and this data set is none")
        return frame_of(sample.data for sample in self.samples)


@dataclass(frozen=True)
class Classifier:
    module: Any  # an nn.Module; for a table, also a fitted estimator or a function
    preprocess: Callable[[Any], Any] | None = None  # of an RGB PIL image, SMILES, a graph or a data frame
    classes: Sequence[str] | None = None  # names, in the order of the outputs
    tokenizer: Any = None  # a Hugging Face tokenizer, for a module that reads token ids
    max_tokens: int | None = None  # longer texts are cut; by default, at the tokenizer's or module's limit
    task: Task | None = None  # for a table; by default, the estimator's or the data set's
    refit: Callable[[Tensor, Tensor], nn.Module] | None = None  # trains a new module on x and targets

    def __post_init__(self) -> None:
        if self.task not in (None, "classification", "regression"):
            raise InputError(f"task must be 'classification' or 'regression', not {self.task!r}")
        names: Any = getattr(self.module, "classes_", None) if self.classes is None else self.classes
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
        object.__setattr__(self, "classes", None if names is None else list(map(_name, names)))


def _name(label: Any) -> str:
    return f"{label:.15g}" if isinstance(label, float) else str(label)
