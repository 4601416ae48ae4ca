"""One operation of a program."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torch import fx
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from xaibench.kernels.affine import Convolution, TransposedConvolution
from xaibench.kernels.capture import aten, named_arguments


@dataclass(eq=False)
class Step:
    node: fx.Node
    op: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    merged: tuple[fx.Node, ...] = ()  # earlier operations folded into this one
    inputs: list[fx.Node] = field(default_factory=list)  # the arguments that x flows through
    expired: list[fx.Node] = field(default_factory=list)  # values that no later step reads
    in_place: Callable[..., Any] | None = None  # stands in for `op` where the first input is spare

    @property
    def kind(self) -> Any:
        """The operation without its overload, such as `aten.add`."""
        return getattr(self.op, "overloadpacket", self.op)

    @property
    def name(self) -> str:
        return getattr(self.kind, "__name__", type(self.op).__name__)

    @property
    def arguments(self) -> dict[str, Any]:
        return named_arguments(self.op, self.args, self.kwargs)

    @cached_property
    def modules(self) -> dict[str, str]:
        """Name and class of the user's modules that this operation runs in, outermost first."""
        stacks = (node.meta.get("nn_module_stack", {}).values() for node in (self.node, *self.merged))
        return {
            path.partition(".")[2]: kind.rpartition(".")[2]
            for stack in stacks
            for path, kind in stack
            if path
        }

    @property
    def layer(self) -> str:
        return next(reversed(self.modules), "") or "the model's forward()"

    @cached_property
    def reads(self) -> list[fx.Node]:
        return list(dict.fromkeys(a for a in tree_leaves((self.args, self.kwargs)) if isinstance(a, fx.Node)))

    @property
    def counts_rows(self) -> bool:
        return self.kind == aten.sym_size and self.args[1] == 0

    @property
    def is_plain_sum(self) -> bool:
        """a + b for two tensors of one shape, as in a skip connection."""
        shapes = {str(node.meta["val"].shape) for node in self.inputs} if self.kind == aten.add else set()
        return len(self.inputs) == 2 and len(shapes) == 1 and not self.kwargs

    @property
    def is_rectifier(self) -> bool:
        """ReLU or ReLU6, also written as a clamp."""
        if self.kind in (aten.hardtanh, aten.clamp, aten.clamp_min, aten.clip):
            floor = list(self.arguments.values())[1]
            return isinstance(floor, int | float) and floor == 0
        return self.kind in (aten.relu, aten.relu6)

    @property
    def is_convolution(self) -> bool:
        """With one output position, a convolution is a dense layer, as in timm's VGG classifier."""
        convolves = isinstance(self.op, Convolution | TransposedConvolution) or getattr(
            self.op, "convolves", False
        )
        return convolves and any(str(size) != "1" for size in self.node.meta["val"].shape[2:])

    def call(self, values: Mapping[fx.Node, Any], *inputs: Any) -> Any:
        """Run it on `values`, or on other `inputs`."""
        given = dict(zip(self.inputs, inputs, strict=False))

        def look_up(node: fx.Node) -> Any:
            return given[node] if node in given else values[node]

        return (self.in_place or self.op)(*map_arg(self.args, look_up), **map_arg(self.kwargs, look_up))
