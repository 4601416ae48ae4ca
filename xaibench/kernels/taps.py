"""Values inside a program, with the gradient there."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from xaibench.kernels.capture import Context
from xaibench.kernels.gradient import Operation, backpropagate, gradient_rule
from xaibench.kernels.program import Backward, Program, Rule
from xaibench.kernels.step import Step

Tapped = list[tuple[Tensor, Tensor]]
"""For each layer, its output and the gradient of the target's logit there."""


class Taps:
    """The backward pass ends at the earliest of the nodes."""

    def __init__(self, program: Program, nodes: Sequence[fx.Node], dtype: torch.dtype) -> None:
        steps = {step.node: step for step in program.steps}
        self.program, self.steps = program, [steps[node] for node in nodes]
        first = min(map(program.steps.index, self.steps))
        self.rules = {step: gradient_rule(step, dtype) for step in program.steps[first + 1 :] if step.inputs}

    def __call__(self, x: Tensor, context: Context, target: Tensor) -> Tapped:
        values: dict[Step, Tensor] = {}
        gradients: dict[Step, Tensor] = {}

        def tap(step: Step, operation: Operation, *inputs: Tensor) -> tuple[Tensor, Backward]:
            value, backward = self.rules.get(step, _dead_end)(operation, *inputs)
            values[step] = value.clone()  # a later step may overwrite it
            return value, lambda gradient: backward(gradients.setdefault(step, gradient))

        taps: dict[Step, Rule] = {step: partial(tap, step) for step in self.steps}
        backpropagate(self.program, self.rules | taps, x.dtype, None, x, context, target)
        return [(values[step], gradients[step]) for step in self.steps]


def _dead_end(operation: Operation, *inputs: Tensor) -> tuple[Any, Backward]:
    return operation(*inputs), lambda _: (None,) * len(inputs)
