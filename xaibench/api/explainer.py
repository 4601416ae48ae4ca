"""Maps of one method, for inputs that the caller holds."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from xaibench.core.data import Task
from xaibench.core.device import Device, exact_arithmetic
from xaibench.core.parameters import check_layer
from xaibench.core.probe import Probe
from xaibench.errors import InputError, NotApplicable
from xaibench.harness.arguments.caller import Caller
from xaibench.harness.arguments.frames import like_table
from xaibench.harness.arguments.inputs import is_one_object
from xaibench.harness.arguments.tensors import Baseline, Features
from xaibench.harness.scoring.board import Board, by_size
from xaibench.harness.scoring.evaluate import attribute
from xaibench.harness.settings.choice import choose
from xaibench.harness.settings.plugins import load_installed
from xaibench.harness.settings.validation import Place
from xaibench.kernels.engine import Precision
from xaibench.modalities.graph.encoder import GraphEncoder
from xaibench.modalities.joint.encoder import JointEncoder
from xaibench.modalities.table.encoder import TableEncoder
from xaibench.outputs.words import WordScores

if TYPE_CHECKING:
    from xaibench.harness.scoring.flow import RelevanceFlow


Context = Mapping[str, Tensor] | None
AT_ONCE = 256


class Explainer:
    """One method, prepared once for a private copy of `model`. `parameters` are the method's own."""

    @exact_arithmetic()
    def __init__(
        self,
        model: Any,
        method: str,
        *,
        baseline: Baseline = None,
        background: Any = None,
        tokenizer: Any = None,
        features: Features = None,
        modality: str | None = None,
        device: Device = None,
        precision: Precision = "mixed",
        seed: int = 0,
        preprocess: Callable[[Any], Any] | None = None,
        task: Task | None = None,
        background_labels: Any = None,
        **parameters: Any,
    ) -> None:
        load_installed()
        for name in parameters.keys() & {"target", "context"}:
            raise InputError(f"{name} belongs to the call: explain(inputs, {name}=...)")
        named = features if isinstance(features, str) else None  # asked for by name, so never coarsened
        self._method = choose("method", {"name": method, "features": named, **parameters}, Place())
        self._caller = Caller.of(
            model,
            baseline=baseline,
            background=background,
            tokenizer=tokenizer,
            features=features,
            modality=modality,
            device=device,
            precision=precision,
            seed=seed,
            preprocess=preprocess,
            task=task,
            background_labels=background_labels,
        )
        self._method.check_layers([self._caller.model.module.model])

    @exact_arithmetic()
    def __call__(self, inputs: Any, target: Any = None, *, context: Context = None) -> Any:
        """For `target` or else the predicted class: maps shaped like `inputs` or their x, or `WordScores`."""
        board = self._board(inputs, target, context)
        if isinstance(encoder := self._caller.encoder, GraphEncoder):
            return self._node_maps(board, encoder, inputs)
        if isinstance(encoder, TableEncoder):
            scores = torch.stack(self._each(board, lambda probe, maps: probe.pool(maps).cpu()))
            return like_table(inputs, scores, board.columns or [])
        if isinstance(encoder, JointEncoder):
            return self._part_maps(board, encoder, inputs)
        if encoder:
            return self._each(
                board,
                lambda probe, maps: [WordScores.of(probe.take([row]), own) for row, own in enumerate(maps)],
            )
        maps = attribute(self._method, board.probe(list(range(len(board.ids)))))
        return maps.to(inputs.device if isinstance(inputs, Tensor) else "cpu").contiguous()

    @exact_arithmetic()
    def flow(
        self, inputs: Tensor, target: Any = None, *, layers: Sequence[str] = (), context: Context = None
    ) -> "RelevanceFlow":
        """For `lrp`: the relevance at the output of `layers`, and how much of it reaches each layer."""
        from xaibench.harness.scoring.flow import relevance_flow

        if self._method.entry.name != "lrp":
            raise InputError(f"only lrp has a relevance flow, not {self._method.label}")
        for name in layers:
            check_layer(
                name, {name: [layer] for name, layer in self._caller.model.module.model.named_modules()}
            )
        board = self._board(inputs, target, context)
        return relevance_flow(board.probe(list(range(len(board.ids)))), layers, self._method.parameters)

    def _board(self, inputs: Any, target: Any, context: Context) -> Board:
        board, example = self._caller.board(inputs, target=target, context=context)
        self._method.check_fill(example)  # its features are the board's, which are checked
        return board

    def _node_maps(self, board: Board, encoder: GraphEncoder, inputs: Any) -> Tensor | list[Tensor]:
        whole = is_one_object(inputs)
        device = getattr(getattr(inputs if whole else inputs[0], "x", None), "device", "cpu")
        maps = self._each(
            board, lambda probe, maps: map(encoder.as_given, probe.batch.sources or [], maps.to(device))
        )
        return torch.cat(maps) if whole else maps

    def _part_maps(self, board: Board, encoder: JointEncoder, inputs: Any) -> Any:
        def present(probe: Probe, maps: Tensor) -> Iterator[dict[Any, Any]]:
            for row, own in enumerate(maps):
                one = probe.take([row])
                yield {
                    key: WordScores.of(replace(one, batch=part), dense) if part.sources else dense.cpu()
                    for key, part, dense in encoder.modality.split(one.batch, own)
                }

        rows = self._each(board, present)
        found: dict[Any, Any] = {}
        for key, given in inputs.items() if isinstance(inputs, Mapping) else enumerate(inputs):
            maps: list[Any] = [row.get(key) for row in rows]
            if isinstance(maps[0], Tensor):  # token ids have a score each
                whole = torch.stack(maps).to(getattr(given, "device", "cpu"))
                found[key] = whole.sum(2) if key == encoder.modality.feed.words else whole
            else:
                found[key] = maps if maps[0] else None
        return found if isinstance(inputs, Mapping) else tuple(found.values())

    def _each[T](self, board: Board, present: Callable[[Probe, Tensor], Iterable[T]]) -> list[T]:
        """For inputs of many sizes: each one's map, as `present` gives it."""
        found: dict[int, T] = {}
        for positions in by_size(range(len(board.ids)), board.sizes, AT_ONCE):
            try:
                probe = board.probe(positions)
            except NotApplicable as reason:
                raise InputError(f"inputs[{positions[0]}]: {reason}") from reason
            found.update(zip(positions, present(probe, attribute(self._method, probe)), strict=True))
        return [found[position] for position in range(len(found))]
