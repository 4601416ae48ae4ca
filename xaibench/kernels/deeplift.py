"""DeepLIFT: the gradient's backward pass, with each derivative replaced by a secant.

Every rule satisfies sum(m_in * delta_in) = sum(m_out * delta_out) between the input's and the
baseline's activations, so the scores sum to F(x) - F(baseline).
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.functional import jvp
from torch.utils._pytree import tree_leaves

from xaibench.errors import NotApplicable
from xaibench.kernels import operations as ops
from xaibench.kernels.affine import Affine
from xaibench.kernels.capture import Context, aten
from xaibench.kernels.gradient import Operation, backpropagate, by_autograd, gradient_rule
from xaibench.kernels.program import Backward, Program, Rule
from xaibench.kernels.step import Step

Secant = Callable[[Step, Operation, list[Tensor], list[Tensor]], Backward]
"""`secant(step, operation, inputs, the baseline's inputs)`."""


class DeepLift:
    def __init__(self, program: Program, dtype: torch.dtype) -> None:
        self.program = program
        secants = {step: _secant_for(step) for step in program.steps if step.inputs}
        masks = (step for step in secants if step.kind in (aten.where, aten.masked_fill))
        secants |= {s: _masked for s in masks if program.varies(s.args[0 if s.kind == aten.where else 1])}
        self._secants = {step: secant for step, secant in secants.items() if secant}
        self._linear = {step: gradient_rule(step, dtype) for step, secant in secants.items() if not secant}

    def __call__(self, x: Tensor, context: Context, target: Tensor, baseline: Tensor) -> Tensor:
        references: dict[Step, list[Tensor]] = {}

        def remember(step: Step, operation: Operation, *inputs: Tensor) -> tuple[Any, Any]:
            references[step] = [value.clone() for value in inputs]  # the operation may overwrite them
            output = operation(*inputs)
            if self._secants[step] is _masked:
                references[step].append(output.clone())
            return output, None

        def compare(step: Step, operation: Operation, *inputs: Tensor) -> tuple[Any, Backward]:
            backward = self._secants[step](step, operation, list(inputs), references.pop(step))
            return operation(*inputs), backward

        self.program.forward(
            baseline, context, rules={step: partial(remember, step) for step in self._secants}
        )
        rules: dict[Step, Rule] = self._linear | {step: partial(compare, step) for step in self._secants}
        return (x - baseline) * backpropagate(self.program, rules, x.dtype, None, x, context, target)


def _secant_for(step: Step) -> Secant | None:
    """None for a linear operation, whose secant is its gradient."""
    if step.kind in ops.SCALINGS | ops.CONTRACTIONS:
        factors = sum(any(argument is node for node in step.inputs) for argument in tree_leaves(step.args))
        if factors <= 2:
            return None if factors < 2 else _midpoint if _scale_position(step) is None else _normalised
    elif isinstance(step.op, Affine) or step.kind in ops.MOVES | ops.JOINS | ops.MIXTURES:
        return None
    elif step.kind in ops.ELEMENT_WISE and len(step.inputs) == 1:
        return _rescale
    elif step.kind in ops.SELECTIONS:
        return _both_winners
    elif step.kind == aten.softmax:
        return _softmax
    raise NotApplicable(f"DeepLIFT has no rule for the operation '{step.name}' in {step.layer}")


def _rescale(step: Step, operation: Operation, inputs: list[Tensor], references: list[Tensor]) -> Backward:
    """delta out / delta in; the derivative wherever that explains delta out to within rounding."""
    (x,), (x0,) = inputs, references
    y, derivative = by_autograd(lambda value: operation(value.clone()), x)
    y0, (slope,) = operation(x0.clone()), derivative(torch.ones_like(y))
    rounding = 8 * torch.finfo(y.dtype).eps * (y.abs() + y0.abs())
    exact = ((y - y0) - slope * (x - x0)).abs() <= rounding
    multiplier = torch.where(exact, slope, (y - y0) / (x - x0)).nan_to_num(0, 0, 0)
    return lambda signal: (signal * multiplier,)


def _masked(step: Step, operation: Operation, inputs: list[Tensor], references: list[Tensor]) -> Backward:
    """Linear, as long as the input's mask gives the baseline's output, which is the last reference."""
    if not torch.equal(operation(*references[:-1]), references[-1]):
        raise NotApplicable(f"DeepLIFT has no rule for a mask that changes with the input, in {step.layer}")
    return by_autograd(operation, *inputs)[1]


def _midpoint(step: Step, operation: Operation, inputs: list[Tensor], references: list[Tensor]) -> Backward:
    """For a product of two, the gradient halfway is exact, and gives the factors their Shapley values."""
    return by_autograd(operation, *((x + x0) / 2 for x, x0 in zip(inputs, references, strict=True)))[1]


def _normalised(step: Step, operation: Operation, inputs: list[Tensor], references: list[Tensor]) -> Backward:
    """A value times a normalisation's scale: the smaller scale with the other end's value is exact too.

    The scale is huge at a constant baseline, where the midpoint would give huge scores that cancel.
    """
    scale = _scale_position(step) or 0
    own_is_smaller = inputs[scale].abs() <= references[scale].abs()
    point = {
        scale: inputs[scale].where(own_is_smaller, references[scale]),
        1 - scale: references[1 - scale].where(own_is_smaller, inputs[1 - scale]),
    }
    backward = by_autograd(operation, point[0], point[1])[1]
    return lambda signal: tuple(
        part.sum_to_size(x.shape) for part, x in zip(backward(signal), inputs, strict=True)
    )


def _scale_position(step: Step) -> int | None:
    kinds = [getattr(node.target, "overloadpacket", node.target) for node in step.inputs]
    if step.kind == aten.mul and len(kinds) == 2:
        return next(
            (index for index, kind in enumerate(kinds) if kind in (aten.rsqrt, aten.reciprocal)), None
        )
    return None


def _both_winners(
    step: Step, operation: Operation, inputs: list[Tensor], references: list[Tensor]
) -> Backward:
    """A maximum's change lies between the changes of the input's winner and the baseline's: mix the two."""

    def values(*arguments: Tensor) -> Tensor:
        return tree_leaves(operation(*arguments))[0]

    changes = tuple(x - x0 for x, x0 in zip(inputs, references, strict=True))
    (y, own), (y0, other) = (jvp(values, tuple(end), changes) for end in (inputs, references))
    weight = ((y - y0 - other) / (own - other)).nan_to_num(0.5).clamp(0, 1)
    ends = [by_autograd(values, *end)[1] for end in (inputs, references)]

    def backward(signal: Any) -> tuple[Tensor, ...]:
        signal = signal[0] if isinstance(signal, dict) else signal
        return tuple(
            a + b for a, b in zip(ends[0](signal * weight), ends[1](signal * (1 - weight)), strict=True)
        )

    return backward


def _softmax(step: Step, operation: Operation, inputs: list[Tensor], references: list[Tensor]) -> Backward:
    """The Jacobian diag(p) - p p^T / sum(p), at the logarithmic means p of the two outputs."""
    axis = step.arguments["dim"]
    log_y, log_y0 = (end[0].log_softmax(axis) for end in (inputs, references))
    gap = (log_y - log_y0).abs().nan_to_num(0)
    mean = torch.maximum(log_y, log_y0).exp() * torch.where(gap > 0, -(-gap).expm1() / gap, 1)
    weights = mean / mean.sum(axis, keepdim=True)
    return lambda signal: (mean * (signal - (weights * signal).sum(axis, keepdim=True)),)
