"""Annotations for the parameters of methods and metrics, which are checked before any work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from annotated_types import Ge, Gt
from torch import nn

from xaibench.errors import InputError, unknown

Layers = Mapping[str, list[nn.Module]]
"""The modules of all the models in a run, by name."""


@dataclass(frozen=True)
class Checked:
    """Marks a parameter whose value `check(value, layers)` compares with the models."""

    check: Callable[[Any, Layers], object]


def check_layer(name: str | None, layers: Layers) -> None:
    """A layer that no model has is a mistake; one that only some lack leaves their cells unscored."""
    if name is not None and name not in layers:
        raise InputError(unknown("layer", name, filter(None, layers)))


Count = Annotated[int, Ge(1)]
Positive = Annotated[float, Gt(0)]
LayerName = Annotated[str | None, Checked(check_layer)]
