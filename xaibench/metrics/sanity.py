"""Does the map depend on what the model has learned? (Adebayo et al. 2018)"""

import torch
from torch import Tensor

from xaibench.core.measure import Column, Explain, Measure
from xaibench.core.parameters import Count
from xaibench.core.probe import Probe
from xaibench.core.registry import metric
from xaibench.metrics.order import spearman

MEANING = "Similarity to the maps of randomised models. Noise passes too, so it is a test, not a ranking."


@metric("sanity", columns={"sanity": Column("lower", MEANING, passes_below=0.5)})
def sanity(probe: Probe, scores: Tensor, explain: Explain, *, stages: Count = 4) -> Measure:
    """Mean |Spearman| with the original map while layers are re-initialised, from the last one to all."""
    layers = probe.anatomy.layers[::-1]
    depths = torch.linspace(len(layers), 1, stages).round().int().unique().tolist()
    maps = [explain(probe.afresh(probe.model.randomised(layers[:depth], probe.seed))) for depth in depths]
    cascade = torch.stack([spearman(scores, other, probe.batch.present).abs() for other in maps], dim=1)
    return Measure(cascade.nanmean(1), "the map is constant, or every randomised model's is", cascade)
