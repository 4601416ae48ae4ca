"""Class activation maps."""

import torch
from torch import Tensor, nn

from xaibench.core.probe import Probe
from xaibench.core.registry import LayerName, method
from xaibench.errors import NotApplicable


@method("gradcam")
def gradcam(probe: Probe, *, layer: LayerName = None) -> Tensor:
    """Grad-CAM: a layer's channels, weighted by their mean gradient, summed and clipped at 0."""

    def explain(part: Probe) -> Tensor:
        activations: list[Tensor] = []

        def keep(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
            activations.append(output.detach().requires_grad_())
            return activations[-1].clone()  # a later in-place operation must not change it

        with cam_layer(part, layer).register_forward_hook(keep), torch.enable_grad():
            logit = part.module(part.x).gather(1, part.target[:, None]).sum()
        if len(activations) != 1:
            raise NotApplicable(f"the layer runs {len(activations)} times in a forward pass, not once")
        (gradient,) = torch.autograd.grad(logit, activations)
        weights = gradient.mean(tuple(range(2, gradient.ndim)), keepdim=True)
        return upsample(part, (weights * activations[0].detach()).sum(1, keepdim=True).relu())

    return probe.per_chunk(explain)


def cam_layer(probe: Probe, name: str | None) -> nn.Module:
    """The named layer, by default the last one on the last convolution's grid."""
    name = name or probe.anatomy.cam_layer
    if name is None or probe.batch.modality.channel_dim != 1:
        raise NotApplicable("Grad-CAM needs a convolutional layer with more than one position")
    layers = dict(probe.module.model.named_modules())
    if name not in layers:
        raise NotApplicable(f"the model has no layer {name!r}")
    probe.notes["layer"] = name
    return layers[name]


def upsample(probe: Probe, coarse: Tensor) -> Tensor:
    """Stretch a map [B, 1, *grid] over the input, sharing each value among the channels."""
    if coarse.ndim != probe.x.ndim or coarse.shape[2:].numel() == 1:
        raise NotApplicable("the layer has no grid of positions, so its map would be constant")
    mode = ("linear", "bilinear", "trilinear")[coarse.ndim - 3]
    stretched = nn.functional.interpolate(coarse, probe.x.shape[2:], mode=mode)
    return stretched.expand_as(probe.x) / probe.x.shape[1]
