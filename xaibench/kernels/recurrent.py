"""Stand-ins for recurrent layers while a model is traced.

The tracer would follow a real one step by step, which takes seconds and fixes the sequence's length.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

NAMES = ("lstm", "gru", "rnn_tanh", "rnn_relu")


class StandIns(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in NAMES and func is getattr(torch, name) and isinstance(args[3], bool):  # not packed
            func = _stand_in(name)
        return func(*args, **(kwargs or {}))


def real(operation: Any) -> Any:
    """The ATen operation that a stand-in stands for; any other operation itself."""
    if operation.namespace != "xaibench":
        return operation
    return getattr(torch.ops.aten, operation.overloadpacket.__name__).input


@cache
def _stand_in(name: str) -> Any:
    schema = str(getattr(torch.ops.aten, name).input._schema)
    torch.library.define(f"xaibench::{name}", schema[schema.index("(") :])
    torch.library.register_fake(f"xaibench::{name}", _shapes)
    return getattr(torch.ops.xaibench, name).default


def _shapes(x: Tensor, initial: Tensor | list[Tensor], *settings: Any) -> tuple[Tensor, ...]:
    states, bidirectional = [initial] if isinstance(initial, Tensor) else initial, settings[-2]
    output = x.new_empty(*x.shape[:2], states[0].shape[2] * (1 + bidirectional))
    return output, *map(torch.empty_like, states)
