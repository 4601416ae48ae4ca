"""Reads image files through a model's preprocessing."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from xaibench.core.data import Classifier, Sample
from xaibench.core.digest import digest
from xaibench.core.model import Model
from xaibench.core.seeds import derive_seed, seeded
from xaibench.errors import InputError, describe
from xaibench.kernels.engine import Precision
from xaibench.modalities.encoder import Encoder
from xaibench.modalities.image import Images, models
from xaibench.modalities.image.files import read_image


class ImageEncoder(Encoder):
    def __init__(
        self,
        classifier: Classifier,
        device: torch.device,
        precision: Precision,
        seed: int,
        say: Callable[[str], None],
    ) -> None:
        classifier, assumed = models.with_preprocessing(classifier)
        if assumed:
            say(
                f"it brings no preprocessing, so: {models.STANDARD_PREPROCESSING}. "
                "For any other, return a Classifier."
            )
        assert classifier.preprocess
        try:
            with seeded(0):
                cards, bounds = (
                    models.test_card(classifier.preprocess),
                    models.input_bounds(classifier.preprocess),
                )
        except Exception as error:
            raise InputError(f"the model's preprocessing fails: {describe(error)}") from error
        if cards[0].shape != cards[1].shape:
            raise InputError("the model's preprocessing must bring every image to one size")
        super().__init__(Model(classifier.module, device, precision, bounds), Images())
        self.digest, self._preprocess, self._seed = digest(cards), classifier.preprocess, seed

    def _tensor(self, sample: Sample) -> Tensor:
        assert isinstance(sample.data, Path | str)
        with seeded(derive_seed(self._seed, sample.id, "preprocess")):
            return self._preprocess(read_image(Path(sample.data)))
