"""Layer-wise relevance propagation: which rule each operation of a program gets."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor, fx

from xaibench.errors import NotApplicable
from xaibench.kernels import rules
from xaibench.kernels.affine import Affine, Convolution
from xaibench.kernels.capture import Context, aten
from xaibench.kernels.gradient import gradient_rule
from xaibench.kernels.program import Program, Rule, Step, arguments
from xaibench.kernels.rules import Site

CompositeName = Literal["auto", "epsilon", "epsilon_plus", "epsilon_gamma_box", "montavon"]


def _kinds(names: str) -> set[object]:
    return {getattr(aten, name) for name in names.split()}


# These move or select values, so relevance travels as the gradient does.
ROUTING = {operator.getitem} | _kinds(
    "reshape flatten unflatten squeeze unsqueeze permute transpose expand select slice cat stack pad to "
    "split chunk unbind max_pool1d max_pool2d max_pool3d adaptive_max_pool1d adaptive_max_pool2d amax"
)
AVERAGES = _kinds("mean sum avg_pool1d avg_pool2d avg_pool3d") | _kinds(
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d"
)
SUMS = _kinds("add sub")
SCALINGS = _kinds("mul div neg")
ACTIVATIONS = _kinds("relu relu6 hardtanh leaky_relu elu gelu silu tanh")


@dataclass(frozen=True)
class Composite:
    convolution: Callable[[Site, float], Rule]  # given the share of convolutions that come earlier
    dense: Callable[[Site], Rule] = rules.epsilon
    box_first: bool = False
    max_pool_as_average: bool = False


def _montavon_convolution(site: Site, depth: float) -> Rule:
    in_first_three_blocks = depth < 6.5 / 13  # 7 of VGG-16's 13 convolutions
    return rules.gamma(site) if in_first_three_blocks else rules.epsilon(site, 0.25, of_rms=True)


COMPOSITES = {
    "epsilon": Composite(lambda site, _: rules.epsilon(site)),
    "epsilon_plus": Composite(lambda site, _: rules.z_plus(site)),
    "epsilon_gamma_box": Composite(lambda site, _: rules.gamma(site), box_first=True),
    "montavon": Composite(
        _montavon_convolution, partial(rules.epsilon, size=1e-9), box_first=True, max_pool_as_average=True
    ),
}


def choose_composite(program: Program) -> str:
    """What `auto` stands for; docs/methods.md has the measurements behind it."""
    return "epsilon_plus" if any(map(_is_convolution, program.steps)) else "epsilon"


class Lrp:
    def __init__(self, program: Program, composite: str, dtype: torch.dtype) -> None:
        self.program, self.composite, self.dtype = program, COMPOSITES[composite], dtype
        self.rules: dict[Step, Rule] = {}
        self.boxes: dict[Step, Callable[[Tensor, Tensor], Rule]] = {}  # rules that wait for input bounds
        self._convolutions = [step for step in program.steps if _is_convolution(step)]
        self._raw = {program.trace.x}  # the input, at most rescaled or rearranged
        self._non_negative: set[fx.Node] = set()
        for step in program.steps:
            if step.inputs:
                self._assign(step)

    def __call__(self, x: Tensor, context: Context, target: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Relevance of each element of x, which lies in [low, high], for the target's logit."""
        chosen = dict(self.rules)
        for step, box in self.boxes.items():
            ends = [self.program.forward(end.expand_as(x), context, step.inputs[0]) for end in (low, high)]
            chosen[step] = box(torch.minimum(*ends), torch.maximum(*ends))

        def target_logit(logits: Tensor) -> Tensor:
            index = target[:, None]
            return torch.zeros_like(logits).scatter(1, index, logits.gather(1, index)).to(self.dtype)

        return self.program.backward(x, context, chosen, target_logit).to(x.dtype)

    def _assign(self, step: Step) -> None:
        raw = self._raw.issuperset(step.inputs)
        if isinstance(step.op, Affine):
            self._assign_affine(step, step.op, raw)
            return
        self.rules[step] = self._weightless_rule(step, raw)
        if raw and step.kind not in ACTIVATIONS:
            self._raw.add(step.node)
        keeps_sign = step.is_plain_sum or step.kind in (ROUTING | AVERAGES) - {aten.pad, aten.cat, aten.stack}
        if step.kind == aten.relu or (keeps_sign and self._non_negative.issuperset(step.inputs)):
            self._non_negative.add(step.node)

    def _assign_affine(self, step: Step, layer: Affine, first: bool) -> None:
        readers = {reader.kind for reader in self.program.readers(step.node)}
        signed = step.inputs[0] not in self._non_negative
        site = Site(layer, self.dtype, signed, rectified=readers == {aten.relu})
        if step not in self._convolutions:
            self.rules[step] = self.composite.dense(site)
        elif first and self.composite.box_first:
            self.boxes[step] = partial(rules.z_box, site)
        else:
            depth = self._convolutions.index(step) / len(self._convolutions)
            self.rules[step] = self.composite.convolution(site, depth)

    def _weightless_rule(self, step: Step, raw: bool) -> Rule:
        if step.kind == aten.max_pool2d and self.composite.max_pool_as_average:
            return rules.as_average(arguments(step))
        if step.kind in ROUTING:
            return gradient_rule(step, self.dtype)
        if step.is_plain_sum:
            return rules.skip_connection(self.dtype)
        # A shift that normalises the input is no bias: it absorbs nothing.
        element_wise = ACTIVATIONS | SCALINGS | (SUMS if raw else set())
        if step.kind in element_wise and _is_one_to_one(step):
            return rules.pass_through
        if step.kind in SUMS | AVERAGES:
            return rules.by_value
        name = getattr(step.kind, "__name__", step.kind)
        raise NotApplicable(f"LRP has no rule for the operation '{name}' in {step.layer}")


def _is_one_to_one(step: Step) -> bool:
    """Each output element comes from one input element, which is not a divisor."""
    source = step.inputs[0]
    once = len(step.inputs) == 1 and sum(argument is source for argument in step.args) == 1
    divisor = step.kind == aten.div and step.args[0] is not source
    return once and not divisor and str(source.meta["val"].shape) == str(step.node.meta["val"].shape)


def _is_convolution(step: Step) -> bool:
    """With one output position, a convolution is a dense layer, as in timm's VGG classifier."""
    return isinstance(step.op, Convolution) and math.prod(step.node.meta["val"].shape[2:]) > 1
