"""Makes a board of what a caller of the Python interface passes: tensors, graphs or texts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from xaibench.core.batch import Batch
from xaibench.core.data import Classifier, Sample, Text
from xaibench.core.device import choose_device
from xaibench.core.model import Model
from xaibench.errors import InputError
from xaibench.harness.batches import Loader
from xaibench.harness.board import Board
from xaibench.harness.inputs import as_graphs, as_samples, holds_graphs, own_labels
from xaibench.harness.tensors import as_background, as_tensor, class_per_sample, given_baseline, make_batch
from xaibench.harness.validation import Fields, Place, validate
from xaibench.kernels.engine import Precision
from xaibench.modalities.encoder import Encoder
from xaibench.modalities.graph.encoder import GraphEncoder
from xaibench.modalities.graph.graphs import is_pyg
from xaibench.modalities.text.encoder import TextEncoder

Reader = Callable[[Any, str], list[Sample]]
SETTINGS: Fields = {
    **dict.fromkeys(["features", "baseline", "modality", "background", "tokenizer", "device"], (Any, None)),
    **dict.fromkeys(["target", "context", "labels"], (Any, None)),
    "fill": (str, "baseline"),
    "precision": (Precision, "mixed"),
    "seed": (int, 0),
    "control": (bool, True),
}


@dataclass
class Caller:
    model: Model
    encoder: Encoder | None
    settings: dict[str, Any]
    _graph_encoders: dict[frozenset[str], GraphEncoder] = field(default_factory=dict)

    @classmethod
    def of(cls, module: nn.Module, **given: Any) -> "Caller":
        settings = validate(given, SETTINGS, Place(), "argument")
        device, precision = choose_device(settings["device"]), settings["precision"]
        if settings["tokenizer"] is None:
            return cls(Model(module, device, precision), None, settings)
        encoder = TextEncoder(Classifier(module, tokenizer=settings["tokenizer"]), device, precision)
        return cls(encoder.model, encoder, settings)

    def board(self, inputs: Any, **changed: Any) -> tuple[Board, Batch]:
        """Also an example of its batches."""
        settings = self.settings | changed
        if isinstance(self.encoder, TextEncoder):
            board, example = self._of_samples(as_samples, inputs, settings)
        elif self.encoder or holds_graphs(inputs) or settings["modality"] == "graph":
            board, example = self._of_graphs(inputs, settings)
        else:
            board, example = self._of_tensors(inputs, settings)
        board.targets = class_per_sample(settings["target"], "target", self.model, example, len(board.ids))
        board.facts |= {"features": example.setting or "given", "left_out": {}}
        return board, example

    def _of_tensors(self, inputs: Any, settings: dict[str, Any]) -> tuple[Board, Batch]:
        if isinstance(inputs, str) or (
            isinstance(inputs, list) and any(isinstance(i, str | Text) for i in inputs)
        ):
            raise InputError(
                "to explain texts, pass the model's tokenizer too: tokenizer=...; "
                "for SMILES, pass xaibench.Molecule objects"
            )
        layout = {name: settings[name] for name in ("features", "baseline", "modality", "context", "labels")}
        batch = make_batch(self.model, inputs, **layout).filled(settings["fill"])
        background = as_background(settings["background"], batch)
        board = Board("inputs", self._name, self.model, batch.ids, batch.take, settings["seed"])
        return replace(board, background=lambda _: background), batch.take([0])

    def _of_graphs(self, inputs: Any, settings: dict[str, Any]) -> tuple[Board, Batch]:
        samples = as_graphs(inputs, "inputs")
        # How the model is called depends on the attributes that the graphs have.
        kind = frozenset(name for s in samples if is_pyg(s.data) for name in s.data.keys())  # noqa: SIM118
        if kind not in self._graph_encoders or not all(map(self._graph_encoders[kind].can_read, samples)):
            classifier, model = Classifier(self.model.module.model), self.model
            self._graph_encoders[kind] = GraphEncoder(classifier, samples, model.device, model.precision)
        self.encoder = self._graph_encoders[kind]
        self.model = self.encoder.model
        if settings["labels"] is None:
            settings = settings | {"labels": own_labels(samples, self.encoder.class_count)}
        return self._of_samples(as_graphs, samples, settings)

    def _of_samples(self, read: Reader, inputs: Any, settings: dict[str, Any]) -> tuple[Board, Batch]:
        encoder = self.encoder
        assert encoder
        kind, baseline = encoder.modality.name, settings["baseline"]
        named = isinstance(baseline, str | None)
        if not isinstance(settings["features"], str | None) or not (named or kind == "graph"):
            raise InputError(
                f"for {kind}s, {'features' if named else 'baseline'} must be a name, as in a suite"
            )
        if not named and as_tensor(baseline, "baseline", self.model.device).ndim > 1:
            raise InputError("for graphs, baseline must be a name, a number or one node's features")
        if settings["context"] or settings["modality"] not in (None, kind):
            raise InputError(f"`context` and `modality` follow from the {kind}s")
        samples = read(inputs, "inputs")
        loader = Loader(
            encoder, samples, settings["features"], baseline if named else None, settings["fill"], Place()
        )

        def against(batch: Batch) -> Batch:
            if named:
                return batch
            return replace(
                batch, baseline=batch.replaced_by(given_baseline(baseline, batch.x)), baseline_name=None
            )

        example = against(loader.example())
        labels = class_per_sample(settings["labels"], "labels", self.model, example, len(samples))

        def load(rows: Sequence[int]) -> Batch:
            batch = against(loader(rows))
            # Seeds come from the content, so that a sample is explained alike in any list.
            seeds = [encoder.seed_of(samples[row]) for row in rows]
            return replace(batch, seeds=seeds, labels=None if labels is None else labels[list(rows)])

        others = [] if settings["background"] is None else read(settings["background"], "background")
        board = Board(
            "inputs",
            self._name,
            self.model,
            [sample.id for sample in samples],
            load,
            settings["seed"],
            background=loader.background(others),
            sizes=loader.sizes(),
            facts=encoder.facts(samples),
        )
        return board, example

    @property
    def _name(self) -> str:
        return type(self.model.module.model).__name__
