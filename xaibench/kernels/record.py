"""Traces a model whose sizes depend on its input's values, as a graph network's do.

torch.export cannot follow those. Here the model runs on two real inputs of different sizes, and each number
that differs between the two runs is identified with a size or a value that was known by then.
"""

import operator
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from xaibench.errors import NotApplicable, describe
from xaibench.kernels import messages
from xaibench.kernels.capture import Context, Trace, append, aten, needed_for, simplify

Example = tuple[Tensor, Context]
_SCATTERS = {
    aten.slice.Tensor: aten.slice_scatter.default,
    aten.narrow.default: aten.slice_scatter.default,
    aten.select.int: aten.select_scatter.default,
}
_READS = {aten.item.default, aten._local_scalar_dense.default, aten.is_nonzero.default, aten.equal.default}
OFFSETS = (0, 1, -1)  # as in index.max() + 1


def record(module: nn.Module, examples: Sequence[Example]) -> Trace:
    """From two examples, in which no two sizes are equal by chance."""
    try:
        first, second = (_Recorder(module, *example) for example in examples)
    except NotApplicable:
        raise
    except Exception as error:
        raise NotApplicable(
            f"the model fails on a graph with a loop and a lone node ({describe(error)})"
        ) from error
    try:
        _generalise(first, second)
        for node in list(first.graph.nodes):
            simplify(node)
        messages.fuse(first.graph, first.x)
    except (RuntimeError, IndexError, TypeError) as error:
        raise NotApplicable(f"the model's operations cannot be followed ({describe(error)})") from error
    output = first.graph.output_node().all_input_nodes[0]
    return Trace(needed_for(output), first.x, first.context, output, first.weights, first.constants)


class _Recorder(TorchDispatchMode):
    def __init__(self, module: nn.Module, x: Tensor, context: Context) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self.weights: dict[fx.Node, str] = {}
        self.constants: dict[fx.Node, Any] = {}
        self._nodes: dict[int, fx.Node] = {}  # by tensor; each node keeps its tensor, and so the id
        self._names = {
            id(value): name for name, value in (*module.named_parameters(), *module.named_buffers())
        }
        self._slices: dict[int, Any] = {}
        self._lost: set[int] = set()
        self._running: dict[str, tuple[str, str]] = {}
        self.x, self.context = self._input(x), {name: self._input(value) for name, value in context.items()}
        with ExitStack() as hooks:
            for name, part in module.named_modules():
                hooks.enter_context(part.register_forward_pre_hook(partial(self._enter, name)))
                hooks.enter_context(part.register_forward_hook(partial(self._leave, name)))
            # In inference mode, layers such as `linear` arrive whole, as they do for torch.export.
            with torch.inference_mode(), self:
                logits = module(x, context)
        self.graph.output(self._node_of(logits))

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        reads, named = map_aggregate((args, kwargs or {}), self._node_of)
        result = func(*args, **(kwargs or {}))
        writes, named = func._schema.is_mutable, dict(named)
        if named.pop("out", None) is not None:
            func = func.overloadpacket
        node = self._remember(result, self.graph.call_function(func, reads, named))
        if func in _SCATTERS:
            self._slices[id(result)] = node
        if writes and isinstance(result, Tensor) and result.numel():
            self._write_through(node)
        for index, part in enumerate(result if isinstance(result, tuple | list) else ()):
            self._remember(part, self.graph.call_function(operator.getitem, (node, index)))
        return result

    def _write_through(self, values: fx.Node) -> None:
        """After a write to a slice, its base is a new value too. Other views of that memory are lost."""
        memory = values.meta["val"].untyped_storage().data_ptr()
        for key, node in self._nodes.items():
            if node is not values and node.meta["val"].untyped_storage().data_ptr() == memory:
                self._lost.add(key)
        while view := self._slices.get(id(values.meta["val"])):
            base, *place = view.args
            if view.target == aten.narrow.default:
                place[2] += place[1]
            whole = self.graph.call_function(
                _SCATTERS[view.target], (self._nodes[id(base.meta["val"])], values, *place)
            )
            values = self._remember(base.meta["val"], whole)

    def _enter(self, name: str, part: nn.Module, _: object) -> None:
        self._running[name] = name, type(part).__name__

    def _leave(self, name: str, *_: object) -> None:
        self._running.pop(name, None)

    def _remember(self, value: Any, node: fx.Node) -> fx.Node:
        node.meta.update(val=value, nn_module_stack=dict(self._running))
        if isinstance(value, Tensor):
            self._nodes[id(value)] = node
            self._lost.discard(id(value))
        return node

    def _input(self, value: Tensor) -> fx.Node:
        return self._remember(value, self.graph.placeholder("input"))

    def _node_of(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if id(value) in self._lost:
            raise NotApplicable("the model changes a tensor through a view of it")
        if id(value) not in self._nodes:
            node = self._input(value)
            if id(value) in self._names:
                self.weights[node] = self._names[id(value)]
            else:
                self.constants[node] = value
        return self._nodes[id(value)]


def _generalise(first: _Recorder, second: _Recorder) -> None:
    """In the first run's graph, compute each number that was another in the second run."""
    ours, theirs = list(first.graph.nodes), list(second.graph.nodes)
    if [node.target for node in ours] != [node.target for node in theirs]:
        raise NotApplicable("the model runs other operations for other graphs")
    pairs = zip(first.constants.values(), second.constants.values(), strict=True)
    if not all(a.shape == b.shape and torch.equal(a, b) for a, b in pairs):
        raise NotApplicable("a layer of the model copies a graph's values into Python")
    sources: dict[tuple[int, int], tuple[fx.Node, int | None]] = {}  # a node, and the axis whose size it is
    for node, twin in zip(ours, theirs, strict=True):
        _link_arguments(node, twin, sources)
        value, other = node.meta.get("val"), twin.meta.get("val")
        if isinstance(value, Tensor):
            for axis, sizes in enumerate(zip(value.shape, other.shape, strict=False)):
                sources.setdefault(sizes, (node, axis))
        elif isinstance(value, int | float) and node.target in _READS:
            if type(value) is not int:
                raise NotApplicable("the model's forward pass reads a value to decide what to do")
            sources.setdefault((value, other), (node, None))


def _link_arguments(
    node: fx.Node, twin: fx.Node, sources: dict[tuple[int, int], tuple[fx.Node, int | None]]
) -> None:
    flat: list[Any] = []
    map_aggregate((twin.args, twin.kwargs), flat.append)
    others = iter(flat)

    def link(value: Any) -> Any:
        other = next(others, None)
        if not isinstance(value, int | float) or repr(value) == repr(other):
            return value
        for offset in OFFSETS if isinstance(value, int) and isinstance(other, int) else ():
            if found := sources.get((value - offset, other - offset)):  # type: ignore[arg-type, operator]
                source, axis = found
                known = source if axis is None else append(node, aten.sym_size.int, (source, axis))
                return append(node, operator.add, (known, offset)) if offset else known
        raise NotApplicable("a layer of the model computes with a graph's size in Python")

    node.args, node.kwargs = map_aggregate((node.args, node.kwargs), link)
