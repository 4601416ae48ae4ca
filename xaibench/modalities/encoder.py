"""Turns samples into batches for one model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from xaibench.core.batch import Batch, Modality
from xaibench.core.data import Label, Sample, TrainingSet
from xaibench.core.model import Model
from xaibench.core.seeds import derive_seed

PAIRING = "In a suite, a model can list the `datasets` that it is for"


class Encoder:
    """For samples that already are tensors. Other kinds of sample extend it."""

    digest = "none"  # covers how samples are encoded

    def __init__(self, model: Model, modality: Modality) -> None:
        self.model, self.modality = model, modality

    def encode(self, samples: Sequence[Sample]) -> Batch:
        """Its baseline and features are yet to be chosen."""
        x, truth = torch.stack(list(map(self._tensor, samples))), None
        if any(sample.truth is not None for sample in samples):
            marks = (torch.tensor(torch.nan) if s.truth is None else self._truth(s).float() for s in samples)
            truth = torch.stack([own.to(self.model.device).expand_as(x[0]) for own in marks])
        return self._batch(samples, x, truth=truth)

    def read_ahead(self, samples: Sequence[Sample]) -> None:
        """Do what can be done for the next `encode` in another thread, while the model works."""

    def example(self, samples: Sequence[Sample]) -> Sample:
        """The sample on which the model is examined."""
        return samples[0]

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

    def references(self, training: TrainingSet, samples: Sequence[Sample]) -> dict[str, list[Label]]:
        """The labels that simple classifiers, by name, give these samples."""
        return {}

    def _tensor(self, sample: Sample) -> Tensor:
        assert isinstance(sample.data, Tensor)
        return sample.data

    def _truth(self, sample: Sample) -> Tensor:
        """It broadcasts to the sample's tensor."""
        return torch.as_tensor(sample.truth) > 0

    def _batch(self, samples: Sequence[Sample], x: Tensor, **more: Any) -> Batch:
        x, ids = x.detach().to(self.model.device, self.model.dtype), [sample.id for sample in samples]
        whole = x.new_zeros(len(x), *[1] * (x.ndim - 1), dtype=torch.long)
        return Batch(self.modality, ids, [derive_seed(name) for name in ids], x, x, whole, **more)
