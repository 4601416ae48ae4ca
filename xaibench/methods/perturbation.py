"""Methods that remove features and watch the logit."""

from typing import Annotated

import torch
from annotated_types import Interval
from torch import Tensor

from xaibench.core.parameters import Count
from xaibench.core.probe import Probe
from xaibench.core.registry import method


@method("occlusion", paper="Zeiler and Fergus 2014", perturbs=True)
def occlusion(probe: Probe) -> Tensor:
    """The drop of the logit when one feature is removed."""
    features = torch.arange(probe.batch.width, device=probe.x.device)
    removed = torch.arange(-1, len(features), device=probe.x.device)  # first none, then each in turn
    masks = ((features != part[:, None]).expand(len(probe), -1, -1) for part in removed.split(1024))
    logits = torch.cat([probe.masked(keep) for keep in masks], dim=1)
    return logits[:, :1] - logits[:, 1:]


@method("rise", paper="Petsiuk et al. 2018", perturbs=True)
def rise(
    probe: Probe, *, samples: Count = 1000, keep: Annotated[float, Interval(gt=0, lt=1)] = 0.5
) -> Tensor:
    """RISE: the mean logit over the random masks that keep a feature, each with probability `keep`."""

    def explain(one: Probe) -> Tensor:
        masks = torch.rand(samples, one.batch.width, generator=one.generators("rise")[0]) < keep
        logits, masks = one.masked(masks[None])[0], masks.to(one.x)
        # Dividing by each feature's own count, not the expected one, removes most of the variance.
        return (logits @ masks / masks.sum(0)).where(masks.any(0), logits.mean())

    return probe.per_sample(explain)
