"""Reads image files through a model's preprocessing."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageOps
from torch import Tensor

from xaibench.core.data import Classifier, Sample
from xaibench.core.digest import digest
from xaibench.core.model import Model
from xaibench.core.seeds import derive_seed, seeded
from xaibench.errors import InputError, describe
from xaibench.kernels.engine import Precision
from xaibench.modalities.encoder import Encoder
from xaibench.modalities.image import Images, models
from xaibench.modalities.image.files import read_ahead, read_image
from xaibench.modalities.image.marks import read_marks


class ImageReader:
    def __init__(self, classifier: Classifier, seed: int) -> None:
        classifier, self.assumed = models.with_preprocessing(classifier)
        assert classifier.preprocess
        self._preprocess, self._seed = classifier.preprocess, seed
        self.decoded: dict[Path, Image.Image] = {}
        try:
            with seeded(0):
                cards, self._ends = (
                    models.test_card(self._preprocess),
                    models.black_and_white(self._preprocess),
                )
        except Exception as error:
            raise InputError(f"the model's preprocessing fails: {describe(error)}") from error
        if cards[0].shape != cards[1].shape:
            raise InputError("the model's preprocessing must bring every image to one size")
        self.digest, self.bounds = digest(cards), (torch.minimum(*self._ends), torch.maximum(*self._ends))

    def pixels(self, path: Path, name: str) -> Tensor:
        return self._prepared(self.decoded.pop(path) if path in self.decoded else read_image(path), name)

    def marks(self, path: Path, truth: Any, name: str) -> Tensor:
        """Through the image's own resize and crop. Beside its negative, it survives any normalisation."""
        mask, (black, white) = read_marks(path, truth), self._ends
        lead = self._prepared(mask, name) - self._prepared(ImageOps.invert(mask), name)
        lead = (-lead if (white - black).sum() < 0 else lead).sum(0, keepdim=True)
        return lead > ((lead.min() + lead.max()) / 2).clamp(min=0)  # padding is 0

    def _prepared(self, image: Image.Image, name: str) -> Tensor:
        with seeded(derive_seed(self._seed, name, "preprocess")):
            return self._preprocess(image)


class ImageEncoder(Encoder):
    def __init__(
        self,
        classifier: Classifier,
        device: torch.device,
        precision: Precision,
        seed: int,
        say: Callable[[str], None],
    ) -> None:
        self._reader = ImageReader(classifier, seed)
        if self._reader.assumed:
            say(
                f"it brings no preprocessing, so: {models.STANDARD_PREPROCESSING}. "
                "For any other, set `preprocess` in its entry."
            )
        super().__init__(Model(classifier.module, device, precision, self._reader.bounds), Images())
        self.digest = self._reader.digest

    def read_ahead(self, samples: Sequence[Sample]) -> None:
        # Only decoding: a model's preprocessing may draw from the global generators.
        self._reader.decoded = read_ahead([Path(sample.data) for sample in samples])

    def _tensor(self, sample: Sample) -> Tensor:
        return self._reader.pixels(Path(sample.data), sample.id)

    def _truth(self, sample: Sample) -> Tensor:
        return self._reader.marks(Path(sample.data), sample.truth, sample.id)
