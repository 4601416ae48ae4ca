"""A program's forward pass in bfloat16."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from xaibench.kernels.affine import Affine
from xaibench.kernels.capture import Context
from xaibench.kernels.fusion import layer_of, with_layer
from xaibench.kernels.program import Program
from xaibench.kernels.step import Step


def in_bfloat16(program: Program) -> Callable[[Tensor, Context], Tensor]:
    """The last layer stays float32, since a logit of 8 would otherwise move in steps of 0.06."""
    layers = [at for at, step in enumerate(program.steps) if isinstance(step.op, Affine)]
    head = layers[-1] if layers else 0
    steps = [_halved(step) for step in program.steps[:head]]
    steps += [_widening(step) for step in program.steps[head:]]
    halved = Program(program.trace, steps)
    return lambda x, context: halved.forward(_half(x), tree_map_only(Tensor, _half, context))


def _half(tensor: Tensor) -> Tensor:
    return tensor.bfloat16() if tensor.is_floating_point() else tensor


def _halved(step: Step) -> Step:
    op = step.op
    if isinstance(layer := layer_of(op), Affine):
        op = with_layer(op, layer.using(layer.weight, layer.bias, torch.bfloat16))
    return Step(step.node, op, *tree_map_only(Tensor, _half, (step.args, step.kwargs)))


def _widening(step: Step) -> Step:
    op = step.op
    return Step(
        step.node, (lambda a: op(a.float())) if isinstance(op, Affine) else op, step.args, step.kwargs
    )
