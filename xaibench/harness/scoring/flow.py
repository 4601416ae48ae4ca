"""LRP's relevance inside the model: at any layer, and how much of it each layer passes on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from xaibench.core.probe import Probe
from xaibench.errors import NotApplicable
from xaibench.kernels.affine import Affine
from xaibench.kernels.step import Step
from xaibench.methods.lrp import input_bounds, prepare_lrp

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class RelevanceFlow:
    relevance: dict[str, Tensor]  # at the output of each layer asked for, and at "input"
    conservation: pd.DataFrame  # from output to input, by sample: the relevance that reaches a layer

    def plot(self) -> "Figure":
        from matplotlib.figure import Figure

        figure = Figure(figsize=(max(6, 0.17 * len(self.conservation)), 4.5), layout="constrained")
        axes = figure.subplots()
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.plot(self.conservation.to_numpy(), marker=".")
        axes.set_xticks(
            range(len(self.conservation)), self.conservation.index, rotation=90, fontsize=7, parse_math=False
        )
        axes.set(ylabel="total relevance", title="Relevance that reaches each layer; one line per sample")
        return figure


def relevance_flow(probe: Probe, layers: Sequence[str], parameters: Mapping[str, Any]) -> RelevanceFlow:
    # One sample at a time: inside a model, the batch need not be the first axis.
    samples = [_follow(probe.take([row]), layers, **parameters) for row in range(len(probe))]
    relevance = {
        name: torch.cat([found[name][0] for found, _ in samples], axis)
        for name, (_, axis) in samples[0][0].items()
    }
    return RelevanceFlow(relevance, pd.DataFrame([totals for _, totals in samples]).T)


def _follow(
    one: Probe, layers: Sequence[str], composite: str, rules: Any, low: float | None, high: float | None
) -> tuple[dict[str, tuple[Tensor, int]], dict[str, float]]:
    found: dict[str, tuple[Tensor, int]] = {}  # with the batch's axis
    totals: dict[str, float] = {}

    def watch(step: Step, signals: Mapping[fx.Node, Any]) -> None:
        for name in step.modules.keys() & set(layers) - found.keys():
            sizes = tree_leaves(step.node.meta["val"])[0].shape
            axis = next((axis for axis, size in enumerate(sizes) if not str(size).isdecimal()), 0)
            found[name] = tree_leaves(signals[step.node])[0].to(one.x, copy=True), axis
        if isinstance(step.op, Affine):
            # Everything in flight counts, so that a skip connection does not look like a loss.
            totals.setdefault(
                step.layer, sum(float(part.sum()) for part in tree_leaves(list(signals.values())))
            )

    lrp, (lowest, highest) = prepare_lrp(one, composite, rules), input_bounds(one, low, high)
    found["input"] = lrp(one.x, one.batch.context, one.target, lowest, highest, watch=watch), 0
    for name in set(layers) - found.keys():
        raise NotApplicable(f"no relevance passes through {name!r}: it computes nothing, or only a gate")
    return found, {"logit": float(one.logit()), **totals, "input": float(found["input"][0].sum())}
