"""Divides a data set into the samples that a model learns from and those that are explained."""

from collections.abc import Hashable
from dataclasses import dataclass

from xaibench.core.data import Sample
from xaibench.core.seeds import derive_seed
from xaibench.modalities.content import identity

TEST_EVERY = 5


@dataclass(frozen=True)
class Splits:
    train: list[Sample]
    test: list[Sample]
    repeats: int = 0  # samples dropped because an equal one is in either split
    conflicts: int = 0  # those of them with another label than the one that was kept


def divide(samples: list[Sample], seed: int, to_train: bool, other: list[Sample] | None = None) -> Splits:
    """By the samples' own `split`. Without one, a fifth is held out if there is a model `to_train`.

    The training samples can be an `other` data set's instead.
    """
    train = [sample for sample in samples if sample.split == "train"]
    test = [sample for sample in samples if sample.split != "train"]
    if other is not None:
        # That model is the same whatever is explained, so here an overlap costs test samples.
        train = divide(other, seed, to_train).train or other
        seen = set(map(identity, train)) if to_train else set()
        unseen = [sample for sample in test if sample.label is None or identity(sample) not in seen]
        return Splits(train, unseen, len(test) - len(unseen))
    if not to_train:
        return Splits(train, test)
    keys = {id(sample): identity(sample) for sample in samples}
    held = _distinct(test, keys)
    if not train and all(sample.split is None for sample in samples):
        train = test
        held = {key: s for key, s in held.items() if derive_seed(seed, "split", key) % TEST_EVERY == 0}
    learned = {key: sample for key, sample in _distinct(train, keys).items() if key not in held}
    kept = learned | held
    conflicts = sum(sample.label != kept[keys[id(sample)]].label for sample in samples)
    return Splits(list(learned.values()), list(held.values()), len(samples) - len(kept), conflicts)


def _distinct(samples: list[Sample], keys: dict[int, Hashable]) -> dict[Hashable, Sample]:
    found: dict[Hashable, Sample] = {}
    for sample in samples:
        found.setdefault(keys[id(sample)], sample)
    return found
