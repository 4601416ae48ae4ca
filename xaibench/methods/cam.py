"""Class activation maps."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Annotated, Any

import torch
from annotated_types import MinLen
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from xaibench.core.parameters import Checked, LayerName, check_layer
from xaibench.core.probe import Probe
from xaibench.core.registry import method
from xaibench.errors import NotApplicable
from xaibench.kernels.taps import Tapped

LayerNames = Annotated[
    list[str] | None, MinLen(1), Checked(lambda names, layers: [check_layer(n, layers) for n in names or []])
]


@method("gradcam", paper="Selvaraju et al. 2017")
def gradcam(probe: Probe, *, layer: LayerName = None) -> Tensor:
    """Grad-CAM: a layer's channels, weighted by their mean gradient, summed and clipped at 0."""
    return probe.unpadded(partial(_mean_map, layers=[cam_layer(probe, layer)], chosen=bool(layer)))


@method("gradcam_avg", paper="Pope et al. 2019")
def gradcam_avg(probe: Probe, *, layers: LayerNames = None) -> Tensor:
    """The mean of Grad-CAM over layers: by default, the last of each resolution, or one per block."""
    names = [cam_layer(probe, name) for name in layers or probe.anatomy.grids.stages or [None]]  # type: ignore[list-item]
    probe.notes["layer"] = ", ".join(names)
    return probe.unpadded(partial(_mean_map, layers=names, chosen=bool(layers)))


@method("cam", paper="Zhou et al. 2016")
def cam(probe: Probe) -> Tensor:
    """The last feature map, weighted by the classifier, for models that end in average pooling + linear."""
    layer = cam_layer(probe, None)
    if not (pooling := probe.anatomy.grids.pooling):
        raise NotApplicable("the model does not end in global average pooling and one linear layer")
    # The gradient is the classifier's weight at each position after a sum, and in all of them after a mean.
    pool = torch.sum if pooling == "mean" else torch.mean
    return probe.unpadded(partial(_mean_map, layers=[layer], chosen=False, pool=pool))


def cam_layer(probe: Probe, name: str | None) -> str:
    """The named layer, or else the model's last one with positions that the output depends on."""
    grids = probe.anatomy.grids
    if probe.x.ndim < 3:
        raise NotApplicable("Grad-CAM needs a convolutional, patch or node layer over the model's only input")
    name = name or grids.last
    if name is None:
        raise NotApplicable("Grad-CAM needs a convolutional, patch or node layer with more than one position")
    if name not in grids.layouts:
        raise NotApplicable(
            f"{name!r} is no layer that runs once and gives a grid of positions, so it has no grid to map"
        )
    probe.notes["layer"] = name
    return name


def upsample(probe: Probe, coarse: Tensor) -> Tensor:
    """Stretch a map [B, 1, *grid] over the input, sharing each value among the channels."""
    mode = ("linear", "bilinear", "trilinear")[coarse.ndim - 3]
    channels = probe.batch.modality.channel_dim or 1
    x = probe.x.movedim(channels, 1)
    stretched = nn.functional.interpolate(coarse, x.shape[2:], mode=mode)
    return (stretched.expand_as(x) / x.shape[1]).movedim(1, channels)


class _Outputs(TorchFunctionMode):
    """Keeps layers' outputs, each after some further function calls, such as a functional ReLU."""

    def __init__(self) -> None:
        super().__init__()
        self.outputs: dict[str, Tensor] = {}
        self._waiting: tuple[str, int] | None = None

    def tap(self, name: str, calls: int, output: Tensor) -> Tensor:
        self._waiting = (name, calls) if calls else None
        if calls:
            return output
        self.outputs[name] = output.requires_grad_()
        return output.clone()  # a later in-place operation must not change it

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if self._waiting is None or not isinstance(result, Tensor):
            return result
        name, calls = self._waiting
        if calls > 1:
            return self.tap(name, calls - 1, result)
        self._waiting, self.outputs[name] = None, result.requires_grad_()
        return result  # not a copy: the caller of an in-place function may ignore what it returns


def _mean_map(
    probe: Probe, layers: Sequence[str], chosen: bool, pool: Callable[..., Tensor] = torch.mean
) -> Tensor:
    """A layer `chosen` by the user is read exactly at its output."""
    layers, taps = list(dict.fromkeys(layers)), None
    if not probe.batch.context and probe.batch.lengths is None:
        plain = partial(_by_hooks, probe.take([0]).afresh(), layers, chosen)
        taps = probe.engine.taps(layers, (*layers, chosen), plain)
    if taps:
        probe.count(forward=len(probe), backward=len(probe))
    tapped = (
        taps(probe.x, {}, probe.target) if taps else _by_hooks(probe, layers, chosen, probe.x, probe.target)
    )
    maps = []
    for name, pair in zip(layers, tapped, strict=True):
        features, gradient = (probe.anatomy.grids.layouts[name].as_grid(part, len(probe)) for part in pair)
        weights = pool(gradient, tuple(range(2, gradient.ndim)), keepdim=True)
        maps.append(upsample(probe, (weights * features).sum(1, keepdim=True).relu()))
    return torch.stack(maps).mean(0)


def _by_hooks(probe: Probe, layers: Sequence[str], chosen: bool, x: Tensor, target: Tensor) -> Tapped:
    taps, trailing = _Outputs(), {} if chosen else probe.anatomy.grids.trailing
    with ExitStack() as hooks, torch.enable_grad(), taps:
        for name in layers:
            tap = partial(taps.tap, name, trailing.get(name, 0))
            layer = probe.module.model.get_submodule(name)
            hooks.enter_context(layer.register_forward_hook(lambda _, __, output, tap=tap: tap(output)))
        logit = probe.module(x).gather(1, target[:, None]).sum()
    for name in set(layers) - taps.outputs.keys():
        raise NotApplicable(f"the model skips the layer {name!r} for this input")
    outputs = [taps.outputs[name] for name in layers]
    gradients = torch.autograd.grad(logit, outputs, materialize_grads=True)
    return [(output.detach(), gradient) for output, gradient in zip(outputs, gradients, strict=True)]
