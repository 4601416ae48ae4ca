"""Shapley values of the logit, with removed features filled as for every other perturbation."""

import torch
from torch import Tensor

from xaibench.core.parameters import Count
from xaibench.core.probe import Probe
from xaibench.core.promise import COMPLETE
from xaibench.core.registry import method
from xaibench.core.shapley import exact_shapley


@method("shapley_exact", perturbs=True, promise=COMPLETE)
def shapley_exact(probe: Probe) -> Tensor:
    """Shapley values from all subsets, for up to 14 features."""
    return exact_shapley(probe)


@method("shapley_sampling", perturbs=True, promise=COMPLETE)
def shapley_sampling(probe: Probe, *, orders: Count = 16) -> Tensor:
    """Each feature's mean gain as features are added in random orders, and in their reverses."""

    def explain(one: Probe) -> Tensor:
        count, (generator,) = one.batch.width, one.generators("shapley_sampling")
        total, sizes = one.x.new_zeros(count), torch.arange(count + 1)[:, None]
        at_once = 2 * max(1, one.engine.chunk // count)
        for start in range(0, orders, at_once):
            drawn = [torch.randperm(count, generator=generator) for _ in range(at_once // 2)]
            turns = torch.stack([own for forward in drawn for own in (forward, count - 1 - forward)])[
                : orders - start
            ]
            logits = one.masked((turns[:, None] < sizes).reshape(1, -1, count)).reshape(len(turns), -1)
            total += logits.diff(dim=1).gather(1, turns.to(logits.device)).sum(0)
        return total / orders

    return probe.per_sample(explain)
