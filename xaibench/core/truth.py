"""The features that are known to matter, and whether the model agrees."""

import torch
from torch import Tensor

from xaibench.core.probe import Probe
from xaibench.errors import NotApplicable

OTHER_DRAWS = 4


def marked_features(probe: Probe) -> tuple[Tensor, Tensor]:
    """[B, features], and the samples for which that says anything."""
    batch = probe.batch
    if batch.truth is None:
        raise NotApplicable("the sample has no known truth, such as a box, a rationale or marked nodes")
    share = batch.pool(batch.truth.to(probe.x).expand_as(probe.x)) / batch.pool(torch.ones_like(probe.x))
    marked = (share >= 0.5) & batch.present
    defined = marked.any(1) & (marked.sum(1) < batch.counts)
    return marked, defined if batch.labels is None else defined & (batch.labels == probe.target)


def reliance(probe: Probe) -> Tensor:
    """[B, 2]: does the class stay without the marked features, and how often without as many others?"""
    if probe.batch.truth is None or probe.model.regression:
        return probe.x.new_full([len(probe), 2], torch.nan)
    marked, defined = marked_features(probe)
    others = probe.batch.present & ~marked
    places = [
        probe.noise(f"others {draw}").where(others, 2).argsort(1).argsort(1) for draw in range(OTHER_DRAWS)
    ]
    removed = torch.stack([marked, *(others & (own < marked.sum(1, keepdim=True)) for own in places)], dim=1)
    stays = (probe.masked(~removed, "prediction") == probe.target[:, None]).double()
    return torch.stack([stays[:, 0], stays[:, 1:].mean(1)], dim=1).where(defined[:, None], torch.nan)
