"""The gradient family."""

from typing import Annotated

import torch
from annotated_types import Ge
from torch import Tensor

from xaibench.core.probe import Probe
from xaibench.core.registry import Count, method
from xaibench.kernels.blocks import slices
from xaibench.kernels.ig import Quadrature, nodes_and_weights


@method("saliency")
def saliency(probe: Probe) -> Tensor:
    """The absolute gradient."""
    return probe.gradient().abs()


@method("input_x_gradient")
def input_x_gradient(probe: Probe) -> Tensor:
    """The input times the gradient."""
    return probe.x * probe.gradient()


@method("smoothgrad")
def smoothgrad(probe: Probe, *, samples: Count = 32, noise: Annotated[float, Ge(0)] = 0.15) -> Tensor:
    """The mean gradient under Gaussian noise, whose deviation is `noise` times the sample's range."""

    def explain(one: Probe) -> Tensor:
        (generator,) = one.generators("smoothgrad")
        owned = (one.batch.features[0] >= 0).expand_as(one.x[0])
        values = one.x[0][owned]
        deviation = noise * (values.max() - values.min())
        total = torch.zeros_like(one.x[0])
        for part in slices(samples, one.engine.chunk):
            draws = [torch.randn(len(values), generator=generator) for _ in range(samples)[part]]
            noisy = one.take([0] * len(draws))
            shift = torch.zeros_like(noisy.x).masked_scatter_(owned, torch.cat(draws).to(values))
            total += noisy.gradient(noisy.x + deviation * shift).sum(0)
        return total / samples

    return probe.per_sample(explain)


@method("ig")
def ig(probe: Probe, *, steps: Count = 32, quadrature: Quadrature = "gauss_legendre") -> Tensor:
    """Integrated Gradients: (x - baseline) times the mean gradient on the straight path between them."""
    integrate, dtype = probe.engine.integrator()
    probe.notes["backward_precision"] = str(dtype).removeprefix("torch.")
    probe.count(forward=steps * len(probe), backward=steps * len(probe))
    rule = nodes_and_weights(quadrature, steps)
    return (probe.x - probe.baseline) * integrate(
        probe.baseline, probe.x, probe.batch.context, probe.target, rule
    )
