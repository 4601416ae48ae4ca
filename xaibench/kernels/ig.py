"""Integrated Gradients: quadrature of the gradient along the straight path from the baseline."""

from collections.abc import Callable
from functools import cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from xaibench.kernels.blocks import blocks, repeat
from xaibench.kernels.capture import Context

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
    points, weights = rule.to(end).reshape(2, 1, -1, *[1] * (end.ndim - 1))
    total = torch.zeros_like(end)
    for rows, steps in blocks(len(end), rule.shape[1], chunk):
        path = torch.lerp(start[rows, None], end[rows, None], points[:, steps])
        count = path.shape[1]
        repeated = {name: repeat(value[rows], count) for name, value in context.items()}
        gradients = gradient(path.flatten(0, 1), repeated, repeat(target[rows], count))
        gradients = gradients.to(end.dtype).unflatten(0, (-1, count))
        if (
            count > len(path) and end.is_cpu
        ):  # on large inputs, a few fused updates beat a product and a reduction
            for step, weight in enumerate(rule[1, steps].tolist()):
                total[rows].add_(gradients[:, step], alpha=weight)
        else:
            total[rows] += (gradients * weights[:, steps]).sum(1)
    return total
