"""Which samples of a data set a run uses."""

import random
import socket
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from xaibench.core.caches import cache_folder
from xaibench.core.data import Label, LeftOut, Sample, Text, TrainingSet
from xaibench.core.digest import digest
from xaibench.core.rows import Row
from xaibench.core.seeds import derive_seed
from xaibench.errors import InputError, NotApplicable, describe
from xaibench.harness.planning.loaders import load_samples
from xaibench.harness.planning.splits import Splits, divide
from xaibench.harness.settings.choice import Choice, choose
from xaibench.harness.settings.suite import Suite
from xaibench.modalities.content import content_digest, has_files, truth_digest
from xaibench.modalities.table.samples import with_task_of
from xaibench.modalities.text.tokens import flaw

Say = Callable[[str], None]
MOST_TRAINED_CLASSES = 1000
MOST_LISTED = 5
BACKGROUND, TABLE_BACKGROUND = 16, 256
READERS = 8  # threads that read image files


@dataclass(frozen=True)
class Selection:
    dataset: Choice
    samples: dict[str, Sample]  # by a digest of id and content
    background: dict[str, Sample]
    labels: set[Label]  # of the whole data set
    left_out: dict[str, str]
    splits: Splits
    training: TrainingSet | None


def select(
    dataset: Choice, data: str | Path | None, suite: Suite, say: Say, with_training: bool
) -> Selection:
    """The first readable test samples, and the last training ones as background.

    Unreadable ones are left out for all. An analysis may explain the test samples `with_training` ones.
    """
    dataset, samples, unusable = load_samples(dataset, data, suite.seed, say)
    other = None
    if spec := dataset.options.get("train"):
        listed = [choice for choice in suite.datasets if choice.label == spec and choice is not dataset]
        source = listed[0] if listed else choose("dataset", spec, dataset.place / "train")
        other = load_samples(source, data, suite.seed, say)[1]
    to_train = any(model.entry.wants("training_set") for model in suite.models_for(dataset))
    if to_train:  # training and its test read every file, however few are explained
        with dataset.place.blamed():
            samples, unread = _without_damaged_files(samples)
            other, untrained = _without_damaged_files(other) if other else (None, {})
        unusable |= unread | {f"{name} (training)": reason for name, reason in untrained.items()}
    if to_train and other is None and all(sample.label is None for sample in samples):
        example = f"{{name: {dataset.entry.name}, path: ..., label_column: ...}}"
        raise dataset.place.error(
            "the model needs labelled samples to train on: "
            + (
                f"name their column, as in {example}, or give "
                if "label_column" in dataset.parameters
                else ""
            )
            + "a data set with labels, as `train` or --dataset"
        )
    is_table = isinstance(samples[0].data, Row)
    if is_table and other and isinstance(other[0].data, Row):
        with dataset.place.blamed():
            samples = with_task_of(other[0].data.table, samples)
    splits, regression = (
        divide(samples, suite.seed, to_train, other),
        is_table and samples[0].data.table.regression,
    )
    if is_table and to_train and not regression:
        splits, unlearned = _without_unlearned(splits)
        samples, unusable = splits.train + splits.test, unusable | unlearned
    if not splits.test:
        raise dataset.place.error(f"{dataset.label} has no test samples to explain")
    labelled = any(sample.label is not None for sample in splits.test)
    explained = splits.train + splits.test if with_training and other is None else splits.test
    chosen, left_out = readable(explained, suite.samples, labelled)
    left_out = unusable | left_out
    for which, reason in grouped(left_out):
        say(f"Left out {which}: {reason}")
    if not chosen:
        raise dataset.place.error(f"no sample of {dataset.label} can be read")
    labels = {sample.label for sample in samples if sample.label is not None and not regression}
    pool = splits.train or splits.test
    wanted = len(pool) > 1 and any(method.entry.wants("background") for method in suite.methods)
    background, _ = readable(
        reversed(pool), wanted * (suite.background or (TABLE_BACKGROUND if is_table else BACKGROUND))
    )
    training = _training_set(dataset, splits, labels, suite.seed, say) if to_train else None
    return Selection(dataset, chosen, background, labels, left_out, splits, training)


def check_unchanged(samples: dict[str, Sample]) -> None:
    """For a worker, whose machine may have other files under the same names."""
    found, left_out = readable(samples.values(), None)
    for sample in (sample for key, sample in samples.items() if key not in found):
        raise InputError(
            f"{socket.gethostname()} does not have the sample {sample.id} as the run began with it"
            f" ({left_out.get(sample.id, 'its content differs')}); "
            "every machine needs the same files at the same path"
        )


def _without_damaged_files(samples: list[Sample]) -> tuple[list[Sample], dict[str, str]]:
    _, reasons = readable((replace(s, truth=None) for s in samples if has_files(s.data)), None)
    if len(reasons) == len(samples):
        raise InputError(f"no image can be read; {samples[0].id}: {reasons[samples[0].id]}")
    return [sample for sample in samples if sample.id not in reasons], reasons


def _without_unlearned(splits: Splits) -> tuple[Splits, dict[str, str]]:
    """An estimator has no output for a class that it never saw."""
    learned = {None, *(sample.label for sample in splits.train)}
    reasons = {
        s.id: f"no training row has its label: {s.label}" for s in splits.test if s.label not in learned
    }
    return replace(splits, test=[sample for sample in splits.test if sample.id not in reasons]), reasons


def grouped(left_out: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Samples and why they were left out: one by one, or counted where many share the start of a reason."""
    kinds = defaultdict(list)
    for name, reason in left_out.items():
        kinds[reason.partition(": ")[0]].append(name)
    for kind, names in kinds.items():
        if len(names) > MOST_LISTED:
            yield f"{len(names):,} samples ({', '.join(names[:MOST_LISTED])}, …)", kind
        else:
            yield from (("sample " * name.isdecimal() + name, left_out[name]) for name in names)


def _training_set(dataset: Choice, splits: Splits, labels: set[Label], seed: int, say: Say) -> TrainingSet:
    samples = [
        s for s in splits.train if s.label is not None and not (isinstance(s.data, Text) and flaw(s.data))
    ]
    learned = {sample.label for sample in samples if sample.label is not None}
    if samples and isinstance(samples[0].data, Row) and samples[0].data.table.regression:
        learned = set()
    elif not 2 <= len(learned) <= min(MOST_TRAINED_CLASSES, len(samples) / 2):
        raise dataset.place.error(
            f"{dataset.label} has {len(samples)} labelled training samples in {len(learned)} classes, but "
            f"training a model takes 2 to {MOST_TRAINED_CLASSES} classes with several samples each"
        )
    if labels and not labels & learned:
        raise dataset.place.error(
            f"the labels of {dataset.label}, such as {min(map(str, labels))!r}, are none of its training "
            f"samples', such as {min(map(str, learned))!r}"
        )
    classes = sorted(
        labels | learned, key=lambda label: (len(str(label)) * str(label).isdecimal(), str(label))
    )
    content = digest(
        [(s.data.whole if isinstance(s.data, Text) else content_digest(s.data), s.label) for s in samples]
    )
    return TrainingSet(
        samples, classes, seed, cache_folder() / "trained" / digest(content, classes, seed), say
    )


def shuffled(training: TrainingSet) -> TrainingSet:
    """The same samples, with their labels dealt out at random."""
    labels = [sample.label for sample in training.samples]
    random.Random(derive_seed(training.seed, "shuffled labels")).shuffle(labels)
    samples = [replace(sample, label=label) for sample, label in zip(training.samples, labels, strict=True)]
    return replace(
        training,
        samples=samples,
        cache=training.cache / "shuffled",
        say=lambda text: training.say(f"With shuffled labels: {text}"),
    )


def readable(
    samples: Iterable[Sample], count: int | None, labelled: bool = False
) -> tuple[dict[str, Sample], dict[str, str]]:
    def examine(sample: Sample) -> str | LeftOut:
        if labelled and sample.label is None:
            return LeftOut(sample.id, "it has no label, unlike other samples")
        try:
            return digest(sample.id, content_digest(sample.data), *filter(None, [truth_digest(sample)]))
        except Exception as error:
            return LeftOut(
                sample.id, str(error) if isinstance(error, InputError | NotApplicable) else describe(error)
            )

    chosen: dict[str, Sample] = {}
    left_out, rest = {}, iter(samples)
    with ThreadPoolExecutor(READERS) as readers:
        while some := list(islice(rest, count and count - len(chosen))):
            outcomes = readers.map(examine, some) if has_files(some[0].data) else map(examine, some)
            for sample, outcome in zip(some, outcomes, strict=True):
                if isinstance(outcome, LeftOut):
                    left_out[sample.id] = outcome.reason
                else:
                    chosen[outcome] = sample
    return chosen, left_out
