"""How well a model that xaibench trained classifies the test split, beside a simple reference."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from xaibench.core.data import Sample, TrainingSet
from xaibench.core.digest import digest
from xaibench.core.files import replacing
from xaibench.harness.batches import Loader
from xaibench.harness.board import by_size
from xaibench.harness.splits import identity

MOST_SAMPLES = 10_000
AT_ONCE = 256


def assess(load: Loader, test: list[Sample], training: TrainingSet, model_key: str) -> dict[str, Any]:
    """Accuracy, precision and recall per class, and the confusion matrix, with true classes as rows."""
    test = test[:MOST_SAMPLES]
    stored = training.cache / f"{digest(model_key, [(identity(s), s.label) for s in test])}.json"
    if not stored.exists():
        with replacing(stored) as temporary:
            temporary.write_text(json.dumps(_assess(load, test, training)))
    return json.loads(stored.read_text())


def _assess(load: Loader, test: list[Sample], training: TrainingSet) -> dict[str, Any]:
    load, model = replace(load, samples=list(filter(load.encoder.can_read, test))), load.encoder.model
    truth, own = np.array(list(map(load.class_of, load.samples))), np.empty(len(load.samples), int)
    for rows in by_size(range(len(own)), load.sizes(), AT_ONCE):
        batch = load.encoder.encode([load.samples[row] for row in rows])
        own[rows] = model.module(batch.x, batch.context).argmax(1).cpu()
    predictions = {"model": own} | {
        name: np.array([load.classes[label] for label in labels])
        for name, labels in load.encoder.references(training, load.samples).items()
    }
    classes = [load.classes[label] for label in training.classes]
    return {
        "classes": training.classes,
        "train": len(training.samples),
        "test": len(truth),
        "classifiers": {name: _figures(truth, predicted, classes) for name, predicted in predictions.items()},
    }


def _figures(truth: np.ndarray, predicted: np.ndarray, classes: list[int]) -> dict[str, Any]:
    from sklearn.metrics import confusion_matrix

    confusion = confusion_matrix(truth, predicted, labels=classes)

    def rates(totals: np.ndarray) -> list[float | None]:
        return [
            hits / total if total else None for hits, total in zip(confusion.diagonal(), totals, strict=True)
        ]

    return {
        "accuracy": float(np.mean(truth == predicted)),
        "precision": rates(confusion.sum(0)),
        "recall": rates(confusion.sum(1)),
        "confusion": confusion.tolist(),
    }
