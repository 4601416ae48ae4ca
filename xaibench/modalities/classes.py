"""Matches a data set's labels to a model's outputs: by wnid or name, not by the order of a few folders."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from xaibench.core.data import Label
from xaibench.errors import InputError, unknown
from xaibench.modalities.image.models import imagenet_classes
from xaibench.modalities.records import composed

HINT = "To run without labels, set `labels: false` on the data set"
Answers = Callable[[], list[tuple[Label, int]]]
"""Some samples' labels, each with the output that the model predicts."""


class WrongOrder(InputError):
    """The model's answers show that its outputs are not in the labels' alphabetical order."""

    def __init__(self, message: str, classes: list[str]) -> None:
        super().__init__(message)
        self.classes = classes


def class_indices(
    labels: set[Label],
    names: Sequence[str] | None,
    outputs: int,
    say: Callable[[str], None] = print,
    answers: Answers = list,
) -> dict[Label, int]:
    """Each label's index among the outputs; empty if the labels have nothing to do with the model."""
    if all(isinstance(label, int) for label in labels):
        return _in_range({label: int(label) for label in labels}, outputs)
    texts = sorted(map(str, labels))
    if names and set(texts) <= set(names) and len(set(names)) == len(names):
        return {text: names.index(text) for text in texts}
    known = _indices_by_name(names, outputs)
    matches = {text: known.get(_plain(text), set()) for text in texts}
    if all(len(match) == 1 for match in matches.values()):
        return {text: min(match) for text, match in matches.items()}
    if all(text.isdecimal() for text in texts):
        if names is None and len(texts) == outputs != 1000 and texts != sorted(texts, key=int):
            raise InputError(
                "numbered folders sort differently as text and as numbers; give the model `classes`"
            )
        if len(texts) < outputs or max(map(int, texts)) < outputs:
            return _in_range({text: int(text) for text in texts}, outputs)
    if names is None and len(texts) == outputs:  # the order in which ImageFolder numbered them for training
        _check_order(texts, answers())
        order = ", ".join(texts[:5]) + "..." * (outputs > 5)
        say(
            f"it has no class names, so its outputs are taken to be the labels in order: {order}. "
            "For another order, set `classes`."
        )
        return {text: index for index, text in enumerate(texts)}
    if not any(matches.values()):
        say(f"no label, such as {texts[0]!r}, is one of its classes, so it runs unlabelled.")
        return {}
    text, match = next((text, match) for text, match in matches.items() if len(match) != 1)
    if match:
        raise InputError(f"the label {text!r} fits the classes {sorted(match)}; rename it. {HINT}")
    raise InputError(f"{unknown('class', text, known)} {HINT}")


def _check_order(names: list[str], answers: list[tuple[Label, int]]) -> None:
    """Refuses the order if another makes the model right on most samples, and far more often."""
    from scipy.optimize import linear_sum_assignment
    from scipy.stats import binom

    counts = np.zeros((len(names), len(names)), int)  # by output and label
    for label, output in answers:
        counts[output, names.index(str(label))] += 1
    best = linear_sum_assignment(counts + np.eye(len(names)) / 2, maximize=True)[1]
    right, could = int(counts.trace()), int(counts[:, best].trace())
    # A model that always gives one answer, or saw each class once, fits some order by luck.
    informative = could - counts.sum(0).max() >= 4 and len(answers) >= 4 * counts.any(0).sum()
    if informative and could >= 0.7 * len(answers) and binom.cdf(right, right + could, 0.5) < 0.01:
        order = [names[at] for at in best]
        raise WrongOrder(
            f"the model has no class names. With its outputs in alphabetical order it is right on {right} of "
            f"{len(answers)} samples, and on {could} with `classes: {order}`; give the model its `classes`",
            order,
        )


def display_names(names: Sequence[str] | None, outputs: int) -> list[str] | None:
    """A short name per class."""
    if names is not None and len(names) != outputs:
        raise InputError(f"the model has {outputs} outputs but {len(names)} class names")
    return [re.sub(r"^n\d{8}, ", "", name).partition(",")[0] for name in names] if names else None


def _indices_by_name(names: Sequence[str] | None, outputs: int) -> dict[str, set[int]]:
    indices = _index(names or [])
    if outputs == 1000:
        imagenet = _index(imagenet_classes())
        agreeing = sum(bool(found & imagenet.get(name, set())) for name, found in indices.items())
        if agreeing >= 0.9 * len(indices):
            return imagenet | indices
    return indices


def _index(names: Sequence[str]) -> dict[str, set[int]]:
    """A class's whole name and first synonyms take precedence over another class's later synonyms."""
    main, other = defaultdict(set), defaultdict(set)
    for index, name in enumerate(names):
        synonyms = name.split(",")
        leading = 2 if synonyms[0][1:].isdecimal() else 1  # after a wnid
        for spelling in (name, *synonyms[:leading]):
            main[_plain(spelling)].add(index)
        for spelling in synonyms[leading:]:
            other[_plain(spelling)].add(index)
    return dict(other | main)


def _in_range(indices: dict[Label, int], outputs: int) -> dict[Label, int]:
    for label, index in indices.items():
        if not 0 <= index < outputs:
            raise InputError(
                f"the label {label} is not one of the model's classes, 0 to {outputs - 1}. {HINT}"
            )
    return indices


def _plain(name: str) -> str:
    return " ".join(composed(name).casefold().replace("_", " ").replace("-", " ").split())
