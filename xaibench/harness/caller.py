"""Makes a board of what a caller of the Python interface passes: tensors, or texts with a tokenizer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from xaibench.core.batch import Batch
from xaibench.core.data import Classifier, Sample, Text
from xaibench.core.device import choose_device
from xaibench.core.model import Model
from xaibench.core.seeds import derive_seed
from xaibench.errors import InputError
from xaibench.harness.batches import Loader
from xaibench.harness.board import Board
from xaibench.harness.tensors import as_background, class_per_sample, make_batch
from xaibench.harness.validation import Fields, Place, validate
from xaibench.kernels.engine import Precision
from xaibench.modalities.text.encoder import TextEncoder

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
    encoder: TextEncoder | None
    settings: dict[str, Any]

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
        board, example = (
            self._of_texts(inputs, settings) if self.encoder else self._of_tensors(inputs, settings)
        )
        board.targets = class_per_sample(settings["target"], "target", self.model, example, len(board.ids))
        board.facts |= {"features": example.setting or "given", "left_out": {}}
        return board, example

    def _of_tensors(self, inputs: Any, settings: dict[str, Any]) -> tuple[Board, Batch]:
        if isinstance(inputs, str) or (
            isinstance(inputs, list) and any(isinstance(i, str | Text) for i in inputs)
        ):
            raise InputError("to explain texts, pass the model's tokenizer too: tokenizer=...")
        layout = {name: settings[name] for name in ("features", "baseline", "modality", "context", "labels")}
        batch = make_batch(self.model, inputs, **layout).filled(settings["fill"])
        background = as_background(settings["background"], batch)
        board = Board("inputs", self._name, self.model, batch.ids, batch.take, settings["seed"])
        return replace(board, background=lambda _: background), batch.take([0])

    def _of_texts(self, inputs: Any, settings: dict[str, Any]) -> tuple[Board, Batch]:
        assert self.encoder
        for name in ("features", "baseline"):
            if not isinstance(settings[name], str | None):
                raise InputError(f"for texts, {name} must be a name, as in a suite")
        if settings["context"] or settings["modality"] not in (None, "text"):
            raise InputError("with a tokenizer, `context` and `modality` follow from the texts")
        samples = as_samples(inputs, "inputs")
        loader = Loader(
            self.encoder, samples, settings["features"], settings["baseline"], settings["fill"], Place()
        )
        example = loader.example()
        labels = class_per_sample(settings["labels"], "labels", self.model, example, len(samples))

        def load(rows: Sequence[int]) -> Batch:
            # Seeds come from the content, so that a text is explained alike in any list.
            seeds = [derive_seed(samples[row].data) for row in rows]
            return replace(loader(rows), seeds=seeds, labels=None if labels is None else labels[list(rows)])

        others = [] if settings["background"] is None else as_samples(settings["background"], "background")
        board = Board(
            "inputs",
            self._name,
            self.model,
            [sample.id for sample in samples],
            load,
            settings["seed"],
            background=loader.background(others),
            sizes=loader.sizes(),
            facts=self.encoder.facts(samples),
        )
        return board, example

    @property
    def _name(self) -> str:
        return type(self.model.module.model).__name__


def as_samples(texts: Any, name: str) -> list[Sample]:
    """From strings, pairs of strings, or `Text`s."""
    texts = texts.tolist() if hasattr(texts, "tolist") else texts  # an array or a data frame's column
    if not isinstance(texts, list | tuple) or not texts:
        raise InputError(f"{name} must be a list of texts, or of pairs of texts")
    samples = []
    for row, text in enumerate(texts):
        with Place((name, row)).blamed():
            is_pair = isinstance(text, tuple | list) and len(text) == 2
            samples.append(
                Sample(str(row), text if isinstance(text, Text) else Text(*text) if is_pair else Text(text))
            )
    return samples
