"""Integrates a captured program's gradient along straight paths."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from xaibench.kernels.affine import Affine
from xaibench.kernels.blocks import slices, take
from xaibench.kernels.capture import Context
from xaibench.kernels.gradient import backpropagate, gradient_rules
from xaibench.kernels.ig import path_gradient
from xaibench.kernels.program import Program
from xaibench.kernels.replay import Replay

Integrator = Callable[..., Tensor]
"""`integrate(baseline, x, context, target, quadrature rule, chunk)`: the mean gradient along the path."""


def unless_overflow(fast: Integrator, exact: Integrator) -> Integrator:
    def integrate(*arguments: Any, **named: Any) -> Tensor:
        result = fast(*arguments, **named)
        return result if result.isfinite().all() else exact(*arguments, **named)

    return integrate


def tuned_integrator(program: Program, dtype: torch.dtype, scale: float) -> Integrator:
    readers = [step for step in program.steps if program.trace.x in step.reads and not step.counts_rows]
    layer = readers[0].op if len(readers) == 1 and isinstance(readers[0].op, Affine) else None
    start = readers[0].node if layer else None
    gradient = Replay(
        partial(backpropagate, program, gradient_rules(program, dtype), dtype, start, scale=scale)
    )

    def integrate(
        baseline: Tensor, x: Tensor, context: Context, target: Tensor, rule: Tensor, chunk: int
    ) -> Tensor:
        if layer is None:
            return path_gradient(gradient, baseline, x, context, target, rule, chunk) / scale
        # An affine first layer maps the path to a straight path: it runs once, not once per step.
        parts = []
        for rows in slices(len(x), max(1, chunk // rule.shape[1])):
            ends = layer(baseline[rows]), layer(x[rows])
            mean = path_gradient(gradient, *ends, take(context, rows), target[rows], rule, chunk)
            parts.append(layer.transpose(mean, x.shape))
        return torch.cat(parts) / scale

    return integrate
