"""The rules under which a program's backward pass is the gradient, in a precision of its own.

Autograd ties the backward pass to the forward pass's precision. Here the forward pass stays
exact, so no ReLU flips, while the backward pass, which is linear, can run in bfloat16.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from xaibench.errors import NotApplicable
from xaibench.kernels.affine import Affine
from xaibench.kernels.capture import Context, aten
from xaibench.kernels.fusion import Rectified
from xaibench.kernels.program import Backward, Program, Rule, Watcher
from xaibench.kernels.step import Step

Operation = Callable[..., Any]


def backpropagate(
    program: Program,
    rules: dict[Step, Rule],
    dtype: torch.dtype,
    start: fx.Node | None,
    x: Tensor,
    context: Context,
    target: Tensor,
    scale: float = 1,
    watch: Watcher | None = None,
) -> Tensor:
    """Carry `scale` from the target's logit back to `x`, which is the input or the value of `start`."""

    def one_hot(logits: Tensor) -> Tensor:
        return torch.zeros_like(logits, dtype=dtype).scatter_(1, target[:, None], scale)

    return program.backward(x, context, rules, one_hot, start, watch)


def gradient_rules(program: Program, dtype: torch.dtype) -> dict[Step, Rule]:
    return {step: gradient_rule(step, dtype) for step in program.steps if step.inputs}


def rectifier_rules(program: Program, dtype: torch.dtype, only_active: bool) -> dict[Step, Rule]:
    """The gradient, except that a ReLU passes only positive signals: where it is active, or everywhere."""

    def rectify(derivative: Rule, relu: Operation, z: Tensor) -> tuple[Tensor, Backward]:
        a, backward = derivative(relu, z)
        return a, lambda signal: backward(signal.relu()) if only_active else (signal.relu(),)

    rules = gradient_rules(program, dtype)
    rectifiers: dict[Step, Rule] = {
        step: partial(rectify, rule) for step, rule in rules.items() if step.is_rectifier
    }
    if not rectifiers:
        raise NotApplicable("the model has no ReLU")
    return rules | rectifiers


def gradient_rule(step: Step, dtype: torch.dtype) -> Rule:
    if isinstance(step.op, Affine):
        return _affine(step.op.using(step.op.weight, None, dtype))
    if isinstance(step.op, Rectified):
        return _rectified(step.op.layer.using(step.op.layer.weight, None, dtype), _relu(dtype))
    if step.kind == aten.relu:
        return _relu(dtype)
    if step.kind == aten.max_pool2d:
        return _max_pool(*list(step.arguments.values())[1:])
    if step.is_plain_sum:
        return lambda add, a, b: (add(a, b), lambda gradient: (gradient, gradient))
    if step.op is operator.getitem:
        return lambda pick, parts: (pick(parts), lambda gradient: ({step.args[1]: gradient},))
    return by_autograd


def by_autograd(operation: Operation, *inputs: Tensor) -> tuple[Any, Backward]:
    leaves = [value.detach().requires_grad_() for value in inputs]
    with torch.enable_grad():
        result = operation(*leaves)
    outputs = [result] if isinstance(result, Tensor) else list(result)

    def backward(signal: Tensor | dict[int, Tensor]) -> tuple[Tensor | None, ...]:
        signals = signal if isinstance(signal, dict) else {0: signal}
        live = {outputs[index]: part for index, part in signals.items() if outputs[index].requires_grad}
        if not live:
            return (None,) * len(leaves)
        dtype = next(iter(live.values())).dtype
        seeds = [part.to(output.dtype) for output, part in live.items()]
        gradients = torch.autograd.grad(list(live), leaves, seeds, allow_unused=True)
        return tuple(None if gradient is None else gradient.to(dtype) for gradient in gradients)

    detached = [output.detach() for output in outputs]
    return (detached[0] if isinstance(result, Tensor) else detached), backward


def _affine(layer: Affine) -> Rule:
    def rule(operation: Operation, a: Tensor) -> tuple[Tensor, Backward]:
        shape = a.shape
        return operation(a), lambda gradient: (layer.transpose(gradient, shape),)

    return rule


def _rectified(layer: Affine, relu: Rule) -> Rule:
    def rule(operation: Operation, a: Tensor, *skip: Tensor) -> tuple[Tensor, Backward]:
        (result, through_relu), shape, skips = relu(lambda z: operation(z, *skip), a), a.shape, len(skip)

        def backward(gradient: Tensor) -> tuple[Tensor, ...]:
            (passed,) = through_relu(gradient)
            return layer.transpose(passed, shape), *[passed] * skips

        return result, backward

    return rule


def _relu(dtype: torch.dtype) -> Rule:
    def rule(relu: Operation, z: Tensor) -> tuple[Tensor, Backward]:
        a = relu(z)
        active = a.to(dtype)  # on a CPU, boolean masks are several times slower to make and to apply
        return a, lambda gradient: (aten.threshold_backward(gradient, active, 0),)

    return rule


def _max_pool(*window: Any) -> Rule:
    def rule(_: Operation, a: Tensor) -> tuple[Tensor, Backward]:
        pooled, winners = aten.max_pool2d_with_indices(a, *window)
        shape, strides = a.shape, a.stride()

        def backward(gradient: Tensor) -> tuple[Tensor]:
            layout = gradient.new_empty_strided(shape, strides)
            return (aten.max_pool2d_with_indices_backward(gradient, layout, *window, winners),)

        return pooled, backward

    return rule
