"""Orders and statistics of a sample's features."""

import torch
from torch import Tensor

from xaibench.core.probe import Probe

ROUNDING = 1e-6


def places(probe: Probe, scores: Tensor) -> Tensor:
    """Each feature's place, from 0 for the highest score. All methods share one seeded order for ties."""
    shuffled = probe.noise("ties").argsort(dim=1, stable=True)
    scores = scores.masked_fill(~probe.batch.present, -torch.inf)
    order = shuffled.gather(1, scores.gather(1, shuffled).argsort(dim=1, descending=True, stable=True))
    return torch.empty_like(order).scatter_(1, order, torch.arange(order.shape[1]).to(order).expand_as(order))


def budgets(probe: Probe, shares: list[float]) -> Tensor:
    """How many features each share is, [B, shares]: rounded up, so that it is at least one."""
    counts = probe.batch.counts[:, None].double()
    return (counts * counts.new_tensor(shares) - 1e-9).ceil()


def spearman(a: Tensor, b: Tensor, present: Tensor) -> Tensor:
    """Rank correlation per row, with mean ranks for ties; NaN where a row is constant or not finite."""

    def centred_ranks(values: Tensor) -> Tensor:
        values = values.masked_fill(~present, torch.inf).contiguous()
        ordered = values.sort(dim=1).values
        twice_rank = torch.searchsorted(ordered, values) + torch.searchsorted(ordered, values, right=True)
        return (twice_rank - present.sum(1, keepdim=True)).double() * present

    return _cosine(centred_ranks(a), centred_ranks(b)).where((a.isfinite() & b.isfinite()).all(1), torch.nan)


def pearson(a: Tensor, b: Tensor) -> Tensor:
    """Per row; NaN where one is constant, up to rounding."""
    first, second = (values - values.mean(1, keepdim=True) for values in (a, b))
    varies = (first.norm(dim=1) > ROUNDING * a.norm(dim=1)) & (second.norm(dim=1) > ROUNDING * b.norm(dim=1))
    return _cosine(first, second).where(varies, torch.nan)


def entropy(weights: Tensor) -> Tensor:
    """Of each row as a distribution, in nats; NaN for zeros."""
    return torch.special.entr(weights.double() / weights.double().sum(1, keepdim=True)).sum(1)


def _cosine(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1) / (a.norm(dim=1) * b.norm(dim=1))
