"""Which layers' outputs lie on a grid over the input, and which of them suit a class activation map."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Literal

import torch
from torch import Tensor

MOST_PREFIX_TOKENS = 8  # class, distillation and register tokens
_POOLS = {
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "mean",
}
_RESHAPES = {"flatten", "reshape", "view", "squeeze", "unsqueeze", "contiguous", "dropout", "neg", "cat"}
_COMPLETIONS = {
    "relu",
    "relu6",
    "leaky_relu",
    "elu",
    "gelu",
    "silu",
    "tanh",
    "hardswish",
    "mish",
    "add",
    "iadd",
}
_MASKED_MEAN = {"mul", "sum", "div", "truediv", "getitem", "to", "float", "clamp"}
_SUM_BY_GRAPH = {"new_zeros", "new_ones", "max", "scatter_add", "expand_as", "clamp", "div", "truediv"}
_SQUASHES = {"softmax", "log_softmax", "sigmoid"}


@dataclass(frozen=True)
class Layout:
    grid: torch.Size
    channels_first: bool
    prefix: int = 0  # tokens that come before the patches
    packed: bool = False  # [nodes of all graphs, channels]

    def tokens(self, x: Tensor) -> int:
        """How many positions such a layer has for this input."""
        return x.shape[1] if len(self.grid) == 1 else self.prefix + self.grid.numel()

    def as_grid(self, output: Tensor, samples: int) -> Tensor:
        """[samples, channels, *grid], for samples of one size."""
        if self.packed:
            return output.unflatten(0, (samples, -1)).mT
        if self.channels_first:
            return output
        if len(self.grid) == 1:  # a sequence, of any length
            return output.transpose(1, 2)
        return output.flatten(1, -2)[:, self.prefix :].transpose(1, 2).unflatten(2, self.grid)


@dataclass(frozen=True)
class Output:
    """A module's output in an observed pass over one sample."""

    layer: str
    shape: torch.Size | None
    calls_before: int  # how many functions had run
    passes_messages: bool


@dataclass(frozen=True)
class Grids:
    layouts: dict[str, Layout]  # in the order in which the layers finish
    last: str | None
    stages: list[str]
    pooling: Literal["mean", "sum"] | None  # if the model ends in that and one linear layer
    trailing: dict[str, int]  # activations and sums outside any module that complete a layer's output


def find_grids(
    outputs: list[Output], calls: list[str], convolved: list[torch.Size], length: int | None, packed: bool
) -> Grids:
    """`calls` are the functions that ran, and `convolved` the grids that convolutions made, in order."""
    uses = Counter(output.layer for output in outputs)
    lay_out = (
        partial(_layout, convolved)
        if length is None
        else partial(_by_node if packed else _along_sequence, length)
    )
    laid_out = {o: layout for o in outputs if uses[o.layer] == 1 and (layout := lay_out(o.shape))}
    layouts = {output.layer: layout for output, layout in laid_out.items()}
    if not layouts:
        return Grids({}, None, [], None, {})
    usable = list(laid_out)
    attention = [index for index, call in enumerate(calls) if "attention" in call or call == "softmax"]
    final = usable[-1]
    if laid_out[final].prefix or (
        length and not packed and any(index < final.calls_before for index in attention)
    ):
        # After the last attention, the class token no longer depends on the patches.
        limit = max((index for index in attention if index < final.calls_before), default=len(calls))
        usable = [o for o in usable if o.calls_before <= limit and o.shape == final.shape] or usable
        # Of a normalisation and the projections that read it, the normalisation.
        usable = [o for o in usable if o.calls_before and calls[o.calls_before - 1] != "linear"] or usable
    last = usable[-1]
    stages = list({layouts[o.layer].grid: o.layer for o in usable}.values())
    if packed:
        stages = _rounds(outputs, usable)
    elif len(stages) == 1:
        stages = [
            o.layer
            for o in usable
            if re.sub(r"\d+", "", o.layer, count=1) == re.sub(r"\d+", "", last.layer, count=1)
        ]
    trailing = {
        o.layer: len(list(takewhile(_COMPLETIONS.__contains__, calls[o.calls_before :]))) for o in usable
    }
    head = [
        call
        for call in calls[last.calls_before + trailing[last.layer] :]
        if call not in _RESHAPES | _SQUASHES
    ]
    return Grids(layouts, last.layer, stages, _pooling(head, length is not None, packed), trailing)


def _pooling(head: list[str], ragged: bool, packed: bool) -> Literal["mean", "sum"] | None:
    if not head or head[-1] not in ("linear", "conv2d"):
        return None
    if len(head) == 2 and head[0] in _POOLS:
        return "mean"
    if not packed:
        return "mean" if ragged and "sum" in head and _MASKED_MEAN.issuperset(head[:-1]) else None
    # One `max` counts the graphs. A mean counts each graph's nodes with a second sum.
    if _SUM_BY_GRAPH.issuperset(head[:-1]) and head.count("max") < 2:
        return {(1, False): "sum", (2, True): "mean"}.get((head.count("scatter_add"), "div" in head))  # type: ignore[return-value]
    return None


def _rounds(outputs: list[Output], usable: list[Output]) -> list[str]:
    """For each round of message passing, the last layer before the next round starts."""
    stages = []
    for later in [output for output in outputs if output.passes_messages][1:]:
        earlier = [o.layer for o in outputs[: outputs.index(later)] if o in usable]
        stages += [layer for layer in earlier if not layer.startswith(f"{later.layer}.")][-1:]
    return list(dict.fromkeys([*stages, usable[-1].layer]))


def _by_node(nodes: int, shape: torch.Size | None) -> Layout | None:
    is_table = shape is not None and len(shape) == 2 and shape[0] == nodes
    return Layout(torch.Size([nodes]), channels_first=False, packed=True) if is_table else None


def _along_sequence(length: int, shape: torch.Size | None) -> Layout | None:
    if shape is None or len(shape) != 3 or shape[0] != 1 or shape[1:].count(length) != 1:
        return None  # also where both axes have that size, so that the positions could be either
    return Layout(torch.Size([length]), channels_first=shape[1] != length)


def _layout(convolved: list[torch.Size], shape: torch.Size | None) -> Layout | None:
    if shape is None or not convolved or shape[:1] != (1,):
        return None
    if shape[2:] in convolved:
        return Layout(shape[2:], channels_first=True)
    if len(convolved[0]) != 2:
        return None
    # Transformers merge patches without convolutions, halving the grid each time.
    halved = [torch.Size(math.ceil(side / 2**k) for side in convolved[-1]) for k in range(5)]
    for grid in (grid for grid in [*reversed(convolved), *halved] if grid.numel() > 1):
        if shape[1:-1] == grid:
            return Layout(grid, channels_first=False)
        if (
            len(shape) == 3
            and 0 <= shape[1] - grid.numel() <= MOST_PREFIX_TOKENS
            and grid.numel() > MOST_PREFIX_TOKENS
        ):
            return Layout(grid, channels_first=False, prefix=shape[1] - grid.numel())
    return None
