"""Composites: which LRP rule each layer with weights gets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Required, TypedDict

from annotated_types import Ge, Gt, Len

from xaibench.kernels import operations as ops
from xaibench.kernels.affine import Scale
from xaibench.kernels.program import Program
from xaibench.kernels.rules import TINY
from xaibench.kernels.step import Step

CompositeName = Literal[
    "auto",
    "epsilon",
    "epsilon_plus",
    "epsilon_gamma_box",
    "montavon",
    "deep_taylor",
    "gamma",
    "strong_gamma",
    "attnlrp",
    "cp_lrp",
]


class RuleSpec(TypedDict, total=False):
    """A rule with its parameters. In a user's list, also the layers that it is for."""

    rule: Required[Literal["zero", "epsilon", "gamma", "z_plus", "alpha_beta", "z_box", "w_square", "flat"]]
    epsilon: Annotated[float, Gt(0)]
    of_rms: bool
    gamma: Annotated[float, Ge(0)]
    alpha: Annotated[float, Ge(1)]
    layer: str
    type: str
    depth: Annotated[list[float], Len(2, 2)]


SELECTORS = ("layer", "type", "depth")


@dataclass(frozen=True)
class Layer:
    step: Step
    dense: bool
    first: bool  # it reads the input
    depth: float  # the share of the layers with weights that come earlier
    convolution_depth: float  # the same among convolutions
    in_vision_model: bool

    def matches(self, spec: RuleSpec) -> bool:
        start, stop = spec.get("depth", (0, 1))
        named = "layer" not in spec or spec["layer"] in self.step.modules
        return (
            named and start <= self.depth < stop and spec.get("type") in (None, *self.step.modules.values())
        )


@dataclass(frozen=True)
class Composite:
    rule_for: Callable[[Layer], RuleSpec]
    max_pool_as_average: bool = False
    through_attention: bool = False  # queries, keys and gated MLPs' gates get half of the relevance
    stabiliser: float = TINY  # added to denominators; Zennit's composites have a larger one

    def overridden(self, specs: Sequence[RuleSpec]) -> "Composite":
        """The first of `specs` that matches a layer takes the place of this composite's rule."""
        return replace(self, rule_for=lambda layer: next(filter(layer.matches, specs), self.rule_for(layer)))


def _epsilon_plus(layer: Layer) -> RuleSpec:
    return {"rule": "epsilon" if layer.dense else "z_plus"}


def _epsilon_gamma_box(layer: Layer) -> RuleSpec:
    return {"rule": "epsilon" if layer.dense else "z_box" if layer.first else "gamma"}


def _montavon(layer: Layer) -> RuleSpec:
    if layer.dense:
        return {"rule": "zero"}
    if layer.convolution_depth < 6.5 / 13:  # VGG-16's first three blocks: 7 of 13 convolutions
        return {"rule": "z_box" if layer.first else "gamma"}
    return {"rule": "epsilon", "epsilon": 0.25, "of_rms": True}


def _deep_taylor(layer: Layer) -> RuleSpec:
    return {"rule": "z_plus" if not layer.first else "w_square" if layer.dense else "z_box"}


def _strong_gamma(layer: Layer) -> RuleSpec:
    return {"rule": "zero"} if layer.dense else {"rule": "gamma", "gamma": 100.0}


def _transformer(layer: Layer) -> RuleSpec:
    if not layer.in_vision_model:
        return {"rule": "zero"}
    return {"rule": "gamma", "gamma": 0.05 if layer.dense else 0.25}


COMPOSITES = {
    "epsilon": Composite(lambda _: {"rule": "epsilon"}),
    "epsilon_plus": Composite(_epsilon_plus, stabiliser=1e-6),
    "epsilon_gamma_box": Composite(_epsilon_gamma_box, stabiliser=1e-6),
    "montavon": Composite(_montavon, max_pool_as_average=True),
    "deep_taylor": Composite(_deep_taylor),
    "gamma": Composite(lambda _: {"rule": "gamma"}),
    "strong_gamma": Composite(_strong_gamma),
    "attnlrp": Composite(_transformer, through_attention=True),
    "cp_lrp": Composite(_transformer),
}


def choose_composite(program: Program) -> str:
    """What `auto` stands for; docs/lrp.md has the measurements behind it."""
    steps = [step for step in program.steps if step.inputs]
    if any(step.kind in ops.CONTRACTIONS and len(step.inputs) == 2 for step in steps):
        return "attnlrp"
    if not any(step.is_convolution for step in steps):
        return "epsilon"
    if any(step.kind in ops.SCALES for step in steps):  # per-sample normalisation, as in ConvNeXt
        return "gamma"
    # z+ loses the relevance of an output with no positive contribution, which is common where outputs
    # have few inputs. A large gamma is z+ for positive outputs and its mirror image for negative ones.
    narrow = any(isinstance(step.op, Scale) or getattr(step.op, "groups", 1) > 1 for step in steps)
    smooth = any(step.kind in ops.ELEMENT_WISE and not step.is_rectifier for step in steps)
    return "strong_gamma" if narrow or smooth else "epsilon_plus"
