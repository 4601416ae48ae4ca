"""Rewrites a program's steps to pass over memory less often. Logits and gradients stay as they are."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, fx

from xaibench.kernels.affine import Convolution
from xaibench.kernels.capture import aten
from xaibench.kernels.step import Step


@dataclass(eq=False)
class Rectified:
    """relu(layer(a) + skip), in one pass."""

    layer: Convolution

    def __call__(self, a: Tensor, skip: Tensor | None = None) -> Tensor:
        return self.layer.rectified(a, skip)


def layer_of(op: Any) -> Any:
    return op.layer if isinstance(op, Rectified) else op


def with_layer(op: Any, layer: Any) -> Any:
    return Rectified(layer) if isinstance(op, Rectified) else layer


def fuse(steps: list[Step], x: fx.Node, output: fx.Node) -> list[Step]:
    """Copies of the steps, which share their weights."""
    kept = {step.node: Step(step.node, step.op, step.args, step.kwargs, step.merged) for step in steps}
    made, readers = {step.node: step for step in steps}, dict[fx.Node, list[Step]]()
    for step in steps:
        for node in step.reads:
            readers.setdefault(node, []).append(step)

    def source(node: fx.Node, fits: Callable[[Step], bool]) -> Step | None:
        """The step that makes `node`, if one other step alone reads it."""
        alone = node in made and node in kept and len(readers[node]) == 1 and node is not output
        return made[node] if alone and made[node].inputs and fits(made[node]) else None

    def convolution(node: fx.Node) -> Step | None:
        # IG runs the first layer apart.
        return source(node, lambda step: isinstance(step.op, Convolution) and x not in step.reads)

    def absorb(relu: Step, layer: Step, *skip: fx.Node) -> None:
        assert isinstance(layer.op, Convolution)
        del kept[layer.node]
        kept[relu.node] = Step(relu.node, Rectified(layer.op), (*layer.args, *skip), {})

    for step in (step for step in steps if step.kind == aten.relu and step.inputs):
        (z,), pool = step.inputs, readers.get(step.node, [step])[0]
        if pool.kind == aten.max_pool2d and source(step.node, bool):  # they commute, and pooling shrinks
            kept[step.node] = Step(step.node, pool.op, (z, *pool.args[1:]), pool.kwargs)
            kept[pool.node] = Step(pool.node, step.op, (step.node,), {})
        elif layer := convolution(z):
            absorb(step, layer)
        elif total := source(z, lambda step: step.is_plain_sum):
            for branch, skip in (total.inputs, total.inputs[::-1]):
                if (layer := convolution(branch)) and skip not in layer.reads:
                    del kept[z]
                    absorb(step, layer, skip)
                    break
    return list(kept.values())
