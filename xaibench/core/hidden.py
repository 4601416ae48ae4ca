"""Reads a model's hidden state, without running the layers after it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from xaibench.core.anatomy import Anatomy
from xaibench.errors import NotApplicable


class _Reached(Exception):
    """Carries the state out of the forward pass."""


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

    def read(self, model: nn.Module, forward: Callable[[], object]) -> Tensor:
        """The state, channels last, that `forward()` brings about in `model`."""

        def stop(module: nn.Module, inputs: Any, output: Any) -> None:
            raise _Reached(tree_leaves(inputs if self.at_input else output)[0])

        layer = dict(model.named_modules()).get(self.layer)
        if layer is not None:
            try:
                with layer.register_forward_hook(stop):
                    forward()
            except _Reached as reached:
                return self._select(*reached.args)
        raise NotApplicable(f"the model runs no layer {self.layer!r}")

    def _select(self, state: Tensor) -> Tensor:
        state = state.movedim(1, -1) if self.channels_first else state
        if self.position is None:
            return state
        if state.ndim != 3 or not -state.shape[1] <= self.position < state.shape[1]:
            raise NotApplicable(f"the state of {self.layer!r} has no position {self.position}")
        return state[:, self.position]
