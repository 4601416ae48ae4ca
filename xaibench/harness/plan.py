"""Expands a suite into boards, and finds whatever is wrong with it before any work."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from xaibench.core.batch import Batch, Modality
from xaibench.core.data import Classifier, Sample
from xaibench.core.digest import digest
from xaibench.core.model import Model
from xaibench.core.provenance import module_digest
from xaibench.core.seeds import derive_seed, seeded
from xaibench.errors import describe
from xaibench.harness.board import Board
from xaibench.harness.choice import Choice
from xaibench.harness.environment import code_digest
from xaibench.harness.loaders import load_classifier, load_samples
from xaibench.harness.suite import Suite
from xaibench.modalities import modality_for
from xaibench.modalities.image import models as image_models
from xaibench.modalities.image.classes import class_indices, display_names
from xaibench.modalities.image.files import read_image

Say = Callable[[str], None]


@dataclass(frozen=True)
class Selection:
    dataset: Choice
    samples: list[Sample]
    digests: list[str]
    labels: set[str | int]  # of the whole data set
    left_out: dict[str, str]
    modality: Modality


def plan(suite: Suite, data: str | Path | None, device: torch.device, say: Say) -> list[Board]:
    selections = [
        _select(*load_samples(dataset, data, suite.seed, say), suite, say) for dataset in suite.datasets
    ]
    classifiers = [(model, load_classifier(model, suite.seed)) for model in suite.models]
    for method in suite.methods:
        method.check_layers([classifier.module for _, classifier in classifiers])
    return [_board(suite, chosen, *model, device, say) for chosen in selections for model in classifiers]


def _select(dataset: Choice, samples: list[Sample], suite: Suite, say: Say) -> Selection:
    """The first readable samples. An unreadable one is left out for all methods alike."""
    chosen: dict[str, tuple[Sample, str]] = {}
    left_out = {}
    for sample in samples:
        if len(chosen) == suite.samples:
            break
        try:
            chosen[sample.id] = sample, _content_digest(sample.data)
        except Exception as error:
            left_out[sample.id] = describe(error)
            say(f"Left out {sample.id}: {left_out[sample.id]}")
    if not chosen:
        raise dataset.place.error(f"no sample of {dataset.label} can be read")
    labels = {sample.label for sample in samples}
    if None in labels and len(labels) > 1:
        raise dataset.place.error(f"only some samples of {dataset.label} have labels")
    kept, digests = map(list, zip(*chosen.values(), strict=True))
    modality = modality_for(kept[0].data.ndim + 1 if isinstance(kept[0].data, Tensor) else 4)
    return Selection(
        dataset, kept, digests, {label for label in labels if label is not None}, left_out, modality
    )


def _content_digest(data: Path | Tensor) -> str:
    if isinstance(data, Tensor):
        if not data.isfinite().all():
            raise ValueError("it holds NaN or infinity")
        return digest(data)
    read_image(Path(data))
    return hashlib.sha256(Path(data).read_bytes()).hexdigest()


def _board(
    suite: Suite, chosen: Selection, choice: Choice, classifier: Classifier, device: torch.device, say: Say
) -> Board:
    modality, samples = chosen.modality, chosen.samples
    features = suite.features or modality.default_features
    bounds, preprocessing = None, "none"
    if not isinstance(samples[0].data, Tensor):
        classifier, assumed = image_models.with_preprocessing(classifier)
        if assumed:
            say(f"{choice.label} brings no preprocessing, so: {image_models.STANDARD_PREPROCESSING}. "
                "For any other, return an xaibench.Classifier.")  # fmt: skip
        bounds, preprocessing = _examine_preprocessing(classifier, choice)
    model = Model(classifier.module, device, suite.precision, bounds)
    preprocess = classifier.preprocess
    indices: dict[str | int, int] = {}

    def encode(sample: Sample) -> Tensor:
        if isinstance(sample.data, Tensor):
            return sample.data
        assert preprocess
        with seeded(derive_seed(suite.seed, sample.id, "preprocess")):
            return preprocess(read_image(Path(sample.data)))

    def load(rows: Sequence[int]) -> Batch:
        x = torch.stack([encode(samples[row]) for row in rows]).detach().to(device, model.dtype)
        ids = [samples[row].id for row in rows]
        labels = [indices[label] for row in rows if (label := samples[row].label) in indices]
        seeds = [derive_seed(sample) for sample in ids]
        with (suite.place / "baseline").blamed():
            baseline = modality.baseline(x, suite.baseline)
        with (suite.place / "features").blamed():
            feature_map = modality.segment(x, features)
        known = torch.tensor(labels, device=device) if labels else None
        return Batch(modality, ids, seeds, x, baseline, feature_map, features, known)

    example = load([0])
    for method in suite.methods:
        method.check_features(example)
    with choice.place.blamed():
        engine, _ = model.prepare(example)
        names = display_names(classifier.classes, engine.class_count)
    if chosen.labels:
        with chosen.dataset.place.blamed():
            indices |= class_indices(chosen.labels, classifier.classes, engine.class_count)
        if not indices:
            say(f"No label in {chosen.dataset.label} is a class of {choice.label}; running unlabelled.")

    weights = module_digest(model.module)
    settings = [suite.seed, features, suite.baseline, suite.precision]
    sample_keys = [
        digest(s.id, content, s.label is not None and indices.get(s.label))
        for s, content in zip(samples, chosen.digests, strict=True)
    ]
    return Board(
        chosen.dataset.label,
        choice.label,
        model,
        [sample.id for sample in samples],
        load,
        suite.seed,
        class_names=names,
        key=digest(code_digest(), device.type, choice.key(), weights, preprocessing, settings),
        sample_keys=sample_keys,
        facts={
            "data_hash": digest(sample_keys),
            "weights_hash": weights,
            "preprocessing_hash": preprocessing,
            "features": features,
            "baseline": suite.baseline,
            "left_out": chosen.left_out,
        },
    )


def _examine_preprocessing(classifier: Classifier, choice: Choice) -> tuple[tuple[Tensor, Tensor], str]:
    assert classifier.preprocess
    try:
        with seeded(0):
            cards = image_models.test_card(classifier.preprocess)
            bounds = image_models.input_bounds(classifier.preprocess)
    except Exception as error:
        raise choice.place.error(f"the preprocessing of {choice.label} fails: {describe(error)}") from error
    if cards[0].shape != cards[1].shape:
        raise choice.place.error(f"the preprocessing of {choice.label} must bring every image to one size")
    return bounds, digest(cards)
