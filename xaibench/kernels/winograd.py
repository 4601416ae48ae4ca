"""3x3 convolutions on a CPU with a quarter of the multiplications: Winograd's F(4x4, 3x3), in float32.

A sparse product takes each 6x6 window to 36 points, a matrix per point mixes the channels, and another sparse
product gives the window's 4x4 outputs.
"""

from collections.abc import Callable
from dataclasses import fields
from functools import cached_property, lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, fx
from torch.nn.functional import embedding_bag

from xaibench.kernels import operations as ops
from xaibench.kernels.affine import Convolution, channels_last, onednn
from xaibench.kernels.blocks import slices
from xaibench.kernels.fusion import layer_of, with_layer
from xaibench.kernels.program import Program
from xaibench.kernels.step import Step

TILE, WINDOW = 4, 6
POINTS = [0, 5 / 8, -5 / 8, 3 / 2, -3 / 2]  # and infinity; rounding is then only twice a direct sum's
FEWEST_CHANNELS = 64  # below it, the sparse products cost more than they save
FEWEST_TILES = 32  # per call, to repay reading four times the weights
BLOCK_BYTES = 4 * 2**20  # of points at a time, so that they stay in cache
_GROUP_PER_POINT = [0, 0], [1, 1], [1, 1], WINDOW**2  # padding, stride, dilation and groups


def _powers(count: int) -> np.ndarray:
    """Takes a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(POINTS, count, increasing=True), np.eye(count)[-1]])


_FROM_INPUTS = torch.from_numpy(np.linalg.inv(_powers(WINDOW)).T.round(12))
_FROM_WEIGHTS, _FROM_OUTPUTS = torch.from_numpy(_powers(3)), torch.from_numpy(_powers(TILE))


_TILED: WeakKeyDictionary[Convolution, "Tiled"] = WeakKeyDictionary()


def tiled(program: Program, keep_ties: bool) -> Program:
    """The same function with tiled convolutions; the program itself, if none gains.

    A gradient needs `keep_ties`, since rounding would decide which of a flat region's values wins a pooling,
    and whether a ReLU at exactly 0 is active.
    """
    before_selection: set[fx.Node] = set()
    for step in reversed(program.steps):
        if step.kind in ops.SELECTIONS or step.node in before_selection:
            before_selection.update(step.reads)
    faster = {}
    for step in program.steps:
        if _gains(layer := layer_of(step.op)):
            has_ties = step.node in before_selection or layer.bias is None or not layer.bias.all()
            if not (keep_ties and has_ties):
                faster[step] = with_layer(step.op, _TILED.setdefault(layer, Tiled(*_settings(layer))))
    steps = [Step(s.node, faster.get(s, s.op), s.args, s.kwargs, s.merged) for s in program.steps]
    return Program(program.trace, steps) if faster else program


def _gains(layer: Any) -> bool:
    return (
        type(layer) is Convolution
        and layer.on_onednn
        and layer.weight.dtype == torch.float32
        and layer.weight.shape[2:] == (3, 3)
        and min(layer.weight.shape[:2]) >= FEWEST_CHANNELS
        and {*layer.stride, *layer.dilation, layer.groups} == {1}
    )


class Tiled(Convolution):
    """Its rounding spreads over a tile, so outputs that were exactly equal, or 0, no longer are."""

    def using(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Any:
        """Rules divide by the outputs of modified layers, which need their exact zeros."""
        return Convolution(*_settings(self)).using(weight, bias, dtype)

    def __call__(self, a: Tensor) -> Tensor:
        if not self._repays(a):
            return super().__call__(a)
        rows = max(1, max(BLOCK_BYTES, self.weight.nbytes * 4) // self._point_bytes(a))
        parts = [self._convolve(a[part]) for part in slices(len(a), rows)]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def rectified(self, a: Tensor, skip: Tensor | None) -> Tensor:
        return self._rectified_afterwards(a, skip) if self._repays(a) else super().rectified(a, skip)

    def _output_size(self, a: Tensor) -> list[int]:
        return [size + 2 * pad - 2 for size, pad in zip(a.shape[2:], self.padding, strict=True)]

    def _tiles(self, a: Tensor) -> int:
        height, width = self._output_size(a)
        return -(-height // TILE) * -(-width // TILE)

    def _repays(self, a: Tensor) -> bool:
        return (
            a.ndim == 4 and min(self._output_size(a)) >= TILE - 1 and len(a) * self._tiles(a) >= FEWEST_TILES
        )

    def _point_bytes(self, a: Tensor) -> int:
        return self._tiles(a) * WINDOW**2 * max(self.weight.shape[:2]) * a.element_size()

    def _convolve(self, a: Tensor) -> Tensor:
        outputs, inputs = self.weight.shape[:2]
        to_points, to_outputs = _transforms(len(a), *a.shape[2:], *self.padding)
        points = to_points(channels_last(a).movedim(1, -1).reshape(-1, inputs))
        points = points.view(1, 1, -1, WINDOW**2 * inputs).movedim(-1, 1)
        mixers = self._pack(_packed_mixers, _GROUP_PER_POINT, points.shape)
        mixed = onednn._convolution_pointwise(
            points, mixers, self._point_bias, *_GROUP_PER_POINT, "none", [], ""
        )
        z = to_outputs(mixed.movedim(1, -1).reshape(-1, outputs))
        return z.view(len(a), *self._output_size(a), outputs).movedim(-1, 1)

    @cached_property
    def _point_bias(self) -> Tensor | None:
        ones = torch.linalg.pinv(_FROM_OUTPUTS.T).sum(1)  # the points that give 1 in every output
        return None if self.bias is None else torch.outer(torch.kron(ones, ones).float(), self.bias).flatten()


def _packed_mixers(weight: Tensor, *layout: Any) -> Tensor:
    """The 36 matrices, as one grouped convolution's weight."""
    matrices = torch.kron(_FROM_WEIGHTS, _FROM_WEIGHTS).float() @ weight.permute(2, 3, 0, 1).reshape(9, -1)
    return onednn._reorder_convolution_weight(matrices.view(-1, weight.shape[1], 1, 1), *layout)


def _settings(layer: Convolution) -> list[Any]:
    return [getattr(layer, field.name) for field in fields(layer) if field.init]


@lru_cache(maxsize=64)
def _transforms(count: int, height: int, width: int, *padding: int) -> list[Callable[[Tensor], Tensor]]:
    """From a row per input position to one per tile and point, and from those to one per output."""
    down, across = map(_along_axis, (height, width), padding)
    products: list[Callable[[Tensor], Tensor]] = []
    for (y_tile, y_point, y, y_weight, rows), (x_tile, x_point, x, x_weight, columns) in zip(
        down, across, strict=True
    ):
        tiles = int(y_tile.max() + 1), int(x_tile.max() + 1)
        point = ((y_tile[:, None] * tiles[1] + x_tile) * WINDOW + y_point[:, None]) * WINDOW + x_point
        ends = [(point, tiles[0] * tiles[1] * WINDOW**2), (y[:, None] * columns + x, rows * columns)]
        (target, targets), (source, sources) = ends[::-1] if products else ends
        target, order = target.flatten().sort(stable=True)
        each = torch.arange(count)[:, None]
        starts = torch.searchsorted(target, torch.arange(targets)) + each * len(order)
        products.append(
            partial(
                embedding_bag,
                (source.flatten()[order] + each * sources).flatten().int(),
                offsets=starts.flatten().int(),
                mode="sum",
                per_sample_weights=torch.outer(y_weight, x_weight).flatten()[order].float().repeat(count),
            )
        )
    return products


def _along_axis(size: int, padding: int) -> list[Any]:
    """For inputs and outputs: each term's tile, point, position and weight, and the count of positions."""
    outputs, terms = size + 2 * padding - 2, []
    for matrix, shift, length in ((_FROM_INPUTS, padding, size), (_FROM_OUTPUTS, 0, outputs)):
        tile, point, offset = matrix.expand(-(-outputs // TILE), -1, -1).nonzero().T
        position = tile * TILE + offset - shift
        inside = (position >= 0) & (position < length)
        terms.append((*(part[inside] for part in (tile, point, position, matrix[point, offset])), length))
    return terms
