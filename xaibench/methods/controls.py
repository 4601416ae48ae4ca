"""Controls that ignore the model. A method that cannot beat `random` explains nothing."""

from typing import Annotated

import torch
from annotated_types import Interval
from torch import Tensor, nn

from xaibench.core.probe import Probe
from xaibench.core.registry import method
from xaibench.core.truth import marked_features
from xaibench.errors import NotApplicable


@method("random")
def random(probe: Probe) -> Tensor:
    """The control: a uniform random score per feature."""
    return probe.noise("random")


@method("true_map", classless=True)
def true_map(probe: Probe, *, noise: Annotated[float, Interval(ge=0, le=1)] = 0.0) -> Tensor:
    """The control for metrics: 1 on the marked features, mixed with a share of standard normal `noise`."""
    normal = torch.special.ndtri(probe.noise("true_map").clamp(min=1e-12))
    return (1 - noise) * marked_features(probe)[0] + noise * normal


@method("edges", paper="Adebayo et al. 2018")
def edges(probe: Probe) -> Tensor:
    """The control for pictures: the Sobel edge strength of the channels' mean."""
    if probe.x.ndim != 4 or probe.batch.modality.channel_dim != 1:
        raise NotApplicable("the input has no two-dimensional grid")
    across = probe.x.new_tensor([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    grey = nn.functional.pad(probe.x.mean(1, keepdim=True), (1, 1, 1, 1), mode="replicate")
    return nn.functional.conv2d(grey, across[None, None]).hypot(
        nn.functional.conv2d(grey, across.T[None, None])
    )
