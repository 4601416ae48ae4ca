"""Expands a suite into boards, and finds whatever is wrong with it before any work."""

from pathlib import Path
from typing import Any

import torch

from xaibench.core.batch import Batch
from xaibench.core.data import Classifier
from xaibench.core.digest import digest
from xaibench.core.model import Model
from xaibench.core.provenance import UNKNOWN
from xaibench.core.state import module_digest
from xaibench.harness.batches import Loader
from xaibench.harness.board import Board
from xaibench.harness.choice import Choice
from xaibench.harness.environment import code_digest
from xaibench.harness.loaders import load_classifier
from xaibench.harness.quality import assess
from xaibench.harness.selection import Say, Selection, select, shuffled
from xaibench.harness.suite import Suite
from xaibench.modalities import encoder_for
from xaibench.modalities.classes import class_indices, display_names


def plan(
    suite: Suite, data: str | Path | None, device: torch.device, say: Say, with_training: bool = False
) -> list[Board]:
    if data and not any(
        dataset.options.get("train") or (dataset.entry.wants("folder") and not dataset.options.get("path"))
        for dataset in suite.datasets
    ):
        say(f"--data {data} is not used: this suite's data sets need no folder, or have a `path`.")
    selections = [select(dataset, data, suite, say, with_training) for dataset in suite.datasets]
    ready = {m: load_classifier(m, suite.seed) for m in suite.models if not m.entry.wants("training_set")}
    cells = [
        (chosen, model, ready.get(model) or load_classifier(model, suite.seed, chosen.training))
        for chosen in selections
        for model in suite.models
    ]
    for method in suite.methods:
        method.check_layers([classifier.module for *_, classifier in cells])
    for choice in [*suite.models, *suite.methods, *suite.metrics]:
        if reason := choice.entry.fingerprint().partition(UNKNOWN)[2].partition("\n")[0]:
            say(f"Results of {choice.label} are not cached: {reason}.")
    return [_board(suite, *cell, device, say) for cell in cells]


def _board(
    suite: Suite, chosen: Selection, choice: Choice, classifier: Classifier, device: torch.device, say: Say
) -> Board:
    def tell(text: str) -> None:
        say(f"{choice.label}: {text}")

    samples = list(chosen.samples.values())
    with choice.place.blamed():
        encoder = encoder_for(samples, classifier, device, suite.precision, suite.seed, tell)
    load = Loader(encoder, samples, suite.features, suite.baseline, suite.fill, suite.place)
    model, example = encoder.model, load.example()
    for user in [*suite.methods, *suite.metrics]:
        user.check_options(example)
    with choice.place.blamed():
        outputs = model.prepare(example)[0].class_count
        names = display_names(classifier.classes, outputs)
    training = chosen.training if choice.entry.wants("training_set") else None
    if training:
        model.train_on_shuffled_labels = lambda: (
            load_classifier(choice, suite.seed, shuffled(training)).module
        )
    if labels := chosen.labels and {*chosen.labels, *(training.classes if training else ())}:
        with chosen.dataset.place.blamed():
            load.classes = class_indices(labels, classifier.classes, outputs, tell)

    weights = module_digest(model.module)
    settings = [suite.seed, example.setting, example.baseline_name, suite.fill, suite.precision]
    behaviour = _behaviour(model, example)
    key = digest(code_digest(), device.type, choice.key(), weights, behaviour, encoder.digest, settings)
    sample_keys = [digest(content, load.class_of(sample)) for content, sample in chosen.samples.items()]
    facts = {
        "data_hash": digest(sample_keys),
        "weights_hash": weights,
        "preprocessing_hash": encoder.digest,
        "features": example.setting,
        "baseline": example.baseline_name,
        "fill": suite.fill,
        "left_out": chosen.left_out,
        **encoder.facts(samples),
    }
    labelled = [sample for sample in chosen.splits.test if sample.label is not None]

    def quality() -> dict[str, Any] | None:
        if not (training and load.classes and labelled):
            return None
        return assess(load, labelled, training, key) | {
            "repeats": chosen.splits.repeats,
            "conflicts": chosen.splits.conflicts,
        }

    return Board(
        chosen.dataset.label,
        choice.label,
        model,
        [sample.id for sample in samples],
        load,
        suite.seed,
        class_names=names,
        background=load.background(list(chosen.background.values())),
        background_key=digest(list(chosen.background)),
        key=key,
        sample_keys=sample_keys,
        sizes=load.sizes(),
        facts=facts,
        quality=quality,
    )


def _behaviour(model: Model, example: Batch) -> list[str]:
    """The model's answer to a fixed input, which shows settings that no weight or source file holds."""
    noise = torch.rand(example.x.shape, generator=torch.Generator().manual_seed(0))
    logits = model.module(noise.to(example.x), example.context)[0]
    # Rounded, since threads change the last digits.
    return [f"{value:.3e}" for value in (*logits[:2], logits.norm())]
