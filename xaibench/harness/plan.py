"""Expands a suite into boards, and finds whatever is wrong with it before any work."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from xaibench.core.batch import Batch
from xaibench.core.data import Classifier, Sample
from xaibench.core.digest import digest
from xaibench.core.model import Model
from xaibench.core.provenance import UNKNOWN
from xaibench.core.seeds import derive_seed, seeded
from xaibench.core.state import module_digest
from xaibench.errors import describe
from xaibench.harness.board import Board
from xaibench.harness.choice import Choice
from xaibench.harness.environment import code_digest
from xaibench.harness.loaders import load_classifier, load_samples
from xaibench.harness.selection import Say, Selection, select
from xaibench.harness.suite import Suite
from xaibench.modalities.image import models as image_models
from xaibench.modalities.image.classes import class_indices, display_names
from xaibench.modalities.image.files import read_image


def plan(suite: Suite, data: str | Path | None, device: torch.device, say: Say) -> list[Board]:
    if data and not any(
        dataset.entry.wants("folder") and not dataset.options.get("path") for dataset in suite.datasets
    ):
        say(f"--data {data} is not used: this suite's data sets need no folder, or have a `path`.")
    selections = [
        select(*load_samples(dataset, data, suite.seed, say), suite, say) for dataset in suite.datasets
    ]
    classifiers = [(model, load_classifier(model, suite.seed)) for model in suite.models]
    for method in suite.methods:
        method.check_layers([classifier.module for _, classifier in classifiers])
    for choice in [*suite.models, *suite.methods, *suite.metrics]:
        if reason := choice.entry.fingerprint().partition(UNKNOWN)[2].partition("\n")[0]:
            say(f"Results of {choice.label} are not cached: {reason}.")
    return [_board(suite, chosen, *model, device, say) for chosen in selections for model in classifiers]


@dataclass
class _Loader:
    """Makes one model's batches of a selection."""

    suite: Suite
    chosen: Selection
    classifier: Classifier
    model: Model
    features: str
    classes: dict[str | int, int] = field(default_factory=dict)  # by label

    def __post_init__(self) -> None:
        self.samples = list(self.chosen.samples.values())

    def __call__(self, rows: Sequence[int]) -> Batch:
        samples, modality = [self.samples[row] for row in rows], self.chosen.modality
        x, ids = self.encode(samples), [sample.id for sample in samples]
        with (self.suite.place / "baseline").blamed():
            baseline = modality.baseline(x, self.suite.baseline)
        with (self.suite.place / "features").blamed():
            feature_map = modality.segment(x, self.features)
        labels = (
            torch.tensor([self.class_of(sample) for sample in samples], device=x.device)
            if self.classes
            else None
        )
        return Batch(
            modality,
            ids,
            [derive_seed(name) for name in ids],
            x,
            baseline,
            feature_map,
            self.features,
            labels,
        )

    def class_of(self, sample: Sample) -> int | None:
        return None if sample.label is None else self.classes.get(sample.label)

    def encode(self, samples: Iterable[Sample]) -> Tensor:
        return torch.stack(list(map(self._encode, samples))).detach().to(self.model.device, self.model.dtype)

    def _encode(self, sample: Sample) -> Tensor:
        if isinstance(sample.data, Tensor):
            return sample.data
        assert self.classifier.preprocess
        with seeded(derive_seed(self.suite.seed, sample.id, "preprocess")):
            return self.classifier.preprocess(read_image(Path(sample.data)))


def _board(
    suite: Suite, chosen: Selection, choice: Choice, classifier: Classifier, device: torch.device, say: Say
) -> Board:
    bounds, preprocessing = None, "none"
    if not isinstance(next(iter(chosen.samples.values())).data, Tensor):
        classifier, bounds, preprocessing = _examine_preprocessing(classifier, choice, say)
    with choice.place.blamed():
        model = Model(classifier.module, device, suite.precision, bounds)
    load = _Loader(suite, chosen, classifier, model, suite.features or chosen.modality.default_features)
    example = load([0])
    for method in suite.methods:
        method.check_features(example)
    with choice.place.blamed():
        outputs = model.prepare(example)[0].class_count
        names = display_names(classifier.classes, outputs)
    if chosen.labels:
        with chosen.dataset.place.blamed():
            load.classes = class_indices(
                chosen.labels, classifier.classes, outputs, lambda text: say(f"{choice.label}: {text}")
            )

    weights = module_digest(model.module)
    settings = [suite.seed, load.features, suite.baseline, suite.precision]
    sample_keys = [digest(content, load.class_of(sample)) for content, sample in chosen.samples.items()]
    return Board(
        chosen.dataset.label,
        choice.label,
        model,
        [sample.id for sample in load.samples],
        load,
        suite.seed,
        class_names=names,
        background=cache(lambda: load.encode(chosen.background.values()) if chosen.background else None),
        background_key=digest(list(chosen.background)),
        key=digest(
            code_digest(),
            device.type,
            choice.key(),
            weights,
            _behaviour(model, example),
            preprocessing,
            settings,
        ),
        sample_keys=sample_keys,
        facts={
            "data_hash": digest(sample_keys),
            "weights_hash": weights,
            "preprocessing_hash": preprocessing,
            "features": load.features,
            "baseline": suite.baseline,
            "left_out": chosen.left_out,
        },
    )


def _behaviour(model: Model, example: Batch) -> list[str]:
    """The model's answer to a fixed input, which shows settings that no weight or source file holds."""
    noise = torch.rand(example.x.shape, generator=torch.Generator().manual_seed(0))
    logits = model.module(noise.to(example.x), example.context)[0]
    return [
        f"{value:.3e}" for value in (*logits[:2], logits.norm())
    ]  # rounded: threads change the last digits


def _examine_preprocessing(
    classifier: Classifier, choice: Choice, say: Say
) -> tuple[Classifier, tuple[Tensor, Tensor], str]:
    """The classifier with its preprocessing, the bounds of what that makes, and its digest."""
    classifier, assumed = image_models.with_preprocessing(classifier)
    if assumed:
        standard = image_models.STANDARD_PREPROCESSING
        say(f"{choice.label} brings no preprocessing, so: {standard}. For any other, return a Classifier.")
    assert classifier.preprocess
    try:
        with seeded(0):
            cards = image_models.test_card(classifier.preprocess)
            bounds = image_models.input_bounds(classifier.preprocess)
    except Exception as error:
        raise choice.place.error(f"the preprocessing of {choice.label} fails: {describe(error)}") from error
    if cards[0].shape != cards[1].shape:
        raise choice.place.error(f"the preprocessing of {choice.label} must bring every image to one size")
    return classifier, bounds, digest(cards)
