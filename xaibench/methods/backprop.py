"""Methods that replace derivatives in the gradient's backward pass."""

from functools import partial

import torch
from torch import Tensor

from xaibench.core.probe import Probe
from xaibench.core.promise import COMPLETE
from xaibench.core.registry import method
from xaibench.kernels.blocks import blocks
from xaibench.kernels.deeplift import DeepLift
from xaibench.kernels.gradient import backpropagate, rectifier_rules


@method("deeplift", paper="Shrikumar et al. 2017", promise=COMPLETE)
def deeplift(probe: Probe) -> Tensor:
    """DeepLIFT's rescale rule: each derivative becomes delta out / delta in, against the baseline."""
    return _deeplift(probe, probe.baseline)


@method("deep_shap", paper="Lundberg and Lee 2017", promise=COMPLETE)
def deep_shap(probe: Probe, background: Tensor) -> Tensor:
    """The mean of DeepLIFT over the background samples."""
    total = torch.zeros_like(probe.x)
    for rows, part in blocks(len(probe), len(background), probe.engine.chunk):
        samples, references = range(len(probe))[rows], background[part]
        copies = probe.take([row for row in samples for _ in references])
        maps = _deeplift(copies, copies.batch.replaced_by(torch.cat([references] * len(samples))))
        total[rows] += maps.unflatten(0, (len(samples), -1)).sum(1)
    return total / len(background)


@method("guided_backprop", paper="Springenberg et al. 2014")
def guided_backprop(probe: Probe) -> Tensor:
    """The gradient, with only positive signals passing each active ReLU."""
    return _with_rectified_signal(probe, only_active=True)


@method("deconvnet", paper="Zeiler and Fergus 2014")
def deconvnet(probe: Probe) -> Tensor:
    """The gradient, with only positive signals passing each ReLU, active or not."""
    return _with_rectified_signal(probe, only_active=False)


def _deeplift(probe: Probe, baseline: Tensor) -> Tensor:
    engine, program = probe.engine, probe.engine.expanded_program()
    kernel = engine.once(("deeplift", program), partial(DeepLift, program, probe.x.dtype))
    probe.count(forward=2 * len(probe), backward=len(probe))
    return engine.in_chunks(
        engine.replayed(kernel, kernel), probe.x, probe.batch.context, probe.target, baseline
    )


def _with_rectified_signal(probe: Probe, only_active: bool) -> Tensor:
    engine, dtype = probe.engine, probe.x.dtype
    program = engine.expanded_program()
    rules = engine.once(
        ("rectified", program, only_active), partial(rectifier_rules, program, dtype, only_active)
    )
    probe.count(forward=len(probe), backward=len(probe))
    return engine.in_chunks(
        partial(backpropagate, program, rules, dtype, None), probe.x, probe.batch.context, probe.target
    )
