"""Class activation maps."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Annotated

import torch
from annotated_types import MinLen
from torch import Tensor, nn

from xaibench.core.parameters import Checked, LayerName, check_layer
from xaibench.core.probe import Probe
from xaibench.core.registry import method
from xaibench.errors import NotApplicable

LayerNames = Annotated[
    list[str] | None, MinLen(1), Checked(lambda names, layers: [check_layer(n, layers) for n in names or []])
]


@method("gradcam")
def gradcam(probe: Probe, *, layer: LayerName = None) -> Tensor:
    """Grad-CAM: a layer's channels, weighted by their mean gradient, summed and clipped at 0."""
    return probe.per_chunk(partial(_mean_map, layers=[cam_layer(probe, layer)]))


@method("gradcam_avg")
def gradcam_avg(probe: Probe, *, layers: LayerNames = None) -> Tensor:
    """The mean of Grad-CAM over layers: by default, the last of each resolution, or one per block."""
    names = [cam_layer(probe, name) for name in layers or probe.anatomy.grids.stages or [None]]  # type: ignore[list-item]
    probe.notes["layer"] = ", ".join(names)
    return probe.per_chunk(partial(_mean_map, layers=names))


@method("cam")
def cam(probe: Probe) -> Tensor:
    """The last feature map, weighted by the classifier, for models that end in average pooling + linear."""
    layer = cam_layer(probe, None)
    if not probe.anatomy.grids.ends_in_pooled_linear:
        raise NotApplicable("the model does not end in global average pooling and one linear layer")
    # Under such a head, the gradient summed over positions is the classifier's weight.
    return probe.anatomy.grids.layouts[layer].grid.numel() * probe.per_chunk(
        partial(_mean_map, layers=[layer])
    )


def cam_layer(probe: Probe, name: str | None) -> str:
    """The named layer, or else the model's last one with positions that the output depends on."""
    grids = probe.anatomy.grids
    name = name or grids.last
    if name is None:
        raise NotApplicable("Grad-CAM needs a convolutional or patch layer with more than one position")
    if name not in grids.layouts:
        raise NotApplicable(
            f"{name!r} is no layer that runs once and gives a grid of positions, so it has no grid to map"
        )
    probe.notes["layer"] = name
    return name


def upsample(probe: Probe, coarse: Tensor) -> Tensor:
    """Stretch a map [B, 1, *grid] over the input, sharing each value among the channels."""
    mode = ("linear", "bilinear", "trilinear")[coarse.ndim - 3]
    stretched = nn.functional.interpolate(coarse, probe.x.shape[2:], mode=mode)
    return stretched.expand_as(probe.x) / probe.x.shape[1]


def _mean_map(probe: Probe, layers: Sequence[str]) -> Tensor:
    outputs: dict[str, Tensor] = {}

    def keep(name: str, module: nn.Module, inputs: object, output: Tensor) -> Tensor:
        outputs[name] = output.requires_grad_()
        return output.clone()  # a later in-place operation must not change it

    with ExitStack() as hooks, torch.enable_grad():
        for name in layers:
            hooks.enter_context(
                probe.module.model.get_submodule(name).register_forward_hook(partial(keep, name))
            )
        logit = probe.module(probe.x).gather(1, probe.target[:, None]).sum()
    gradients = torch.autograd.grad(logit, list(outputs.values()), materialize_grads=True)
    maps = []
    for (name, output), gradient in zip(outputs.items(), gradients, strict=True):
        layout = probe.anatomy.grids.layouts[name]
        features, gradient = layout.as_grid(output.detach()), layout.as_grid(gradient)
        weights = gradient.mean(tuple(range(2, gradient.ndim)), keepdim=True)
        maps.append(upsample(probe, (weights * features).sum(1, keepdim=True).relu()))
    return torch.stack(maps).mean(0)
