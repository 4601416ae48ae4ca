"""Makes one model's batches of a list of samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from xaibench.core.batch import Batch
from xaibench.core.data import Label, Sample
from xaibench.errors import NotApplicable
from xaibench.harness.settings.validation import Place
from xaibench.modalities.encoder import Encoder


@dataclass
class Loader:
    encoder: Encoder
    samples: list[Sample]
    features: str | None
    baseline: str | None
    fill: str
    place: Place  # of these three settings
    classes: dict[Label, int] = field(default_factory=dict)  # by label

    def __call__(self, rows: Sequence[int]) -> Batch:
        return self.batch([self.samples[row] for row in rows])

    def read_ahead(self, rows: Sequence[int]) -> None:
        self.encoder.read_ahead([self.samples[row] for row in rows])

    def batch(self, samples: Sequence[Sample]) -> Batch:
        batch = self.encoder.encode(samples)
        with (self.place / "features").blamed():
            batch = batch.segmented(self.features or batch.modality.default_features)
        with (self.place / "baseline").blamed():
            batch = batch.against(self.baseline or batch.modality.default_baseline)
        with (self.place / "fill").blamed():
            batch = batch.filled(self.fill)
        labels = list(map(self.class_of, samples))
        return batch if None in labels else replace(batch, labels=torch.tensor(labels, device=batch.x.device))

    def lessons(self, samples: Sequence[Sample]) -> tuple[Batch, Tensor]:
        """A batch to train on, and its class indices or measurements."""
        targets = [
            sample.label if self.encoder.model.regression else self.class_of(sample) for sample in samples
        ]
        if not targets or None in targets or isinstance(targets[0], str):
            raise NotApplicable("not every training row has a label that the model knows")
        return self.batch(samples), torch.tensor(np.array(targets))

    def class_of(self, sample: Sample) -> int | None:
        return None if sample.label is None else self.classes.get(sample.label)

    def example(self) -> Batch:
        return self.batch([self.encoder.example(self.samples)])

    def sizes(self) -> list[int]:
        return list(map(self.encoder.size, self.samples))

    def background(self, samples: list[Sample]) -> Callable[[Batch], Batch | None]:
        """Gives these samples in the shape of any batch."""
        shaped = lru_cache(maxsize=1)(lambda size: self.encoder.background(samples, size))
        return lambda batch: shaped(batch.x.shape[1]) if samples else None
