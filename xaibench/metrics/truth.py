"""Agreement with the features that are known to matter, such as a rationale."""

import torch
from torch import Tensor

from xaibench.core.measure import Column, Measure
from xaibench.core.probe import Probe
from xaibench.core.registry import metric
from xaibench.errors import NotApplicable

UNDEFINED = "its truth is missing, marks no feature or all, or is for another class than the explained one"


@metric(
    "auprc",
    columns={
        "auprc": Column(
            "higher", "Average precision against the marked features; chance is about their share."
        )
    },
)
def auprc(probe: Probe, scores: Tensor) -> Measure:
    """The mean, over the marked features, of the precision among all that score at least as high."""
    marked, defined = _marked(probe)
    falling, order = (-scores).masked_fill(~probe.batch.present, torch.inf).sort(dim=1)
    hits, at_least = marked.gather(1, order).double(), torch.searchsorted(falling, falling, right=True)
    values = (hits * hits.cumsum(1).gather(1, at_least - 1) / at_least).sum(1) / hits.sum(1)
    return Measure(values.where(defined, torch.nan), UNDEFINED)


@metric(
    "auroc",
    columns={
        "auroc": Column("higher", "How often a marked feature outscores an unmarked one; chance is 0.5.")
    },
)
def auroc(probe: Probe, scores: Tensor) -> Measure:
    """The share of pairs of a marked and an unmarked feature in the right order; a tie counts half."""
    marked, defined = _marked(probe)
    unmarked = probe.batch.present & ~marked
    rising, scores = scores.masked_fill(~unmarked, torch.inf).sort(dim=1).values, scores.contiguous()
    twice_beaten = torch.searchsorted(rising, scores) + torch.searchsorted(rising, scores, right=True)
    values = (twice_beaten * marked).sum(1).double() / (2 * marked.sum(1) * unmarked.sum(1))
    return Measure(values.where(defined, torch.nan), UNDEFINED)


def _marked(probe: Probe) -> tuple[Tensor, Tensor]:
    """The features that are known to matter, and the samples for which that says anything."""
    batch = probe.batch
    if batch.truth is None:
        raise NotApplicable("the sample has no known truth, such as a rationale or marked nodes")
    share = batch.pool(batch.truth.to(probe.x).expand_as(probe.x)) / batch.pool(torch.ones_like(probe.x))
    marked = (share >= 0.5) & batch.present
    defined = marked.sum(1) < batch.counts
    return marked, defined if batch.labels is None else defined & (batch.labels == probe.target)
