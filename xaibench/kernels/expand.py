"""Rewrites fused operations as sums, products and element-wise functions, which have rules.

Normalisations, attention and recurrent layers then need no rules of their own, and are treated
exactly like their hand-written equivalents.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.node import map_arg
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._pytree import tree_map_only

from xaibench.kernels.capture import Trace, aten, named_arguments, needed_for
from xaibench.kernels.recurrent import NAMES

Value = Any  # a traced tensor
_EXPANSIONS: dict[object, Callable[..., Value]] = {}


def unrolls(trace: Trace) -> bool:
    """Its expansion has a copy of a cell for each step, and so holds for one length only."""
    return any(getattr(node.target, "__name__", "").partition(".")[0] in NAMES for node in trace.operations)


def expanded(trace: Trace, length: int) -> Trace:
    """The same function without fused operations; `trace` itself if it has none. `length` is x's axis 1."""
    if not any(getattr(node.target, "overloadpacket", None) in _EXPANSIONS for node in trace.operations):
        return trace
    graph = fx.Graph()
    inputs = [trace.x, *trace.context.values(), *trace.weights, *trace.constants]
    new: dict[fx.Node, Any] = {node: graph.node_copy(node) for node in inputs}
    for node in trace.operations:
        if (result := _expand(node, graph, new, partial(_concrete, trace.x, length))) is not None:
            new[node] = result
        elif node.args and isinstance(node.args[0], fx.Node) and isinstance(new[node.args[0]], tuple):
            new[node] = new[node.args[0]][node.args[1]]  # one of an expansion's outputs
        else:
            new[node] = graph.node_copy(node, new.__getitem__)
    return replace(
        trace,
        operations=needed_for(new[trace.output]),
        x=new[trace.x],
        output=new[trace.output],
        context={name: new[node] for name, node in trace.context.items()},
        weights={new[node]: name for node, name in trace.weights.items()},
        constants={new[node]: value for node, value in trace.constants.items()},
    )


def _concrete(x: fx.Node, length: int, size: Any) -> int:
    """A size that may depend on a free length, at this length."""
    free = x.meta["val"].shape[1]
    if isinstance(size, torch.SymInt) and isinstance(free, torch.SymInt):
        return int(size.node.expr.subs(free.node.expr, length))
    return int(size)


def _expand(node: fx.Node, graph: fx.Graph, new: dict[fx.Node, Any], concrete: Callable[[Any], int]) -> Any:
    """Append the node's expansion to `graph`. Returns its output node, a tuple of them, or None."""
    expansion = _EXPANSIONS.get(getattr(node.target, "overloadpacket", None))
    if expansion is None:
        return None
    tracer = _Tracer(graph, node, concrete)
    arguments = named_arguments(node.target, node.args, node.kwargs)
    result = expansion(**tree_map_only(fx.Node, lambda read: tracer.proxy(new[read]), arguments))
    result = tree_map_only(fx.Proxy, lambda value: value.node, result)
    if isinstance(result, tuple):  # later layers still expect a free length
        result[0].meta["val"] = node.meta["val"][0]
    return result


class _Tracer(GraphAppendingTracer):
    """Records Python's operators and tensor methods as ATen operations of the layer being expanded."""

    def __init__(self, graph: fx.Graph, original: fx.Node, concrete: Callable[[Any], int]) -> None:
        super().__init__(graph)
        self.modules, self.concrete = original.meta.get("nn_module_stack", {}), concrete
        self._examples: dict[Any, Any] = {}  # each step of a recurrence repeats the same shapes

    def steps(self, sequence: Value, axis: int) -> list[Value]:
        """Its slices along `axis`. They share one backward step, where each `select` would have its own."""
        example, count = _example(sequence.select(axis, 0)), self.concrete(_example(sequence).shape[axis])
        parts = self._node(aten.unbind.int, (sequence.node, axis), {}, [example] * count)
        return [self.proxy(self._node(operator.getitem, (parts, at), {}, example)) for at in range(count)]

    def _node(self, op: Any, args: Any, kwargs: Any, example: Any) -> fx.Node:
        node = self.graph.call_function(op, args, kwargs)
        node.meta.update(val=example, nn_module_stack=self.modules)
        return node

    def create_node(self, kind: str, target: Any, args: Any, kwargs: Any, *_: Any, **__: Any) -> fx.Node:
        op = (
            target
            if hasattr(target, "overloadpacket")
            else getattr(aten, getattr(target, "__name__", target))
        )
        key = op, str(map_arg((args, kwargs), _signature))
        if key not in self._examples:
            shapes, named_shapes = map_arg((args, kwargs), lambda read: read.meta["val"])
            with enable_python_dispatcher():  # PyTorch 2.11 needs it for a symbolic batch size
                self._examples[key] = op(*shapes, **named_shapes)
        return self._node(op, args, kwargs, self._examples[key])


def _signature(node: fx.Node) -> Any:
    example = node.meta["val"]
    if not isinstance(example, torch.Tensor):
        return str(example)
    # Printing a symbolic size is slow, and hashing its expression is not.
    return example.dtype, [size if isinstance(size, int) else hash(size.node.expr) for size in example.shape]


def _expands(*kinds: object) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """An expansion takes the operation's arguments by name, and returns None to leave it as it is."""

    def register(expansion: Callable[..., Value]) -> Callable[..., Value]:
        _EXPANSIONS.update(dict.fromkeys(kinds, expansion))
        return expansion

    return register


def _example(value: Value) -> torch.Tensor:
    return value.node.meta["val"]


def _standardised(x: Value, axes: list[int], eps: float, centre: bool = True) -> Value:
    x = x - x.mean(axes, True) if centre else x
    return x * (x.square().mean(axes, True) + eps).rsqrt()


def _scaled(x: Value, weight: Value, bias: Value) -> Value:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


@_expands(aten.layer_norm)
def _layer_norm(
    input: Value, normalized_shape: list[int], weight: Value, bias: Value, eps: float, **_: Any
) -> Value:
    return _scaled(_standardised(input, list(range(-len(normalized_shape), 0)), eps), weight, bias)


@_expands(aten.rms_norm)
def _rms_norm(input: Value, normalized_shape: list[int], weight: Value, eps: float | None) -> Value:
    eps = torch.finfo(_example(input).dtype).eps if eps is None else eps
    return _scaled(
        _standardised(input, list(range(-len(normalized_shape), 0)), eps, centre=False), weight, None
    )


@_expands(aten.group_norm)
def _group_norm(input: Value, num_groups: int, weight: Value, bias: Value, eps: float, **_: Any) -> Value:
    axes = _example(input).ndim
    groups = _standardised(input.unflatten(1, [num_groups, -1]), list(range(2, axes + 1)), eps)
    per_channel = (None if p is None else p.reshape([-1, *[1] * (axes - 2)]) for p in (weight, bias))
    return _scaled(groups.flatten(1, 2), *per_channel)


@_expands(aten.instance_norm)
def _instance_norm(
    input: Value, use_input_stats: bool, weight: Value, bias: Value, eps: float, **rest: Any
) -> Value:
    if use_input_stats:
        return _group_norm(input, _example(input).shape[1], weight, bias, eps)
    statistics = rest["running_mean"], rest["running_var"]
    return aten.batch_norm.default(input, weight, bias, *statistics, False, 0.0, eps, False)


@_expands(aten.linalg_vector_norm)
def _vector_norm(self: Value, ord: float, dim: list[int], keepdim: bool, **_: Any) -> Value:
    return self.square().sum(dim, keepdim).sqrt() if ord == 2 else None


@_expands(aten.var)
def _variance(self: Value, dim: list[int] | None = None, keepdim: bool = False, **rest: Any) -> Value:
    if dim is None:
        return None
    correction = rest.get("unbiased", rest.get("correction"))
    count = math.prod(_example(self).shape[axis] for axis in dim) - (1 if correction is None else correction)
    return (self - self.mean(dim, True)).square().sum(dim, keepdim) * (1 / count)


@_expands(aten.std)
def _deviation(**arguments: Any) -> Value:
    variance = _variance(**arguments)
    return None if variance is None else variance.sqrt()


@_expands(aten.div)
def _quotient(self: Value, other: Value, rounding_mode: str | None = None) -> Value:
    by_floats = (
        isinstance(other, fx.Proxy) and getattr(_example(other), "dtype", torch.long).is_floating_point
    )
    return other.reciprocal() * self if by_floats and not rounding_mode else None


@_expands(aten.scatter_reduce)
def _softmax_shift(self: Value, dim: int, index: Value, src: Value, reduce: str, include_self: bool) -> Value:
    """A softmax over edges subtracts a detached maximum. It cancels, but DeepLIFT must see it change."""
    if src.node.target != aten.detach.default:
        return None
    scores = src.tracer.proxy(src.node.args[0])
    return aten.scatter_reduce.two(self, dim, index, scores, reduce, include_self=include_self)


@_expands(aten.addcmul)
def _multiply_add(self: Value, tensor1: Value, tensor2: Value, value: float) -> Value:
    return self + tensor1 * tensor2 * value


@_expands(aten.baddbmm)
def _batched_multiply_add(self: Value, batch1: Value, batch2: Value, beta: float, alpha: float) -> Value:
    return self + batch1.bmm(batch2) * alpha if beta == 1 else None


@_expands(aten.glu)
def _gated_linear_unit(self: Value, dim: int) -> Value:
    half = _example(self).shape[dim] // 2
    return self.narrow(dim, 0, half) * self.narrow(dim, half, half).sigmoid()


@_expands(aten.scaled_dot_product_attention)
def _attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value,
    is_causal: bool,
    scale: float | None,
    **rest: Any,
) -> Value:
    if rest["enable_gqa"]:
        copies = _example(query).shape[-3] // _example(key).shape[-3]
        key, value = (part.repeat_interleave(copies, -3) for part in (key, value))
    scores = query.matmul(key.transpose(-1, -2)) * (scale or _example(query).shape[-1] ** -0.5)
    if is_causal:
        attn_mask = scores.ones_like(dtype=torch.bool).tril()
    lowest = torch.finfo(_example(query).dtype).min  # -inf would make a fully masked row NaN
    if attn_mask is not None and _example(attn_mask).dtype == torch.bool:
        scores = scores.masked_fill(attn_mask.logical_not(), lowest)
    elif attn_mask is not None:
        scores = scores + aten.clamp_min.default(attn_mask, lowest)
    return aten.softmax.int(scores, -1).matmul(value)


def _gates(values: Value, count: int) -> list[Value]:
    width = _example(values).shape[-1] // count
    return [values.narrow(-1, index * width, width) for index in range(count)]


def _lstm_cell(fed: Value, recurrent: Value, state: list[Value]) -> list[Value]:
    admit, keep, candidate, emit = _gates(fed + recurrent, 4)
    memory = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    return [emit.sigmoid() * memory.tanh(), memory]


def _gru_cell(fed: Value, recurrent: Value, state: list[Value]) -> list[Value]:
    (reset, keep, new), (old_reset, old_keep, old) = _gates(fed, 3), _gates(recurrent, 3)
    keep = (keep + old_keep).sigmoid()
    return [keep.rsub(1) * (new + (reset + old_reset).sigmoid() * old).tanh() + keep * state[0]]


def _recurrent(cell: Callable[[Value, Value, list[Value]], list[Value]]) -> Callable[..., Value]:
    def unroll(
        hx: Value, params: list[Value], has_biases: bool, num_layers: int, bidirectional: bool, **rest: Any
    ) -> Value:
        if "input" not in rest:  # a packed sequence
            return None
        x, time, directions = rest["input"], int(rest["batch_first"]), 1 + bidirectional
        initial, finals = hx if isinstance(hx, list | tuple) else [hx], []
        each = len(params) // (num_layers * directions)
        for layer in range(num_layers):
            outputs = []
            for index in range(layer * directions, (layer + 1) * directions):
                weights = params[index * each : (index + 1) * each]
                biases = weights[2:4] if has_biases else [None, None]
                fed = x.tracer.steps(aten.linear.default(x, weights[0], biases[0]), time)
                state, hidden = [part.select(0, index) for part in initial], {}
                for step in range(len(fed))[:: -1 if index % directions else 1]:
                    state = cell(fed[step], aten.linear.default(state[0], weights[1], biases[1]), state)
                    if each % 2:  # the odd weight projects the output
                        state[0] = aten.linear.default(state[0], weights[-1])
                    hidden[step] = state[0]
                outputs.append(aten.stack.default([hidden[step] for step in sorted(hidden)], time))
                finals.append(state)
            x = aten.cat.default(outputs, -1)
        return (x, *(aten.stack.default(list(parts)) for parts in zip(*finals, strict=True)))

    return unroll


@_expands(aten.gru_cell)
def _one_gru_step(input: Value, hx: Value, w_ih: Value, w_hh: Value, b_ih: Value, b_hh: Value) -> Value:
    return _gru_cell(aten.linear.default(input, w_ih, b_ih), aten.linear.default(hx, w_hh, b_hh), [hx])[0]


_expands(aten.lstm)(_recurrent(_lstm_cell))
_expands(aten.gru)(_recurrent(_gru_cell))
_expands(aten.rnn_tanh)(_recurrent(lambda fed, recurrent, _: [(fed + recurrent).tanh()]))
_expands(aten.rnn_relu)(_recurrent(lambda fed, recurrent, _: [(fed + recurrent).relu()]))
