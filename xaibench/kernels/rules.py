"""LRP rules. Each shares an operation's relevance R among its inputs: R_in = a * W^T (R / z).

A bias is part of z and keeps its share. Activations come from the exact forward pass; the
modified layers run in `dtype`. A later ReLU or sum may overwrite an output, so rules keep copies.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from xaibench.kernels.affine import Affine
from xaibench.kernels.gradient import Operation, by_autograd
from xaibench.kernels.program import Backward, Rule

STABILISER = 1e-6


@dataclass(frozen=True)
class Site:
    """An affine layer, and what its place in the network tells a rule."""

    layer: Affine
    dtype: torch.dtype
    signed: bool  # its input can be negative
    rectified: bool  # only a ReLU reads its output, so negative outputs hold no relevance

    def modified(self, weight: Tensor, bias: Tensor | None = None) -> Affine:
        return self.layer.using(weight, bias, self.dtype)

    def parts(self, with_bias: bool = True) -> tuple[Affine, Affine]:
        """The layer with only its positive weights and bias, and with only its negative weights."""
        weight, bias = self.layer.weight, self.layer.bias
        positive_bias = bias.relu() if with_bias and bias is not None else None
        return self.modified(weight.relu(), positive_bias), self.modified(weight.clamp(max=0))


def stabilised(z: Tensor, epsilon: Tensor | float = STABILISER) -> Tensor:
    """z + epsilon * sign(z), with sign(0) = +1."""
    return (z.sign().add_(0.5).sign_() * epsilon).add_(z)


def epsilon(site: Site, size: float = STABILISER, of_rms: bool = False) -> Rule:
    """Share by contribution. `size` is absolute, or a share of each sample's root mean square of z."""
    layer = site.modified(site.layer.weight)

    def rule(operation: Operation, a: Tensor) -> tuple[Tensor, Backward]:
        z = operation(a)
        slack: Tensor | float = size
        if of_rms:
            slack = size * z.square().mean(tuple(range(1, z.ndim)), keepdim=True).sqrt() + 1e-9
        return z, _share(stabilised(z, slack).to(site.dtype), [(a.to(site.dtype), layer)])

    return rule


def z_plus(site: Site) -> Rule:
    """Share by positive contribution."""
    positive, negative = site.parts()

    def rule(operation: Operation, a: Tensor) -> tuple[Tensor, Backward]:
        terms = list(zip(_by_sign(a, site), (positive, negative), strict=False))
        return operation(a), _share(_total(terms).add_(STABILISER), terms)

    return rule


def z_box(site: Site, low: Tensor, high: Tensor) -> Rule:
    """For inputs within [low, high]: share by x w - low w+ - high w-, as (x - low) w+ + (x - high) w-."""
    positive, negative = site.parts(with_bias=False)

    def rule(operation: Operation, x: Tensor) -> tuple[Tensor, Backward]:
        terms = [((x - low).to(site.dtype), positive), ((x - high).to(site.dtype), negative)]
        return operation(x), _share(stabilised(_total(terms)), terms)

    return rule


def gamma(site: Site, boost: float = 0.25) -> Rule:
    """Share by contribution, counting 1 + `boost` times those that have the output's sign."""
    weight = site.layer.weight
    parts = site.parts()
    up, down = (site.modified(weight + boost * part) for part in (weight.relu(), weight.clamp(max=0)))

    def rule(operation: Operation, a: Tensor) -> tuple[Tensor, Backward]:
        output = operation(a)
        z, inputs = output.to(site.dtype, copy=True), _by_sign(a, site)
        positive = _total(list(zip(inputs, parts, strict=False)))
        # Each denominator is bounded away from 0 on the side that its branch does not serve.
        above = z.relu().add_(positive, alpha=boost).add_(STABILISER)
        if_positive = _share(above, list(zip(inputs, (up, down), strict=False)))
        if site.rectified:
            return output, if_positive
        below = z.add(z - positive, alpha=boost).clamp_(max=0).sub_(STABILISER)
        if_negative = _share(below, list(zip(inputs, (down, up), strict=False)))

        def backward(relevance: Tensor) -> tuple[Tensor]:
            on_positive = torch.ops.aten.threshold_backward(relevance, z, 0)
            return (if_positive(on_positive)[0] + if_negative(relevance - on_positive)[0],)

        return output, backward

    return rule


def pass_through(operation: Operation, a: Tensor) -> tuple[Tensor, Backward]:
    return operation(a), lambda relevance: (relevance,)


def skip_connection(dtype: torch.dtype) -> Rule:
    """`by_value` for a + b, without autograd."""

    def rule(add: Operation, a: Tensor, b: Tensor) -> tuple[Tensor, Backward]:
        terms = a.to(dtype, copy=True), b.to(dtype)
        z = add(a, b)
        denominator = stabilised(z.to(dtype))

        def backward(relevance: Tensor) -> tuple[Tensor, ...]:
            ratio = relevance / denominator
            return tuple(term * ratio for term in terms)

        return z, backward

    return rule


def by_value(operation: Operation, *inputs: Tensor) -> tuple[Tensor, Backward]:
    """A sum or an average shares in proportion to its terms."""
    z, transpose = by_autograd(operation, *inputs)

    def backward(relevance: Tensor) -> tuple[Tensor, ...]:
        gradients = transpose(relevance / stabilised(z))
        return tuple((a * c).to(relevance.dtype) for a, c in zip(inputs, gradients, strict=True))

    return z, backward


def as_average(window: dict[str, Any]) -> Rule:
    """Max pooling that shares as average pooling over the same windows would."""

    def average(a: Tensor) -> Tensor:
        geometry = [window[name] for name in ("kernel_size", "stride", "padding", "ceil_mode")]
        return torch.ops.aten.avg_pool2d(a, *geometry)

    return lambda max_pool, a: (max_pool(a), by_value(average, a)[1])


def _by_sign(a: Tensor, site: Site) -> list[Tensor]:
    a = a.to(site.dtype)
    return [a.relu(), a.clamp(max=0)] if site.signed else [a]


def _total(terms: list[tuple[Tensor, Affine]]) -> Tensor:
    first, *rest = (layer(a) for a, layer in terms)
    return sum(rest, first)


def _share(denominator: Tensor, terms: list[tuple[Tensor, Affine]]) -> Backward:
    def backward(relevance: Tensor) -> tuple[Tensor]:
        ratio = relevance / denominator
        first, *rest = (layer.transpose(ratio, a.shape).mul_(a) for a, layer in terms)
        return (sum(rest, first),)

    return backward
