"""Captum and Zennit as their users call them, on real architectures. Tests use them as references too."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import timm
import torch
import torchvision
from captum import attr
from torch import Tensor, nn
from zennit.attribution import Gradient
from zennit.composites import EpsilonGammaBox, EpsilonPlus
from zennit.torchvision import ResNetCanonizer

from xaibench.modalities.image.datasets import imagenet, photos
from xaibench.modalities.image.files import read_image

WEIGHTS = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k", "vgg16": "vgg16.tv_in1k"}
LOW, HIGH = -2.2, 2.7  # around what ImageNet normalisation makes of black and white


def model_pair(
    architecture: str, pretrained: bool = True, folder: Path | None = None
) -> tuple[nn.Module, nn.Module]:
    """timm's model, and torchvision's with the same weights: Zennit is only right on the latter."""
    original = timm.create_model(WEIGHTS[architecture], pretrained=pretrained, **_init(architecture)).eval()
    if folder and (saved := folder / f"{architecture}.pt").is_file():
        original.load_state_dict(torch.load(saved, weights_only=True))
    twin = torchvision.models.get_model(architecture).eval()
    pairs = zip(twin.state_dict().items(), original.state_dict().values(), strict=True)
    twin.load_state_dict({name: weight.reshape(slot.shape) for (name, slot), weight in pairs})
    return original, twin


def _init(architecture: str) -> dict[str, bool]:
    # With random weights, timm's default would switch every residual branch off.
    return {"zero_init_last": False} if architecture.startswith("resnet") else {}


def real_images(model: nn.Module, count: int, data: Path | None = None) -> Tensor:
    """ImageNet images from the root `data`, or else the shipped photos, repeated as needed."""
    samples = imagenet(data / "imagenet") if data else photos()
    preprocess = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    stride = max(1, len(samples) // count)
    return torch.stack(
        [preprocess(read_image(samples[i * stride % len(samples)].data)) for i in range(count)]
    )


def captum_ig(model: nn.Module, x: Tensor, target: Tensor, chunk: int | None, steps: int = 32) -> Tensor:
    """Captum cannot cut a call finer than one step of every sample, so small chunks go sample by sample."""
    size = max(1, (chunk or steps) // steps)
    parts = [
        attr.IntegratedGradients(model).attribute(
            part, target=classes, n_steps=steps, internal_batch_size=chunk
        )
        for part, classes in zip(x.split(size), target.split(size), strict=True)
    ]
    return torch.cat(parts).detach()


def captum_map(model: nn.Module, method: str, x: Tensor, target: Tensor, chunk: int) -> Tensor:
    """By xaibench's name for the method, on a ResNet."""

    def gradcam(part: Tensor, target: Tensor) -> Tensor:
        coarse = attr.LayerGradCam(model, model.layer4).attribute(part, target, relu_attributions=True)
        spread = attr.LayerAttribution.interpolate(coarse, x.shape[2:], "bilinear")
        return spread.expand_as(part) / part.shape[1]

    explain = {
        "saliency": attr.Saliency(model).attribute,
        "input_x_gradient": attr.InputXGradient(model).attribute,
        "guided_backprop": attr.GuidedBackprop(model).attribute,
        "deeplift": attr.DeepLift(model).attribute,
        "gradcam": gradcam,
    }[method]
    parts = zip(x.split(chunk), target.split(chunk), strict=True)
    return torch.cat([explain(part, target=classes).detach() for part, classes in parts])


@contextmanager
def zennit(model: nn.Module, composite: str, exact: bool = True) -> Iterator[Callable[..., Tensor]]:
    """Yields `lrp(x, target, chunk)`, the relevance of the target's logit.

    Zennit leaves each merged BatchNorm dividing by sqrt(1 + eps), which flips a few ReLUs.
    `exact` undoes that, so that it explains the same function as the model.
    """
    canonizers = [ResNetCanonizer()]
    rules = (
        EpsilonPlus(canonizers=canonizers)
        if composite == "epsilon_plus"
        else EpsilonGammaBox(LOW, HIGH, canonizers=canonizers)
    )

    def lrp(x: Tensor, target: Tensor, chunk: int = 4) -> Tensor:
        chosen = nn.functional.one_hot(target, 1000)
        pairs = zip(x.split(chunk), chosen.split(chunk), strict=True)
        return torch.cat([attribute(part, one_hot.mul)[1].detach() for part, one_hot in pairs])

    with warnings.catch_warnings(action="ignore"), Gradient(model, rules) as attribute:
        for norm in model.modules():
            if exact and isinstance(norm, nn.BatchNorm2d):
                norm.running_var.fill_(1 - norm.eps)
        yield lrp


def relative_l2(actual: Tensor, expected: Tensor) -> Tensor:
    """Per sample."""
    return (actual - expected).flatten(1).norm(dim=1) / expected.flatten(1).norm(dim=1)
