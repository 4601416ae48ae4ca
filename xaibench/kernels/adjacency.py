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
        self._derived: dict[tuple[str, int], Adjacency] = {}

    def __call__(self, values: Tensor, weight: Tensor | None = None) -> Tensor:
        order, source, starts, own = self._by_target
        weight = own if weight is None else weight.index_select(0, order)
        weight = None if weight is None else weight.to(values.dtype)
        return embedding_bag(source, values.contiguous(), starts, mode="sum", per_sample_weights=weight)

    def transposed(self, rows: int) -> "Adjacency":
        if ("transposed", rows) not in self._derived:
            self._derived["transposed", rows] = Adjacency(self.target, self.source, self.weight, rows)
        return self._derived["transposed", rows]

    def per_head(self, heads: int) -> "Adjacency":
        """For values with a row per node and head, and weights per edge and head."""
        if ("heads", heads) not in self._derived:
            each = torch.arange(heads, device=self.target.device)
            source, target = ((ends[:, None] * heads + each).flatten() for ends in (self.source, self.target))
            self._derived["heads", heads] = Adjacency(source, target, None, self.rows * heads)
        return self._derived["heads", heads]

    def weight_gradient(self, signal: Tensor, values: Tensor) -> Tensor:
        """For each edge, the dot product of the signal at its target with the values at its source."""
        if not len(self.source):
            return values.new_zeros(0)
        return torch.ops.aten._embedding_bag_per_sample_weights_backward(
            signal.contiguous(), values.contiguous(), self.source, self._by_target[2], self.target, 0
        )

    @cached_property
    def _by_target(self) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        target, order = self.target.sort(stable=True)
        starts = torch.searchsorted(target, torch.arange(self.rows, device=target.device))
        weight = None if self.weight is None else self.weight.index_select(0, order)
        return order, self.source.index_select(0, order), starts, weight


def aggregate(values: Tensor, adjacency: Adjacency) -> Tensor:
    return _Product.apply(values, None, adjacency) if values.requires_grad else adjacency(values)


def attend(values: Tensor, weights: Tensor, adjacency: Adjacency) -> Tensor:
    """For values [nodes, heads, channels], and weights [edges, heads, 1] that depend on the input too."""
    heads = values.shape[1]
    rows = _Product.apply(values.flatten(0, 1), weights.flatten(), adjacency.per_head(heads))
    return rows.unflatten(0, (-1, heads))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(saved: Any, values: Tensor, weights: Tensor | None, adjacency: Adjacency) -> Tensor:
        saved.adjacency, saved.rows = adjacency, len(values)
        # Detached, or embedding_bag would prepare for a backward pass of its own.
        saved.values, saved.weights = (None, None) if weights is None else (values.detach(), weights.detach())
        return adjacency(values.detach(), saved.weights)

    @staticmethod
    def backward(saved: Any, signal: Tensor) -> tuple[Tensor, Tensor | None, None]:
        by_weight = None if saved.weights is None else saved.adjacency.weight_gradient(signal, saved.values)
        return saved.adjacency.transposed(saved.rows)(signal, saved.weights), by_weight, None
