"""Agreement with the features that are known to matter, such as a rationale, or with exact values."""

import torch
from torch import Tensor

from xaibench.core.measure import Column, Measure
from xaibench.core.probe import Probe
from xaibench.core.registry import metric
from xaibench.core.shapley import exact_shapley
from xaibench.core.truth import marked_features
from xaibench.metrics.order import places


@metric(
    "auprc",
    paper="DeYoung et al. 2020",
    columns={
        "auprc": Column(
            "higher",
            "Average precision against the marked features; chance is about their share.",
            role="truth",
        )
    },
)
def auprc(probe: Probe, scores: Tensor) -> Measure:
    """The mean, over the marked features, of the precision among all that score at least as high."""
    marked = marked_features(probe)[0]
    falling, order = (-scores).masked_fill(~probe.batch.present, torch.inf).sort(dim=1)
    hits, at_least = marked.gather(1, order).double(), torch.searchsorted(falling, falling, right=True)
    values = (hits * hits.cumsum(1).gather(1, at_least - 1) / at_least).sum(1) / hits.sum(1)
    return _where_known(probe, values)


@metric(
    "auroc",
    columns={
        "auroc": Column(
            "higher", "How often a marked feature outscores an unmarked one; chance is 0.5.", role="truth"
        )
    },
)
def auroc(probe: Probe, scores: Tensor) -> Measure:
    """The share of pairs of a marked and an unmarked feature in the right order; a tie counts half."""
    marked = marked_features(probe)[0]
    unmarked = probe.batch.present & ~marked
    rising, scores = scores.masked_fill(~unmarked, torch.inf).sort(dim=1).values, scores.contiguous()
    twice_beaten = torch.searchsorted(rising, scores) + torch.searchsorted(rising, scores, right=True)
    values = (twice_beaten * marked).sum(1).double() / (2 * marked.sum(1) * unmarked.sum(1))
    return _where_known(probe, values)


@metric(
    "pointing_game",
    paper="Zhang et al. 2018",
    columns={
        "pointing_game": Column("higher", "How often the top feature is a marked one.", role="truth"),
        "marked_share": Column(None, "Share of the features that are marked: the chance of pointing at one."),
    },
)
def pointing_game(probe: Probe, scores: Tensor) -> dict[str, Measure]:
    """The share of marked features among those with the highest score."""
    marked = marked_features(probe)[0]
    scores = scores.masked_fill(~probe.batch.present, -torch.inf)
    top = scores == scores.amax(1, keepdim=True)
    hits, chance = (top & marked).sum(1).double() / top.sum(1), marked.sum(1).double() / probe.batch.counts
    values = {"pointing_game": hits, "marked_share": chance}
    return {name: _where_known(probe, value) for name, value in values.items()}


@metric(
    "mass_accuracy",
    paper="Arras et al. 2021",
    columns={
        "mass_accuracy": Column("higher", "Share of the absolute scores on marked features.", role="truth")
    },
)
def mass_accuracy(probe: Probe, scores: Tensor) -> Measure:
    """The marked features' share of the summed absolute scores."""
    marked, mass = marked_features(probe)[0], scores.abs().double()
    return _where_known(probe, (mass * marked).sum(1) / mass.sum(1))


@metric(
    "rank_accuracy",
    paper="Arras et al. 2021",
    columns={
        "rank_accuracy": Column("higher", "Share of the marked features that rank first.", role="truth")
    },
)
def rank_accuracy(probe: Probe, scores: Tensor) -> Measure:
    """With K marked features, the share of them among the K with the highest scores."""
    marked = marked_features(probe)[0]
    hits = marked & (places(probe, scores) < marked.sum(1, keepdim=True))
    return _where_known(probe, hits.sum(1).double() / marked.sum(1))


@metric(
    "shapley_error",
    columns={"shapley_error": Column("lower", "Relative distance from the exact Shapley values.")},
)
def shapley_error(probe: Probe, scores: Tensor) -> Measure:
    """||scores - exact Shapley values|| / ||exact Shapley values||, for up to 14 features."""
    exact = exact_shapley(probe)
    return Measure((scores - exact).norm(dim=1) / exact.norm(dim=1), "every Shapley value is 0")


def _where_known(probe: Probe, values: Tensor) -> Measure:
    def reason(count: int, features: int, known: bool) -> str:
        if not count:
            return "the sample has no marks, or none that covers half of a feature"
        if count == features:
            return "every feature is marked"
        return "every score is 0" if known else "the marks are for the label, and another class is explained"

    marked, defined = marked_features(probe)
    reasons = map(reason, marked.sum(1).tolist(), probe.batch.counts.tolist(), defined.tolist())
    return Measure(values.where(defined, torch.nan), list(reasons))
