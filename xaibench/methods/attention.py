"""Attention rollout (Abnar and Zuidema 2020)."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import Tensor, fx

from xaibench.core.probe import Probe
from xaibench.core.registry import method
from xaibench.errors import NotApplicable
from xaibench.kernels.capture import aten
from xaibench.kernels.gradient import Operation, backpropagate, by_autograd, gradient_rules
from xaibench.kernels.program import Backward, Program
from xaibench.kernels.step import Step
from xaibench.methods.cam import upsample


@method("attention_rollout", paper="Abnar and Zuidema 2020", classless=True)
def attention_rollout(probe: Probe) -> Tensor:
    """The product over layers of (attention + identity) / 2, from the positions that the classifier reads."""
    program = probe.engine.expanded_program()
    return probe.per_chunk(partial(_rollout, program=program, layers=_attention_layers(program)))


def _attention_layers(program: Program) -> list[Step]:
    depths, layers = {program.trace.x: 0}, []
    for step in (step for step in program.steps if step.inputs):
        depths[step.node] = max(depths[node] for node in step.inputs)
        shape = step.node.meta["val"].shape if step.kind == aten.softmax else []
        if len(shape) > 2 and str(shape[-1]) == str(shape[-2]):
            depths[step.node] += 1
            layers.append(step)
    if not layers:
        raise NotApplicable("the model has no self-attention")
    if depths[layers[-1].node] != len(layers):
        raise NotApplicable("the model's attention layers form no single chain")
    return layers


def _rollout(probe: Probe, program: Program, layers: list[Step]) -> Tensor:
    grids = probe.anatomy.grids
    if grids.last is None:
        raise NotApplicable("the model's tokens cannot be matched to positions of the input")
    layout = grids.layouts[grids.last]
    tokens = layout.tokens(probe.x)
    attentions, read = [], []

    def per_sample(values: Tensor) -> Tensor:
        if values.shape[-1] != tokens or layout.channels_first:
            raise NotApplicable("the model's attention does not span the whole input")
        return values.reshape(len(probe), -1, tokens, tokens).mean(1)

    def record(softmax: Operation, scores: Tensor) -> tuple[Tensor, Backward]:
        weights, backward = by_autograd(softmax, scores)
        attentions.append(per_sample(weights))
        return weights, backward

    def watch(step: Step, signals: Mapping[fx.Node, Any]) -> None:
        if step is layers[-1]:  # the class token, the last token or all, whichever the output depends on
            read.append(per_sample(signals[step.node].abs()).sum(2, keepdim=True).sign().mT)

    rules = gradient_rules(program, probe.x.dtype) | dict.fromkeys(layers, record)
    backpropagate(
        program, rules, probe.x.dtype, None, probe.x, probe.batch.context, probe.target, watch=watch
    )
    probe.count(forward=len(probe), backward=len(probe))
    flow = read[0] / read[0].sum(2, keepdim=True)
    for attention in reversed(attentions):
        flow = (flow @ attention + flow) / 2
    return upsample(probe, layout.as_grid(flow.mT, len(probe)))
