"""What one observed forward pass tells about a model."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from xaibench.core.grids import Grids, Output, find_grids


@dataclass(frozen=True)
class Anatomy:
    layers: list[str]  # the modules with parameters, in the order of their first use
    grids: Grids
    relu_calls: int
    relu_module_calls: int
    largest_bytes: int  # of any one activation
    total_bytes: int


class _Observer(TorchFunctionMode):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.owners = {id(p): name.rpartition(".")[0] for name, p in model.named_parameters()}
        self.layers: dict[str, None] = {}
        self.calls: list[str] = []
        self.sizes: list[int] = []
        self.convolved: list[torch.Size] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            name = getattr(func, "__name__", "")
            self.calls.append(name.strip("_"))
            owners = [self.owners[id(a)] for a in tree_leaves((args, kwargs)) if id(a) in self.owners]
            self.layers.update(dict.fromkeys(owners))
            if id(result._base) not in self.owners:
                self.sizes.append(result.numel() * result.element_size())
            if name.startswith("conv") and result.shape[2:].numel() > 1:
                self.convolved.append(result.shape[2:])
        return result


def observe(
    model: nn.Module, forward: Callable[[], object], length: int | None = None, packed: bool = False
) -> Anatomy:
    """Watch `forward()`, which runs `model` on one sample, of this `length` if samples differ in that."""
    seen, outputs = _Observer(model), []

    def record(name: str, module: nn.Module, inputs: object, output: object) -> None:
        shape = output.shape if isinstance(output, Tensor) else None
        outputs.append(Output(name, shape, len(seen.calls), hasattr(module, "propagate")))

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):  # these take no hooks
                hooks.enter_context(module.register_forward_hook(partial(record, name)))
        with seen:
            forward()
    return Anatomy(
        layers=list(seen.layers or dict.fromkeys(seen.owners.values())),
        grids=find_grids(outputs, seen.calls, seen.convolved, length, packed),
        relu_calls=seen.calls.count("relu"),
        relu_module_calls=sum(isinstance(model.get_submodule(output.layer), nn.ReLU) for output in outputs),
        largest_bytes=max(seen.sizes, default=1),
        total_bytes=sum(seen.sizes),
    )
