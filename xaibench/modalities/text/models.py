"""The built-in text classifiers, which are trained on a suite's training split."""

from pathlib import Path
from typing import Annotated

from annotated_types import Ge, MultipleOf

from xaibench.core.data import Classifier, TrainingSet
from xaibench.core.parameters import Count, Positive
from xaibench.core.registry import model
from xaibench.modalities.text.networks import HEADS
from xaibench.modalities.text.training import Recipe, trained

Epoch = Annotated[int, Ge(0)] | None


@model("lstm")
def lstm(
    training_set: TrainingSet,
    *,
    layers: Count = 1,
    width: Count = 64,
    epochs: Count = 6,
    learning_rate: Positive = 0.01,
    vectors: Path | None = None,
    max_tokens: Count = 256,
    checkpoint: Epoch = None,
) -> Classifier:
    """An LSTM text classifier, trained on first use."""
    return trained(
        Recipe("lstm", layers, width, epochs, learning_rate, vectors, max_tokens), training_set, checkpoint
    )


@model("cnn")
def cnn(
    training_set: TrainingSet,
    *,
    layers: Count = 3,
    width: Count = 64,
    epochs: Count = 6,
    learning_rate: Positive = 0.01,
    vectors: Path | None = None,
    max_tokens: Count = 256,
    checkpoint: Epoch = None,
) -> Classifier:
    """A text classifier of convolutions with doubling dilation, trained on first use."""
    return trained(
        Recipe("cnn", layers, width, epochs, learning_rate, vectors, max_tokens), training_set, checkpoint
    )


@model("transformer")
def transformer(
    training_set: TrainingSet,
    *,
    layers: Count = 2,
    width: Annotated[int, Ge(HEADS), MultipleOf(HEADS)] = 64,
    epochs: Count = 4,
    learning_rate: Positive = 0.003,
    vectors: Path | None = None,
    max_tokens: Count = 256,
    checkpoint: Epoch = None,
) -> Classifier:
    """A small Transformer text classifier without pretraining, trained on first use."""
    recipe = Recipe("transformer", layers, width, epochs, learning_rate, vectors, max_tokens)
    return trained(recipe, training_set, checkpoint)
