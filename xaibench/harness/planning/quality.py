"""How well a model classifies the test split; one that xaibench trained, beside a simple reference."""

import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from xaibench.core.data import Label, Sample, TrainingSet
from xaibench.core.digest import digest
from xaibench.core.files import replacing
from xaibench.core.rows import Row
from xaibench.harness.planning.selection import readable
from xaibench.harness.scoring.batches import Loader
from xaibench.harness.scoring.board import by_size
from xaibench.harness.settings.environment import code_digest
from xaibench.modalities.content import content_digest, identity

MOST_SAMPLES = 10_000
AT_ONCE = 256
ENOUGH_ANSWERS = 64


def assess(load: Loader, test: list[Sample], training: TrainingSet, model_key: str) -> dict[str, Any]:
    """Accuracy, AUC, precision and recall per class, and the confusion matrix, with true classes as rows.

    For a regression, the root mean square error and R².
    """
    load = replace(load, samples=list(filter(load.encoder.can_read, test[:MOST_SAMPLES])))
    data_key = digest(
        [content_digest(s.data) if isinstance(s.data, Row) else identity(s) for s in load.samples]
    )
    logits = np.array(_stored(training.cache / f"{digest(model_key, data_key)}.json", partial(_logits, load)))
    sizes = {"classes": training.classes, "train": len(training.samples), "test": len(load.samples)}
    if load.encoder.model.regression:
        measured = np.array([sample.label for sample in load.samples])
        error, spread = np.mean((logits[:, 0] - measured) ** 2), measured.var()
        return sizes | {
            "classifiers": {"model": {"rmse": error**0.5, "r2": 1 - error / spread if spread else None}}
        }
    others = _stored(
        training.cache / f"{digest(code_digest(), data_key)}.json",
        partial(load.encoder.references, training, load.samples),
    )
    predictions = {"model": logits.argmax(1).tolist()} | {
        name: list(map(load.classes.get, labels)) for name, labels in others.items()
    }
    truth, classes = (
        list(map(load.class_of, load.samples)),
        [load.classes[label] for label in training.classes],
    )
    figures = {name: _figures(truth, predicted, classes) for name, predicted in predictions.items()}
    figures["model"]["auc"] = _auc(np.array(truth), logits)
    return sizes | {"classifiers": figures}


def answers(load: Loader, test: list[Sample]) -> list[tuple[Label, int]]:
    """The first labelled samples' labels, and the outputs that the model predicts."""
    samples = list(filter(load.encoder.can_read, readable(test, ENOUGH_ANSWERS)[0].values()))
    pairs = zip(samples, _logits(replace(load, samples=samples)), strict=True)
    return [(sample.label, int(np.argmax(own))) for sample, own in pairs if sample.label is not None]


def _stored(path: Path, compute: Callable[[], Any]) -> Any:
    with suppress(OSError, ValueError):  # missing or damaged
        return json.loads(path.read_bytes())
    with replacing(path) as temporary:
        temporary.write_text(text := json.dumps(compute()))
    return json.loads(text)


def _logits(load: Loader) -> list[list[float]]:
    found: dict[int, list[float]] = {}
    for rows in by_size(range(len(load.samples)), load.sizes(), AT_ONCE):
        batch, model = load.encoder.encode([load.samples[row] for row in rows]), load.encoder.model
        logits = model.prepare(batch)[0].in_chunks(model.module, batch.x, batch.context)
        found.update(zip(rows, logits.tolist(), strict=True))
    return [found[row] for row in range(len(found))]


def _auc(truth: np.ndarray, logits: np.ndarray) -> float | None:
    """The area under the ROC curve: with more than two classes, the mean of each against the rest."""
    from scipy.special import logsumexp
    from sklearn.metrics import roc_auc_score

    if len(present := set(truth.tolist())) < 2:
        return None
    odds = {at: logits[:, at] - logsumexp(np.delete(logits, at, axis=1), axis=1) for at in present}
    return float(np.mean([roc_auc_score(truth == at, scores) for at, scores in odds.items()]))


def _figures(truth: list[Any], predicted: list[Any], classes: list[int]) -> dict[str, Any]:
    pairs = Counter(zip(truth, predicted, strict=True))
    confusion = np.array([[pairs[row, column] for column in classes] for row in classes])

    def rates(totals: np.ndarray) -> list[float | None]:
        return [
            hits / total if total else None for hits, total in zip(confusion.diagonal(), totals, strict=True)
        ]

    return {
        "accuracy": confusion.trace() / len(truth),
        "precision": rates(confusion.sum(0)),
        "recall": rates(confusion.sum(1)),
        "confusion": confusion.tolist(),
    }
