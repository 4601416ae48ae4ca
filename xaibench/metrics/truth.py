"""Agreement with the features that are known to matter, such as a rationale."""

import torch
from torch import Tensor

from xaibench.core.measure import Column, Measure
from xaibench.core.probe import Probe
from xaibench.core.registry import metric
from xaibench.errors import NotApplicable

MEANING = "Average precision of the scores against the marked features; chance is about their share."
UNDEFINED = (
    "its rationale is missing, marks no feature or all, or is for another class than the explained one"
)


@metric("auprc", columns={"auprc": Column("higher", MEANING)})
def auprc(probe: Probe, scores: Tensor) -> Measure:
    """The mean, over the marked features, of the precision among all that score at least as high."""
    batch = probe.batch
    if batch.truth is None:
        raise NotApplicable("the sample has no rationale")
    share = batch.pool(batch.truth.to(probe.x).expand_as(probe.x)) / batch.pool(torch.ones_like(probe.x))
    marked = (share >= 0.5) & batch.present
    falling, order = (-scores).masked_fill(~batch.present, torch.inf).sort(dim=1)
    hits, at_least = marked.gather(1, order).double(), torch.searchsorted(falling, falling, right=True)
    values = (hits * hits.cumsum(1).gather(1, at_least - 1) / at_least).sum(1) / hits.sum(1)
    defined = marked.sum(1) < batch.counts
    if batch.labels is not None:
        defined &= batch.labels == probe.target
    return Measure(values.where(defined, torch.nan), UNDEFINED)
