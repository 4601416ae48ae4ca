"""Logits of images that differ from an original in a small box. Layers run only where that has spread."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, fx
from torch.nn.functional import max_pool2d
from torch.utils._pytree import tree_leaves

from xaibench.kernels import operations as ops
from xaibench.kernels.affine import Convolution, Scale
from xaibench.kernels.capture import aten
from xaibench.kernels.fusion import layer_of, with_layer
from xaibench.kernels.program import Program
from xaibench.kernels.step import Step

LARGEST_AREA = 0.8  # of a layer's positions; a larger box is not worth cutting out
LEAST_SHARE_SPARED, LEAST_PRODUCTS_SPARED = 0.3, 10**8  # in convolutions, per image
BY_POSITION = ops.ELEMENT_WISE | ops.SUMS | ops.SCALINGS


@dataclass(frozen=True)
class Boxes:
    """One per image, all of one size."""

    starts: np.ndarray  # [images, (y, x)]
    size: np.ndarray

    @classmethod
    def covering(cls, starts: np.ndarray, ends: np.ndarray, within: Tensor) -> Self:
        starts, limits = starts.clip(0), np.array(within.shape[2:])
        size = (np.minimum(ends, limits) - starts).max(0).clip(1)
        return cls(np.minimum(starts, limits - size), size)


@dataclass(frozen=True)
class Window:
    """Which input positions an output position reads; by default, its own."""

    width: Any = 1
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    fill: float = 0

    @property
    def reach(self) -> np.ndarray:
        return np.multiply(self.dilation, np.subtract(self.width, 1))

    def outputs(self, changed: Boxes) -> tuple[np.ndarray, np.ndarray]:
        """Where the outputs that read the boxes start and end."""
        starts = changed.starts + self.padding
        return -((self.reach - starts) // self.stride), (starts + changed.size - 1) // self.stride + 1

    def inputs(self, wanted: Boxes) -> Boxes:
        return Boxes(
            wanted.starts * self.stride - self.padding, (wanted.size - 1) * self.stride + self.reach + 1
        )


class Nearby:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.local = {step: found for step in program.steps if (found := _without_padding(step))}

    def around(self, original: Tensor, plain: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        """`x -> logits`. It calls `plain` where too little would be spared."""
        values: dict[fx.Node, Any] = {self.program.trace.x: original}
        for step in self.program.steps:
            spare = [values[step.inputs[0]].clone()] if step.in_place else []
            values[step.node] = step.call(values, *spare)
        return partial(self._logits, values, plain)

    def _logits(
        self, original: Mapping[fx.Node, Any], plain: Callable[[Tensor], Tensor], x: Tensor
    ) -> Tensor:
        trace = self.program.trace
        changed = (x != original[trace.x]).view(torch.uint8).amax(1)
        boxes = self._spread(_bounds(changed, x), original)
        logits = self._run(x, boxes, original) if self._repays(boxes, original) else plain(x)
        return logits.where(changed.amax((1, 2))[:, None] > 0, original[trace.output])

    def _spread(self, changed: Boxes, original: Mapping[fx.Node, Any]) -> dict[fx.Node, Boxes]:
        """Where each value can differ from the original's, for as long as that is a small part of it."""
        boxes = {self.program.trace.x: changed}
        for step, (_, windows) in self.local.items():
            broadcasts = (
                len({original[node].shape[2:] for node in step.inputs}) > 1 and step.kind in BY_POSITION
            )
            if all(node in boxes for node in step.inputs) and not broadcasts:
                pairs, whole = zip(windows, step.inputs, strict=True), original[step.node]
                starts, ends = zip(*(window.outputs(boxes[node]) for window, node in pairs), strict=True)
                reached = Boxes.covering(np.stack(starts).min(0), np.stack(ends).max(0), whole)
                if reached.size.prod() <= LARGEST_AREA * whole[0, 0].numel():
                    boxes[step.node] = reached
        return boxes

    def _repays(self, boxes: Mapping[fx.Node, Boxes], original: Mapping[fx.Node, Any]) -> bool:
        total = spared = 0
        for step in self.program.steps:
            if isinstance(layer := layer_of(step.op), Convolution):
                positions = original[step.node].shape[2:].numel()
                total += layer.weight.numel() * positions
                if step.node in boxes:
                    spared += layer.weight.numel() * (positions - int(boxes[step.node].size.prod()))
        return spared >= max(LEAST_SHARE_SPARED * total, LEAST_PRODUCTS_SPARED)

    def _run(self, x: Tensor, boxes: Mapping[fx.Node, Boxes], original: Mapping[fx.Node, Any]) -> Tensor:
        first = boxes[self.program.trace.x]
        values: dict[fx.Node, Any] = {self.program.trace.x: x}
        patches = {self.program.trace.x: _cut(first, 0, (x, np.zeros_like(first.starts)))}

        def read(node: fx.Node, wanted: Boxes, fill: float = 0) -> Tensor:
            own = boxes[node]
            if (own.size == wanted.size).all() and (own.starts == wanted.starts).all():
                return patches[node]
            below = original[node].expand(len(x), -1, -1, -1), np.zeros_like(own.starts)
            return _cut(wanted, fill, below, (patches[node], own.starts))

        for step in self.program.steps:
            if step.node in boxes:
                bare, windows = self.local[step]
                pairs = zip(step.inputs, windows, strict=True)
                inputs = [read(node, own.inputs(boxes[step.node]), own.fill) for node, own in pairs]
                patches[step.node] = bare.call({}, *inputs)
            else:
                for node in set(step.reads) - set(values):
                    whole = Boxes(np.zeros_like(first.starts), np.array(original[node].shape[2:]))
                    values[node] = read(node, whole)
                values[step.node] = step.call(values)
            for node in step.expired:
                values.pop(node, None)
                patches.pop(node, None)
        return values[self.program.trace.output]


def _without_padding(step: Step) -> tuple[Step, list[Window]] | None:
    """A step that reads only nearby positions, as it runs on boxes, and its window on each input."""
    shapes = [getattr(node.meta.get("val"), "shape", ()) for node in (step.node, *step.reads)]
    if not step.inputs or step.inputs != step.reads or any(len(shape) != 4 for shape in shapes):
        return None
    windows = [Window()] * len(step.inputs)
    if isinstance(layer := layer_of(step.op), Convolution):
        windows[0] = Window(layer.weight.shape[2:], layer.stride, layer.padding, layer.dilation)
        return replace(step, op=with_layer(step.op, layer.unpadded())), windows
    if step.kind == aten.max_pool2d:
        width, stride, padding, dilation = list(step.arguments.values())[1:5]
        pool = partial(max_pool2d, kernel_size=width, stride=stride or width, dilation=dilation)
        window = Window(width, stride or width, padding, dilation, -torch.inf)
        return replace(step, op=pool, args=step.args[:1], kwargs={}), [window]
    constants = [value for value in tree_leaves((step.args, step.kwargs)) if isinstance(value, Tensor)]
    uniform = all(constant.shape[-2:].numel() == 1 for constant in constants)
    by_position = isinstance(step.op, Scale) or step.kind in BY_POSITION
    return (step, windows) if uniform and by_position else None


def _bounds(changed: Tensor, x: Tensor) -> Boxes:
    """The boxes around what is marked in `changed` [images, height, width]."""
    lines = [changed.amax(2), changed.amax(1)]
    starts = np.stack([line.argmax(1) for line in lines], 1)
    ends = np.stack([(line.shape[1] - line.flip(1).argmax(1)) * line.amax(1).long() for line in lines], 1)
    return Boxes.covering(starts, ends, x)


def _cut(wanted: Boxes, fill: float, *layers: tuple[Tensor, np.ndarray]) -> Tensor:
    """The boxes of images laid over each other. A layer is its values, and where they start in each image."""
    like = layers[0][0]
    result = like.new_full((len(like), *wanted.size, like.shape[1]), fill).movedim(-1, 1)
    for values, starts in layers:
        shift = starts - wanted.starts
        low, high = shift.clip(0), np.minimum(shift + values.shape[2:], wanted.size)
        for row, (y, x, y_end, x_end, down, across) in enumerate(
            np.hstack([low, high, low - shift]).tolist()
        ):
            if y < y_end and x < x_end:
                part = values[row, :, down : down + y_end - y, across : across + x_end - x]
                result[row, :, y:y_end, x:x_end] = part
    return result
