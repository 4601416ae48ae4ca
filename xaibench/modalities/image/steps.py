"""Preprocessing that a suite spells out, in place of a function."""

from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from annotated_types import Len
from torch import Tensor

from xaibench.core.parameters import Count, Positive
from xaibench.errors import InputError

Size = Count | Annotated[list[Count], Len(2, 2)]


class Steps(TypedDict, total=False):
    grey: bool
    resize: Size  # the shorter side, or height and width
    crop: Size
    mean: float | list[float]
    std: Positive | list[Positive]


def compose(steps: Steps) -> Callable[[Any], Tensor]:
    """torchvision's transforms of these names, in the usual order."""
    from torchvision import transforms

    if "crop" not in steps and not isinstance(steps.get("resize"), list):
        raise InputError(
            "preprocess must bring images to one size: give `crop`, or `resize: [height, width]`"
        )
    return transforms.Compose(
        [
            *[transforms.Grayscale()] * steps.get("grey", False),
            *([transforms.Resize(steps["resize"])] if "resize" in steps else []),
            *([transforms.CenterCrop(steps["crop"])] if "crop" in steps else []),
            transforms.ToTensor(),
            transforms.Normalize(steps.get("mean", [0.0]), steps.get("std", [1.0])),
        ]
    )
