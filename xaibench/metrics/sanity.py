"""Does the map depend on what the model has learned? (Adebayo et al. 2018)"""

import torch
from torch import Tensor

from xaibench.core.measure import Column, Explain, Measure
from xaibench.core.parameters import Count
from xaibench.core.probe import Probe
from xaibench.core.registry import metric
from xaibench.metrics.order import entropy, spearman

MEANING = "Similarity to the maps of randomised models. Noise passes too, so it is a test, not a ranking."
BINS = 100


@metric("sanity", paper="Adebayo et al. 2018", columns={"sanity": Column("lower", MEANING, passes_below=0.5)})
def sanity(probe: Probe, scores: Tensor, explain: Explain, *, stages: Count = 4) -> Measure:
    """Mean |Spearman| with the original map while layers are re-initialised, from the last one to all."""
    layers = probe.anatomy.layers[::-1]
    depths = torch.linspace(len(layers), 1, stages).round().int().unique().tolist()
    maps = [explain(probe.afresh(probe.model.randomised(layers[:depth], probe.seed))) for depth in depths]
    cascade = torch.stack([spearman(scores, other, probe.batch.present).abs() for other in maps], dim=1)
    return Measure(cascade.nanmean(1), "the map is constant, or every randomised model's is", cascade)


@metric(
    "label_sanity",
    paper="Adebayo et al. 2018",
    columns={
        "label_sanity": Column(
            "lower", "Similarity to the map of a model of shuffled labels.", passes_below=0.5
        )
    },
)
def label_sanity(probe: Probe, scores: Tensor, explain: Explain) -> Measure:
    """|Spearman| with the map of the same architecture, trained on shuffled labels."""
    other = explain(probe.afresh(probe.model.mislabelled(probe.seed)))
    return Measure(spearman(scores, other, probe.batch.present).abs(), "one of the two maps is constant")


@metric(
    "efficient_sanity",
    paper="Hedström et al. 2023",
    columns={
        "efficient_sanity": Column("higher", "Relative rise of the map's entropy in a randomised model.")
    },
)
def efficient_sanity(probe: Probe, scores: Tensor, explain: Explain) -> Measure:
    """eMPRT: the relative rise in the entropy of the scores' histogram when all layers are re-initialised."""
    other = explain(probe.afresh(probe.model.randomised(probe.anatomy.layers[::-1], probe.seed)))
    before, after = (_histogram_entropy(maps.double(), probe.batch.present) for maps in (scores, other))
    return Measure(after / before - 1, "the map is constant, or the randomised model's is not finite")


def _histogram_entropy(scores: Tensor, present: Tensor) -> Tensor:
    low, high = scores.where(present, scores[:, :1]).aminmax(dim=1, keepdim=True)
    bins = (BINS * (scores - low) / (high - low)).nan_to_num(0).clamp(0, BINS - 1).long()
    counts = scores.new_zeros(len(scores), BINS).scatter_add_(1, bins, present.to(scores))
    return entropy(counts).where(scores.isfinite().all(1), torch.nan)
