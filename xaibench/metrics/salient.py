"""How concentrated a map is, and Pope et al.'s metrics on the salient features of two classes."""

from typing import Literal

import torch
from torch import Tensor

from xaibench.core.measure import Column, Explain, Measure
from xaibench.core.probe import Probe
from xaibench.core.registry import metric
from xaibench.errors import NotApplicable
from xaibench.metrics.order import entropy, places

THRESHOLD = 0.01
NOTHING_SALIENT = "neither class has a positive score, or the runner-up's map is not finite"


def salient_sets(probe: Probe, scores: Tensor, explain: Explain) -> tuple[Tensor, Tensor, Tensor]:
    """Features above 1% of the two maps' shared maximum, per class; and 1, or NaN where there is none."""
    maps = torch.stack([scores, explain(probe.rival())])
    peak = maps.amax(dim=(0, 2))
    own, rival = maps > THRESHOLD * peak[:, None].clamp(min=0)
    return own, rival, torch.where((peak > 0) & maps.isfinite().all(2).all(0), 1.0, torch.nan).double()


@metric(
    "occlusion_fidelity",
    paper="Pope et al. 2019",
    columns={
        "occlusion_fidelity": Column("higher", "Accuracy lost when the salient features are removed."),
        "occluded_share": Column(None, "Share of the features that this removes."),
        "random_occlusion": Column(None, "Accuracy lost when as many random features are removed."),
    },
)
def occlusion_fidelity(
    probe: Probe, scores: Tensor, explain: Explain, *, classes: Literal["explained", "both"] = "explained"
) -> dict[str, Measure]:
    """Accuracy lost when the salient features are removed; without labels, predictions changed.

    With `classes="both"`, the mean of removing each class's salient set in turn, as Pope et al. do.
    """
    *sets, defined = salient_sets(probe, scores, explain)
    salient = torch.stack(sets if classes == "both" else sets[:1], dim=1)
    size = salient.sum(2, keepdim=True)
    at_random = places(probe, probe.noise("random_occlusion"))[:, None] < size
    predictions = probe.masked(
        torch.cat([torch.ones_like(salient), ~salient, ~at_random], dim=1), "prediction"
    )
    truth = predictions[:, 0] if probe.batch.labels is None else probe.batch.labels
    before, after, after_random = (predictions == truth[:, None]).double().unflatten(1, (3, -1)).mean(2).T
    values = {
        "occlusion_fidelity": before - after,
        "occluded_share": size.double().mean((1, 2)) / probe.batch.counts,
        "random_occlusion": before - after_random,
    }
    return {name: Measure(value * defined, NOTHING_SALIENT) for name, value in values.items()}


@metric(
    "contrastivity",
    paper="Pope et al. 2019",
    columns={"contrastivity": Column("higher", "Share of salient features that belong to one class only.")},
)
def contrastivity(probe: Probe, scores: Tensor, explain: Explain) -> Measure:
    """|m0 xor m1| / |m0 or m1| for the salient sets of the explained class and the runner-up."""
    own, rival, defined = salient_sets(probe, scores, explain)
    return Measure(defined * (own ^ rival).sum(1) / (own | rival).sum(1), NOTHING_SALIENT)


@metric(
    "sparsity",
    paper="Pope et al. 2019",
    columns={
        "sparsity": Column("higher", "Share of the features that are salient for neither class."),
        "gini": Column("higher", "Gini index of the absolute scores.", headline=False),
    },
)
def sparsity(probe: Probe, scores: Tensor, explain: Explain) -> dict[str, Measure | NotApplicable]:
    """1 - |m0 or m1| / features, and the Gini index, which needs no threshold."""
    counts = probe.batch.counts
    inequality = Measure(gini(scores, counts), "every score is 0")
    try:
        own, rival, defined = salient_sets(probe, scores, explain)
    except NotApplicable as reason:
        return {"sparsity": reason, "gini": inequality}
    return {
        "sparsity": Measure(1 - defined * (own | rival).sum(1) / counts, NOTHING_SALIENT),
        "gini": inequality,
    }


@metric(
    "complexity",
    paper="Bhatt et al. 2020",
    columns={"complexity": Column("lower", "Entropy of the absolute scores, in nats.")},
)
def complexity(probe: Probe, scores: Tensor) -> Measure:
    """The entropy of the absolute scores: 0 if one feature has all, and log(features) if all are equal."""
    return Measure(entropy(scores.abs()), "every score is 0")


def gini(scores: Tensor, counts: Tensor) -> Tensor:
    """sum_i (n + 1 - 2i) v_i / (n sum v), for the n absolute scores v in falling order."""
    values = scores.abs().double().sort(dim=1, descending=True).values
    weights = counts[:, None] + 1 - 2 * torch.arange(1, values.shape[1] + 1, device=values.device)
    return (weights * values).sum(1) / (counts * values.sum(1))
