"""Reads a model's hidden state, without running the layers after it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from xaibench.core.anatomy import Anatomy
from xaibench.errors import NotApplicable


class _Reached(Exception):
    """Ends a forward pass early."""


@dataclass(frozen=True)
class HiddenState:
    layer: str
    at_input: bool
    channels_first: bool
    position: int | None

    @classmethod
    def of(cls, anatomy: Anatomy, layer: str | None, position: int | None = None) -> Self:
        """A layer's output, by default what the last layer with weights reads; or one position of it."""
        if layer is None and not anatomy.layers:
            raise NotApplicable("the model has no layer with weights")
        layout = None if layer is None else anatomy.grids.layouts.get(layer)
        name = anatomy.layers[-1] if layer is None else layer
        return cls(name, layer is None, bool(layout and layout.channels_first), position)

    def read(self, model: nn.Module, forward: Callable[[], object], packed: int | None = None) -> Tensor:
        """The state, channels last, that `forward()` brings about in `model`, for `packed` graphs if any."""
        states: list[Tensor] = []

        def record(module: nn.Module, inputs: Any, output: Any) -> None:
            states.append(tree_leaves(inputs if self.at_input else output)[0])
            if not torch.compiler.is_exporting():  # the tracer cannot be left; it drops the rest by itself
                raise _Reached

        if (layer := dict(model.named_modules()).get(self.layer)) is not None:
            with layer.register_forward_hook(record), suppress(_Reached):
                forward()
        if not states:
            raise NotApplicable(f"the model runs no layer {self.layer!r}")
        by_node = packed and len(states[0]) != packed
        return self._select(states[0].unflatten(0, (packed, -1)) if by_node else states[0])

    def _select(self, state: Tensor) -> Tensor:
        state = state.movedim(1, -1) if self.channels_first else state
        if self.position is None:
            return state
        if state.ndim != 3 or not -state.shape[1] <= self.position < state.shape[1]:
            raise NotApplicable(f"the state of {self.layer!r} has no position {self.position}")
        return state[:, self.position]
