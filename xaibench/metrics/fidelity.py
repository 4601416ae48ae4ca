"""Does the prediction depend on the features that the map ranks first?"""

import torch
from torch import Tensor

from xaibench.core.measure import Column, Measure
from xaibench.core.parameters import Count
from xaibench.core.probe import Probe
from xaibench.core.registry import metric
from xaibench.metrics.order import places


@metric(
    "fidelity",
    paper="Petsiuk et al. 2018",
    columns={
        "fidelity": Column("higher", "Insertion minus deletion; 0 for a random ranking."),
        "deletion": Column("lower", "Mean probability as the top features are removed.", headline=False),
        "insertion": Column("higher", "Mean probability as the top features are restored.", headline=False),
    },
)
def fidelity(probe: Probe, scores: Tensor, *, steps: Count = 16) -> dict[str, Measure]:
    """Areas under the class's probability as features are removed, or restored, most relevant first."""
    counts = probe.batch.counts[:, None].double()
    budgets = (torch.arange(steps + 1).to(counts) * counts / steps).round()
    top = places(probe, scores)[:, None] < budgets[:, :, None]
    curves = probe.masked(torch.cat([~top, top], dim=1), "probability").double().chunk(2, dim=1)
    deletion, insertion = (Measure(torch.trapezoid(curve, budgets / counts), curve=curve) for curve in curves)
    return {
        "fidelity": Measure(insertion.values - deletion.values),
        "deletion": deletion,
        "insertion": insertion,
    }
