"""Image classifiers from timm, torchvision and Hugging Face, each with its own preprocessing."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from xaibench.core.data import Classifier
from xaibench.core.parameters import Count
from xaibench.errors import InputError, unknown

STANDARD_PREPROCESSING = "resize to 256, crop to 224, normalise as for ImageNet"


def from_timm(name: str, *, pretrained: bool = True, num_classes: Count | None = None) -> Classifier:
    """A timm model, such as timm:resnet18.a1_in1k."""
    import timm

    if ":" not in name:  # not a hub or folder address
        tagged = "." in name
        known = timm.list_pretrained() if tagged and pretrained else timm.list_models(include_tags=tagged)
        if name not in known:
            raise InputError(unknown("timm model", name, known))
    module = timm.create_model(name, pretrained=pretrained, **_head(num_classes, pretrained))
    if not module.num_classes:
        raise InputError(f"{name} has no classification head: its outputs are features. Use a fine-tuned one")
    on_imagenet = timm.data.infer_imagenet_subset(module) == "imagenet-1k"
    classes = module.pretrained_cfg.get("label_names") or (imagenet_classes() if on_imagenet else None)
    if isinstance(classes, dict):  # from JSON, and perhaps with gaps
        classes = [classes.get(index, index) for index in map(str, range(module.num_classes))]
    return with_preprocessing(Classifier(module, classes=None if num_classes else classes))[0]


def from_torchvision(name: str, *, pretrained: bool = True, num_classes: Count | None = None) -> Classifier:
    """A torchvision model, such as torchvision:resnet50 or torchvision:resnet50.IMAGENET1K_V1."""
    from torchvision import models

    architecture, _, tag = name.partition(".")
    if architecture not in models.list_models(models):
        raise InputError(unknown("torchvision model", architecture, models.list_models(models)))
    versions = models.get_model_weights(architecture).__members__
    weights = versions.get(tag.upper() or "DEFAULT")
    if weights is None:
        raise InputError(unknown(f"{architecture} weights", tag, versions))
    head = _head(num_classes, pretrained)
    if pretrained:
        _fetch(weights)
    module = models.get_model(architecture, weights=weights if pretrained else None, **head)
    return Classifier(module, weights.transforms(), None if head else weights.meta["categories"])


def _head(classes: int | None, pretrained: bool) -> dict[str, int]:
    if classes and pretrained:
        raise InputError("num_classes is for your own weights: add `pretrained: false` and a `checkpoint`")
    return {"num_classes": classes} if classes else {}


def _fetch(weights: Any) -> None:
    """torchvision unpickles whatever its cache holds, so make sure that this is whole, and only weights."""
    cached = Path(torch.hub.get_dir(), "checkpoints", weights.url.rpartition("/")[2])
    load = partial(weights.get_state_dict, check_hash=True, weights_only=True)
    if cached.exists():
        with suppress(Exception):
            load()
            return
        cached.unlink()
    load()


def with_preprocessing(classifier: Classifier) -> tuple[Classifier, bool]:
    """Fill in missing preprocessing from a timm model's settings. Says whether it had to be assumed."""
    if classifier.preprocess:
        return classifier, False
    settings = getattr(classifier.module, "pretrained_cfg", None)
    if not settings:
        from torchvision.models import ResNet18_Weights

        return replace(classifier, preprocess=ResNet18_Weights.DEFAULT.transforms()), True
    from timm.data import create_transform, resolve_model_data_config

    preprocess = create_transform(**resolve_model_data_config(classifier.module))
    return replace(classifier, preprocess=preprocess), False


def black_and_white(preprocess: Callable[[Any], Tensor]) -> list[Tensor]:
    return [preprocess(Image.new("RGB", (256, 256), colour)) for colour in ("black", "white")]


def test_card(preprocess: Callable[[Any], Tensor]) -> list[Tensor]:
    """Two noise images, preprocessed: any change to the preprocessing changes them."""
    generator = torch.Generator().manual_seed(0)
    cards = (torch.randint(256, (*size, 3), generator=generator).byte() for size in ((90, 130), (700, 500)))
    return [preprocess(Image.fromarray(card.numpy())) for card in cards]


@cache
def imagenet_classes() -> list[str]:
    """Each ImageNet class's wnid and synonyms, separated by commas."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    return [f"{wnid}, {info.label_name_to_description(wnid)}" for wnid in info.label_names()]
