"""Shapley values of the logit."""

from functools import partial

import torch
from torch import Tensor

from xaibench.core.parameters import Count
from xaibench.core.probe import Probe
from xaibench.core.promise import COMPLETE
from xaibench.core.registry import method
from xaibench.core.seeds import derive_seed
from xaibench.core.shapley import exact_shapley, from_orders, within_budget


@method("shapley_exact", paper="Shapley 1953", perturbs=True, promise=COMPLETE)
def shapley_exact(probe: Probe) -> Tensor:
    """Shapley values from all subsets, for up to 14 features."""
    return exact_shapley(probe)


@method("shapley_sampling", paper="Castro et al. 2009", perturbs=True, promise=COMPLETE)
def shapley_sampling(probe: Probe, *, orders: Count = 16) -> Tensor:
    """Each feature's mean gain as features are added in random orders, and in their reverses."""
    scores, chunk = probe.x.new_zeros(len(probe), probe.batch.width), probe.engine.chunk
    for count in probe.batch.counts.unique().tolist():
        for rows in (probe.batch.counts == count).nonzero()[:, 0].split(max(1, chunk // (orders * count))):
            some = probe.take(rows.tolist())
            scores[rows, :count] = from_orders(
                some.masked, count, orders, some.generators("shapley_sampling"), chunk
            ).to(scores)
    return scores


@method("shapley_regression", paper="Lipovetsky and Conklin 2001")
def shapley_regression(probe: Probe, *, fits: Count = 256) -> Tensor:
    """Shapley values of models that are trained again on subsets of the columns: all, or about `fits`."""
    rows = torch.arange(len(probe), device=probe.x.device)

    def output(keep: Tensor) -> Tensor:
        module = probe.engine.once(
            ("retrained", *keep.tolist()), partial(probe.model.retrained, keep, probe.seed)
        )
        probe.count(forward=len(probe))
        x = probe.batch.mask(rows, keep.to(rows.device).expand(len(probe), -1))
        return module(x, {}).gather(1, probe.target[:, None])

    # All samples share the subsets, and so the models.
    generator = torch.Generator().manual_seed(derive_seed(probe.seed, "shapley_regression"))
    return within_budget(
        lambda subsets: torch.cat(list(map(output, subsets)), dim=1), probe.batch.width, fits, generator
    )
