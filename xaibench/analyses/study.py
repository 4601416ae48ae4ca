"""The models and samples of one analysis."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from torch import nn

from xaibench.core.data import Classifier, Text
from xaibench.core.device import choose_device, exact_arithmetic
from xaibench.core.probe import Probe
from xaibench.errors import InputError, NotApplicable, unknown
from xaibench.harness.arguments.inputs import as_graphs, as_samples
from xaibench.harness.planning.adhoc import Dataset, open_boards
from xaibench.harness.planning.selection import grouped
from xaibench.harness.scoring.board import Board, by_size
from xaibench.harness.scoring.evaluate import each_or_alone
from xaibench.harness.settings.choice import Choice, Spec
from xaibench.modalities.graph.collections import label_of
from xaibench.modalities.text.modality import Texts
from xaibench.outputs.terminal import progress_bar, say

Model = Spec | Classifier
AT_ONCE = 16
MODALITIES = {"text": "text", "molecule": "graph"}
SUITE_KEYS = ("samples", "seed", "features", "baseline", "fill", "background", "precision", "plugins")


@dataclass
class Study:
    boards: list[Board]
    methods: list[Choice]
    ids: list[str]  # in the order in which to show them
    notes: list[str] = field(default_factory=list)
    _unscored: Counter[str] = field(default_factory=Counter)

    def each[T](self, board: Board, work: Callable[[Probe], list[T]], title: str = "") -> list[T]:
        """`work`'s result for each sample that it succeeds on. The others go into the remarks."""
        outcomes: dict[int, T | str] = {}
        with progress_bar(title or board.model_name) as progress:
            for group in by_size(range(len(board.ids)), board.sizes, AT_ONCE):
                progress("", len(outcomes), len(board.ids))
                outcomes |= each_or_alone(lambda positions: work(board.probe(positions)), group)
        by_id = {board.ids[position]: outcome for position, outcome in outcomes.items()}
        ordered = [by_id[name] for name in self.ids]
        statuses = [outcome for outcome in ordered if isinstance(outcome, str)]
        if len(statuses) == len(ordered):
            raise InputError(f"no sample could be analysed: {statuses[0]}")
        self._unscored.update(statuses)
        return [outcome for outcome in ordered if not isinstance(outcome, str)]

    def each_alone[T](self, board: Board, work: Callable[[Probe], T], title: str = "") -> list[T]:
        """As `each`, for work on a probe of one sample."""
        return self.each(board, lambda probe: [work(probe.take([row])) for row in range(len(probe))], title)

    @property
    def remarks(self) -> list[str]:
        cuts = {
            (b.facts["truncated"], b.facts["max_tokens"]): None
            for b in self.boards
            if b.facts.get("truncated")
        }
        return [
            *dict.fromkeys(self.notes),
            *(f"Left out {which}: {reason}" for which, reason in grouped(self.boards[0].facts["left_out"])),
            *(f"{count} of {len(self.ids)} texts were cut at {limit} tokens." for count, limit in cuts),
            *(f"Left out {count} times: {status}" for status, count in self._unscored.items()),
        ]


@contextmanager
def open_study(
    models: Sequence[Model],
    dataset: Dataset | Sequence[Any],
    methods: Sequence[Spec],
    kind: str = "text",
    *,
    with_training: bool = False,
    texts: Sequence[Any] | None = None,
    data: str | Path | None = None,
    device: Any = None,
    **settings: Any,
) -> Iterator[Study]:
    """`dataset` may be a list of texts. With `texts`, it only trains models and gives the background."""
    if kind == "text" and ("tokenizer" in settings or any(isinstance(model, nn.Module) for model in models)):
        raise InputError("pass the model as xaibench.Classifier(module, tokenizer=tokenizer)")
    models = [Classifier(model) if isinstance(model, nn.Module) else model for model in models]
    for name in settings.keys() - set(SUITE_KEYS):
        raise InputError(unknown("argument", name, [*SUITE_KEYS, "texts", "data", "device"]))
    inputs = None if texts is None else as_samples(texts, "texts")
    source: Any = dataset
    if kind == "molecule" and not isinstance(dataset, str | dict | Path | None):
        source = [
            s if s.label is not None else replace(s, label=label_of(s.data))
            for s in as_graphs(dataset, "dataset")
        ]
    elif not isinstance(dataset, str | dict | Path | None):
        inputs, source = inputs or as_samples(dataset, "dataset"), as_samples(dataset, "dataset")
    settings |= {"methods": list(methods)} | ({"samples": None} if inputs else {})
    opened = open_boards(models, source, inputs, data, choose_device(device), say, with_training, **settings)
    # A user's "$5 or $6" is no formula.
    with exact_arithmetic(), rc_context({"text.parse_math": False}), opened as (suite, boards):
        if boards[0].modality.name != MODALITIES[kind]:
            raise InputError(f"this analysis is of {kind}s, and {boards[0].dataset} holds none")
        ids = [sample.id for sample in inputs if sample.id in boards[0].ids] if inputs else boards[0].ids
        yield Study(boards, suite.methods, ids)


def example(board: Board) -> Probe:
    return board.probe([board.largest])


def texts_of(probe: Probe) -> Texts:
    assert isinstance(probe.batch.modality, Texts)
    return probe.batch.modality


def outcome(probe: Probe, text: Text, expected: int) -> int:
    """The model's class for a rewritten text. That is `expected` unless it falls into other tokens."""
    texts = texts_of(probe)
    try:
        tokens = texts.tokenizer(text)
    except NotApplicable:  # nothing is left
        return expected
    context = texts.context([tokens], len(tokens.ids))
    return int(texts.module(texts.embed(context["input_ids"]), context).argmax())


def words_of(probe: Probe) -> list[list[str]]:
    return [tokens.words(probe.batch.setting) for tokens in probe.batch.sources or []]
