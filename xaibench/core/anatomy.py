"""What one observed forward pass tells about a model."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves


@dataclass(frozen=True)
class Anatomy:
    layers: list[str]  # the modules with parameters, in the order of their first use
    cam_layer: str | None  # the last module whose output lies on the last convolution's grid
    relu_calls: int
    relu_module_calls: int
    largest_bytes: int  # of any one activation
    total_bytes: int


class _Observer(TorchFunctionMode):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.owners = {id(p): name.rpartition(".")[0] for name, p in model.named_parameters()}
        self.layers: dict[str, None] = {}
        self.calls: Counter[str] = Counter()
        self.sizes: list[int] = []
        self.grid: torch.Size | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            name = getattr(func, "__name__", "")
            self.calls[name.rstrip("_")] += 1
            owners = [self.owners[id(a)] for a in tree_leaves((args, kwargs)) if id(a) in self.owners]
            self.layers.update(dict.fromkeys(owners))
            if id(result._base) not in self.owners:
                self.sizes.append(result.numel() * result.element_size())
            if name.startswith("conv") and result.shape[2:].numel() > 1:
                self.grid = result.shape[2:]
        return result


def observe(model: nn.Module, forward: Callable[[], object]) -> Anatomy:
    """Watch `forward()`, which runs `model` on one sample."""
    finished: list[tuple[str, torch.Size | None]] = []

    def record(name: str, module: nn.Module, inputs: object, output: object) -> None:
        finished.append((name, output.shape[2:] if isinstance(output, Tensor) else None))

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):  # these take no hooks
                hooks.enter_context(module.register_forward_hook(partial(record, name)))
        with _Observer(model) as seen:
            forward()
    uses = Counter(name for name, _ in finished)
    on_grid = [name for name, grid in finished if seen.grid and grid == seen.grid and uses[name] == 1]
    return Anatomy(
        layers=list(seen.layers or dict.fromkeys(seen.owners.values())),
        cam_layer=on_grid[-1] if on_grid else None,
        relu_calls=seen.calls["relu"],
        relu_module_calls=sum(isinstance(model.get_submodule(name), nn.ReLU) for name, _ in finished),
        largest_bytes=max(seen.sizes),
        total_bytes=sum(seen.sizes),
    )
