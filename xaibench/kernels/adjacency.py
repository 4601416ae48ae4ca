"""Sums over a graph's edges as one sparse product, which never stores a message per edge."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


class Adjacency:
    """Output row `target[e]` gets `weight[e]` times input row `source[e]`; by default, 1 times row e."""

    def __init__(self, source: Tensor | None, target: Tensor, weight: Tensor | None, rows: int) -> None:
        self.target, self.rows = target.flatten(), rows
        self.source = torch.arange(len(self.target), device=target.device) if source is None else source
        self.weight = None if weight is None else weight.flatten()
        self._transposed: dict[int, Adjacency] = {}

    def __call__(self, values: Tensor) -> Tensor:
        source, starts, weight = self._by_target
        weight = None if weight is None else weight.to(values.dtype)
        return embedding_bag(source, values.contiguous(), starts, mode="sum", per_sample_weights=weight)

    def transposed(self, rows: int) -> "Adjacency":
        if rows not in self._transposed:
            self._transposed[rows] = Adjacency(self.target, self.source, self.weight, rows)
        return self._transposed[rows]

    @cached_property
    def _by_target(self) -> tuple[Tensor, Tensor, Tensor | None]:
        target, order = self.target.sort(stable=True)
        starts = torch.searchsorted(target, torch.arange(self.rows, device=target.device))
        return self.source[order], starts, None if self.weight is None else self.weight[order]


def aggregate(values: Tensor, adjacency: Adjacency) -> Tensor:
    return _Product.apply(values, adjacency) if values.requires_grad else adjacency(values)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(saved: Any, values: Tensor, adjacency: Adjacency) -> Tensor:
        saved.transposed = adjacency.transposed(len(values))
        return adjacency(values.detach())

    @staticmethod
    def backward(saved: Any, signal: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return saved.transposed(signal), None
