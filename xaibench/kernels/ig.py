"""Integrated Gradients: quadrature of the gradient along the straight path from the baseline."""

from collections.abc import Callable
from functools import cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from xaibench.kernels.blocks import slices, take, tile
from xaibench.kernels.capture import Context

FUSED_ABOVE = 2**14  # elements per step, from which fused updates beat a product and a reduction
Quadrature = Literal["gauss_legendre", "midpoint", "trapezoid"]
Gradient = Callable[[Tensor, Context, Tensor], Tensor]
"""`gradient(x, context, target)` of each row's target logit."""


@cache
def nodes_and_weights(quadrature: Quadrature, steps: int) -> Tensor:
    """Points in [0, 1] and their weights, which sum to 1, as [2, steps]."""
    if quadrature == "gauss_legendre":
        roots, weights = np.polynomial.legendre.leggauss(steps)
        return torch.from_numpy(np.stack([(roots + 1) / 2, weights / 2]))
    weights = np.ones(steps)
    if quadrature == "midpoint" or steps == 1:
        points = (np.arange(steps) + 0.5) / steps
    else:
        points = np.linspace(0, 1, steps)
        weights[[0, -1]] = 0.5
    return torch.from_numpy(np.stack([points, weights / weights.sum()]))


def path_gradient(
    gradient: Gradient, start: Tensor, end: Tensor, context: Context, target: Tensor, rule: Tensor, chunk: int
) -> Tensor:
    """The weighted mean gradient between `start` and `end`, evaluating `chunk` points at a time."""
    points, weights = rule.to(end).reshape(2, -1, *[1] * end.ndim)
    total = torch.zeros_like(end)
    # Calls take many samples and few steps, so that they share one context and what follows from it.
    for rows in slices(len(end), chunk):
        own, repeated = take(context, rows), {}
        for steps in slices(len(points), chunk // (rows.stop - rows.start)):
            path = torch.lerp(start[rows], end[rows], points[steps])
            if (count := len(path)) not in repeated:
                repeated[count] = {name: tile(v, count) for name, v in own.items()}, tile(target[rows], count)
            gradients = gradient(path.flatten(0, 1), *repeated[count]).unflatten(0, (count, -1))
            if end.is_cpu and path[0].numel() > FUSED_ABOVE:
                for part, weight in zip(gradients, rule[1, steps].tolist(), strict=True):
                    total[rows].add_(part.to(end.dtype), alpha=weight)
            else:
                total[rows] += (gradients * weights[steps]).sum(0)
    return total
