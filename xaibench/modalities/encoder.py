"""Turns samples into batches for one model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from xaibench.core.batch import Batch, Modality
from xaibench.core.data import Sample, TrainingSet
from xaibench.core.model import Model
from xaibench.core.seeds import derive_seed


class Encoder:
    """For samples that already are tensors. Other kinds of sample extend it."""

    digest = "none"  # covers how samples are encoded

    def __init__(self, model: Model, modality: Modality) -> None:
        self.model, self.modality = model, modality

    def encode(self, samples: Sequence[Sample]) -> Batch:
        """Its baseline and features are yet to be chosen."""
        return self._batch(samples, torch.stack(list(map(self._tensor, samples))))

    def example(self, first: Sample) -> Sample:
        """The sample on which the model is examined."""
        return first

    def can_read(self, sample: Sample) -> bool:
        return True

    def size(self, sample: Sample) -> int:
        """Samples share a batch only with those of their size."""
        return 0

    def seed_of(self, sample: Sample) -> int:
        """From its content, for samples that have no lasting id."""
        return derive_seed(sample.data)

    def background(self, samples: Sequence[Sample], size: int) -> Batch:
        """Samples in the shape of a batch of this size, for methods that compare with other data."""
        return self.encode(samples)

    def facts(self, samples: Sequence[Sample]) -> dict[str, Any]:
        """What a reader of the results should know about these samples' encoding."""
        return {}

    def references(self, training: TrainingSet, samples: Sequence[Sample]) -> dict[str, list[str | int]]:
        """The labels that simple classifiers, by name, give these samples."""
        return {}

    def _tensor(self, sample: Sample) -> Tensor:
        assert isinstance(sample.data, Tensor)
        return sample.data

    def _batch(self, samples: Sequence[Sample], x: Tensor, **more: Any) -> Batch:
        x, ids = x.detach().to(self.model.device, self.model.dtype), [sample.id for sample in samples]
        whole = x.new_zeros(len(x), *[1] * (x.ndim - 1), dtype=torch.long)
        return Batch(self.modality, ids, [derive_seed(name) for name in ids], x, x, whole, **more)
