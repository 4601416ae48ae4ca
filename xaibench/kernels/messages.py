"""Finds message passing in a trace, and rewrites it as (A H) W + b: a sparse product, then a dense layer."""

from typing import Any

import torch
from torch import Tensor, fx

from xaibench.kernels import operations as ops
from xaibench.kernels.adjacency import Adjacency, aggregate, attend
from xaibench.kernels.capture import append, aten


def fuse(graph: fx.Graph, x: fx.Node) -> None:
    signals = ops.dependents(graph.nodes, x)
    for node in list(graph.nodes):
        if node.target == aten.scatter_add.default and node in signals:
            _fuse_sum(node, signals)
        elif (
            _is(node, aten.new_zeros, aten.new_ones) and node.args[0].meta["val"].dtype == x.meta["val"].dtype
        ):
            node.update_arg(0, x)  # or the messages would be made just for their type
        elif node.target == aten.sum.dim_IntList and node in signals:
            _fuse_head_scores(node, signals)
    _share_repeats(graph, ops.dependents(graph.nodes, x))


def _fuse_sum(total: Any, signals: set[fx.Node]) -> None:
    zeros, axis, index, values = total.args
    by_row = _is(index, aten.expand_as, aten.expand) and _shape(index.args[0])[1:] in ((1,), (1, 1))
    if not (by_row and _is_first(axis, total) and _is(zeros, aten.new_zeros, aten.zeros)):
        return
    source = weight = None
    if _is(values, aten.mul):
        for factor, other in (values.args, values.args[::-1]):
            if _shape(factor) == (*_shape(values)[:-1], 1) and other in signals:
                weight, values = factor, other
                break
    if _is(values, aten.index_select) and _is_first(values.args[1], values):
        values, _, source = values.args

    def adjacency(fixed_weight: fx.Node | None) -> fx.Node:
        return append(total, Adjacency, (source, index.args[0], fixed_weight, zeros.args[-1][0]))

    if len(_shape(total)) == 3:
        if weight in signals:
            total.target, total.args = attend, (values, weight, adjacency(None))
    elif weight in signals:
        return
    elif source is not None and _is(values, aten.linear) and all(bias is None for bias in values.args[2:]):
        _put_layer_last(total, values, adjacency(weight))
    else:
        total.target, total.args = aggregate, (values, adjacency(weight))


def _put_layer_last(total: Any, layer: Any, adjacency: fx.Node) -> None:
    """A (H W) + b, as in GCNConv. In the other order, rules see the layer with its bias and BatchNorm."""
    summed = append(total, aggregate, (layer.args[0], adjacency))
    total.target, total.args = layer.target, (summed, layer.args[1])
    total.meta["nn_module_stack"] = layer.meta["nn_module_stack"]
    for reader in list(total.users) if len(total.users) == 1 else []:
        bias = reader.args[-1]
        is_bias = getattr(bias, "op", None) == "placeholder" and bias.meta["val"].shape == _shape(total)[1:]
        if _is(reader, aten.add) and reader.args[0] is total and is_bias and not reader.kwargs:
            reader.target, reader.args, reader.meta = total.target, (*total.args, bias), total.meta


def _fuse_head_scores(total: Any, signals: set[fx.Node]) -> None:
    """(H * a).sum(-1) for H [nodes, heads, channels], as in GATConv, is a dense layer."""
    product = total.args[0]
    if total.args[1:] == ([-1],) and _is(product, aten.mul) and len(_shape(product)) == 3:
        states, vectors = product.args
        if (
            vectors not in signals
            and _shape(vectors) == (1, *_shape(states)[1:])
            and vectors.op == "placeholder"
        ):
            rows = append(total, aten.flatten.using_ints, (states, 1))
            total.target, total.args = aten.linear.default, (rows, append(total, _by_head, (vectors,)))


def _by_head(vectors: Tensor) -> Tensor:
    return torch.block_diag(*vectors[0])


def _share_repeats(graph: fx.Graph, signals: set[fx.Node]) -> None:
    """Each layer normalises the same edges again."""
    first: dict[Any, fx.Node] = {}
    for node in graph.nodes:
        if node.op == "call_function" and node not in signals:
            same = first.setdefault((node.target, repr((node.args, node.kwargs))), node)
            if same is not node:
                node.replace_all_uses_with(same)


def _is(node: Any, *kinds: object) -> bool:
    return isinstance(node, fx.Node) and getattr(node.target, "overloadpacket", None) in kinds


def _is_first(axis: int, node: fx.Node) -> bool:
    return axis % len(_shape(node)) == 0


def _shape(node: Any) -> tuple[int, ...]:
    value = node.meta.get("val") if isinstance(node, fx.Node) else None
    return value.shape if isinstance(value, Tensor) else ()
