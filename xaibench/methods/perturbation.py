"""Occlusion, and the control that ignores the model."""

import torch
from torch import Tensor

from xaibench.core.probe import Probe
from xaibench.core.registry import method


@method("occlusion", perturbs=True)
def occlusion(probe: Probe) -> Tensor:
    """The drop of the logit when one feature is removed."""
    features = torch.arange(probe.batch.width, device=probe.x.device)
    removed = torch.arange(-1, len(features), device=probe.x.device)  # first none, then each in turn
    masks = ((features != part[:, None]).expand(len(probe), -1, -1) for part in removed.split(1024))
    logits = torch.cat([probe.masked(keep) for keep in masks], dim=1)
    return logits[:, :1] - logits[:, 1:]


@method("random")
def random(probe: Probe) -> Tensor:
    """The control: a uniform random score per feature."""
    return probe.noise("random")
