"""Layer-wise relevance propagation: a rule for each operation that relevance reaches."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from xaibench.errors import NotApplicable
from xaibench.kernels import gating, rules
from xaibench.kernels import operations as ops
from xaibench.kernels.affine import Affine, Scale
from xaibench.kernels.capture import Context, aten
from xaibench.kernels.composites import SELECTORS, Composite, Layer
from xaibench.kernels.gradient import gradient_rule
from xaibench.kernels.program import Program, Rule, Watcher
from xaibench.kernels.rules import Site
from xaibench.kernels.step import Step

Bounded = Callable[[Tensor, Tensor], Rule]
_ROUTING = ops.MOVES | ops.JOINS | ops.SELECTIONS


def weighted_layers(program: Program) -> list[Layer]:
    steps = [step for step in program.steps if isinstance(step.op, Affine) and step.inputs]
    convolutions = sum(step.is_convolution for step in steps)
    raw = _raw_nodes(program)
    vision = any(step.is_convolution and step.node.meta["val"].ndim > 3 for step in steps)
    layers, earlier = [], 0
    for index, step in enumerate(steps):
        # A BatchNorm that could not be folded is a convolution with one weight per channel.
        dense = not (step.is_convolution or (isinstance(step.op, Scale) and step.op.weight.ndim > 1))
        depths = index / len(steps), earlier / max(convolutions, 1)
        layers.append(Layer(step, dense, step.inputs[0] in raw, *depths, vision))
        earlier += step.is_convolution
    return layers


class Lrp:
    def __init__(
        self,
        program: Program,
        composite: Composite,
        custom: Mapping[str, Callable[..., Any]],
        dtype: torch.dtype,
        excitation: bool = False,
    ) -> None:
        """With `excitation`, biases take no part and relevance starts from 1, not from the logit."""
        self.program, self.composite, self.dtype, self.excitation = program, composite, dtype, excitation
        self._custom = custom
        self._layers = {layer.step: layer for layer in weighted_layers(program)}
        self._roles, self._raw = gating.roles(program), _raw_nodes(program)
        self._fusions = gating.fusions(program)
        self._non_negative = _non_negative_nodes(program)
        self._rules: dict[Step, Rule] = {}
        self._bounded: dict[Step, Bounded] = {}  # rules that wait for the input's bounds
        self._reaches_zeros = False  # a rule further up gives relevance to inputs that are 0
        reached = {program.trace.output}
        for step in reversed(program.steps):
            if step.inputs and step.node in reached:
                reached.update(self._assign(step))
        self._classifiers = [step for step in _last_layers(program) if step in self._rules]

    def __call__(
        self,
        x: Tensor,
        context: Context,
        target: Tensor,
        low: Tensor,
        high: Tensor,
        contrast: bool = False,
        watch: Watcher | None = None,
    ) -> Tensor:
        """Relevance of each element of x, which lies in [low, high].

        With `contrast`, less the relevance under a classifier with negated weights.
        """
        chosen = dict(self._rules)
        for step, bounded in self._bounded.items():
            ends = [self.program.forward(end.expand_as(x), context, step.inputs[0]) for end in (low, high)]
            chosen[step] = bounded(torch.minimum(*ends), torch.maximum(*ends))
        for step in self._classifiers if contrast or self.program.is_mirrored else []:
            # A one-logit model's class 0 is its classifier negated.
            own = (target if self.program.is_mirrored else target.new_ones(1)).to(self.dtype)
            weights = (2 * own - 1, 1 - 2 * own) if contrast else (own, 1 - own)
            chosen[step] = rules.with_negation(chosen[step], self._weighted_rule(step, sign=-1), *weights)

        def start(logits: Tensor) -> Tensor:
            value = torch.ones_like(logits) if self.excitation else logits
            is_target = torch.arange(logits.shape[1], device=x.device) == target[:, None]
            return value.where(is_target, 0).to(self.dtype)

        return self.program.backward(x, context, chosen, start, watch=watch).to(x.dtype)

    def _assign(self, step: Step) -> list[fx.Node]:
        """Give the step its rule. Returns the inputs that receive relevance."""
        if step in self._layers:
            name = self.composite.rule_for(self._layers[step])["rule"]
            if name != "z_box":
                self._rules[step] = self._weighted_rule(step)
            elif self._layers[step].first:
                self._bounded[step] = partial(rules.z_box, self._site(step))
            else:
                raise NotApplicable(f"z_box needs bounded inputs, and {step.layer} does not read the model's")
            self._reaches_zeros |= name in ("flat", "w_square")
            return step.inputs
        if step.name in self._custom:
            self._rules[step], self._reaches_zeros = rules.custom(self._custom[step.name]), True
            return step.inputs
        if step.kind in ops.SCALINGS | ops.CONTRACTIONS:
            shares = gating.shares(step, self._roles, self.composite.through_attention)
            shares = [0.5, 0.5] if step.node in self._fusions else shares
            self._rules[step] = self._product_rule(step, shares)
            return [node for node, share in zip(step.inputs, shares, strict=True) if share]
        self._rules[step] = self._weightless_rule(step)
        return step.inputs

    def _site(self, step: Step, sign: int = 1) -> Site:
        layer = step.op
        assert isinstance(layer, Affine)
        if sign < 0:
            layer = layer.using(
                -layer.weight, None if layer.bias is None else -layer.bias, layer.weight.dtype
            )
        readers = self.program.readers(step.node)
        rectified = bool(readers) and all(reader.is_rectifier for reader in readers)
        return Site(
            replace(layer, bias=None) if self.excitation else layer,
            self.dtype,
            signed=step.inputs[0] not in self._non_negative,
            rectified=rectified and sign > 0 and not self._reaches_zeros,
            stabiliser=self.composite.stabiliser,
        )

    def _weighted_rule(self, step: Step, sign: int = 1) -> Rule:
        spec = self.composite.rule_for(self._layers[step])
        parameters = {name: value for name, value in spec.items() if name not in ("rule", *SELECTORS)}
        return getattr(rules, spec["rule"])(self._site(step, sign), **parameters)

    def _product_rule(self, step: Step, shares: list[float]) -> Rule:
        if step.kind in ops.SCALINGS:
            return partial(rules.factors, shares=shares)
        return (
            rules.by_positive_value((1, 1), shares)
            if self.excitation
            else partial(rules.by_value, shares=shares)
        )

    def _weightless_rule(self, step: Step) -> Rule:
        if step.name.startswith("max_pool") and self.composite.max_pool_as_average:
            return rules.as_average(step.name.replace("max", "avg"), step.arguments)
        if step.kind == aten.scatter_reduce and step.arguments["reduce"] not in ("amax", "amin"):
            return rules.by_positive_value((1, 1)) if self.excitation else rules.by_value
        if step.kind in _ROUTING:
            return gradient_rule(step, self.dtype)  # relevance travels with the value, as the gradient does
        # A constant that normalises the input is no bias, and absorbs nothing.
        is_shift = step.kind in ops.SUMS and len(step.inputs) == 1
        if step.kind in ops.ELEMENT_WISE or (is_shift and (self.excitation or step.node in self._raw)):
            if len(step.inputs) == 1:
                return rules.factors
        elif self.excitation and step.kind in ops.MIXTURES:
            return rules.by_positive_value({aten.sub: (1, -1), aten.rsub: (-1, 1)}.get(step.kind, (1, 1)))
        elif step.is_plain_sum:
            return rules.skip_connection(self.dtype, self.composite.stabiliser)
        elif step.kind in ops.MIXTURES | {aten.softmax}:
            return rules.by_value
        raise NotApplicable(
            f"LRP has no rule for the operation '{step.name}' in {step.layer}; add one with xaibench.rule"
        )


def _last_layers(program: Program) -> list[Step]:
    """The layers with weights that no other one follows."""
    reached, last = {program.trace.output}, []
    for step in reversed(program.steps):
        if step.node in reached and isinstance(step.op, Affine):
            last.append(step)
        elif step.node in reached:
            reached.update(step.inputs)
    return last


def _raw_nodes(program: Program) -> set[fx.Node]:
    """The input, at most rearranged, resized or normalised."""
    raw, resizing = {program.trace.x}, ops.AVERAGES | ops.CUBIC_RESAMPLINGS
    for step in program.steps:
        harmless = step.kind in _ROUTING | resizing or _normalises(step)
        if harmless and step.inputs and raw.issuperset(step.inputs):
            raw.add(step.node)
    return raw


def _normalises(step: Step) -> bool:
    """It scales or shifts by one constant per channel; a position embedding has more."""
    constants = [argument for argument in step.args if isinstance(argument, Tensor)]
    per_channel = all(constant.squeeze().ndim <= 1 for constant in constants)
    return step.kind in ops.SCALINGS | ops.SUMS and len(step.reads) == 1 and per_channel


def _non_negative_nodes(program: Program) -> set[fx.Node]:
    found: set[fx.Node] = set()
    for step in program.steps:
        joins = step.kind == aten.cat and set(step.args[0]) == set(step.inputs)
        pools = step.kind in ops.AVERAGES or "max_pool" in step.name
        keeps_sign = joins or pools or step.is_plain_sum or step.kind in ops.MOVES
        if step.is_rectifier or (keeps_sign and step.inputs and found.issuperset(step.inputs)):
            found.add(step.node)
    return found
