"""Records a model's data flow as a graph of ATen operations, apart from its weights."""

import contextlib
import io
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import Dim, ExportedProgram, export

from xaibench.errors import NotApplicable, describe
from xaibench.kernels import recurrent

aten = torch.ops.aten
Context = dict[str, Tensor]

_COPIES = {aten.clone.default, aten.contiguous.default, aten.alias.default}
_POWERS = {aten.pow_.Scalar: aten.pow.Tensor_Scalar, aten.pow_.Tensor: aten.pow.Tensor_Tensor}
_DROPOUTS = {aten.dropout.default, aten.feature_dropout.default, aten.alpha_dropout.default}


@dataclass(frozen=True, eq=False)
class Trace:
    operations: list[fx.Node]
    x: fx.Node
    context: dict[str, fx.Node]
    output: fx.Node
    weights: dict[fx.Node, str]  # by name, so that one trace serves re-initialised copies too
    constants: dict[fx.Node, Any]


def capture(module: nn.Module, x: Tensor, context: Context, ragged: bool = False) -> Trace:
    """Trace `module(x, context)` from one sample, for any batch size; if `ragged`, also any length."""
    try:
        # Only the slower, strict tracer sees through `len(x)` without fixing the batch size.
        exported = _export(module, x, context, False, ragged) or _export(module, x, context, True, ragged)
        if exported and any(map(_needs_functional_form, exported.graph.nodes)):
            with warnings.catch_warnings(action="ignore"):
                exported = exported.run_decompositions({})  # takes seconds, so only where needed
    except Exception as error:
        raise NotApplicable(f"torch.export cannot capture the model ({describe(error)})") from error
    if exported is None:
        raise NotApplicable("torch.export cannot capture the model for more than one batch size")

    graph, signature = exported.graph, exported.graph_signature
    for node in list(graph.nodes):
        simplify(node)
    nodes = {node.name: node for node in graph.nodes}
    x_node, *context_nodes = (nodes[str(name)] for name in signature.user_inputs)
    output = graph.output_node().all_input_nodes[-1]
    weights = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}
    constants = signature.inputs_to_lifted_tensor_constants
    return Trace(
        operations=needed_for(output),
        x=x_node,
        context=dict(zip(context, context_nodes, strict=True)),
        output=output,
        weights={nodes[name]: path for name, path in weights.items()},
        constants={nodes[name]: exported.constants[path] for name, path in constants.items()},
    )


def named_arguments(op: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """An ATen operation's arguments by name, defaults included."""
    named = {argument.name: argument.default_value for argument in op._schema.arguments}
    return named | dict(zip(named, args, strict=False)) | dict(kwargs)


def append(before: fx.Node, op: Callable[..., Any], args: tuple[Any, ...]) -> fx.Node:
    """A new operation just ahead of `before`, in a trace of real tensors."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(op, args)
    node.meta.update(before.meta, val=op(*fx.node.map_arg(args, lambda read: read.meta["val"])))
    return node


def _export(
    module: nn.Module, x: Tensor, context: Context, strict: bool, ragged: bool
) -> ExportedProgram | None:
    pair = (torch.cat([x, x]), {name: torch.cat([value, value]) for name, value in context.items()})

    def free_axes(value: Tensor) -> dict[int, Any]:
        return dict.fromkeys(range(2 if ragged and value.shape[1:2] == x.shape[1:2] else 1), Dim.AUTO)

    shapes = free_axes(x), {name: free_axes(value) for name, value in context.items()}
    is_recurrent = any(isinstance(part, nn.RNNBase) for part in module.modules())
    stand_ins = recurrent.StandIns() if is_recurrent and not strict else contextlib.nullcontext()
    # A failed export prints its partial graph.
    with stand_ins, contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
        exported = export(module, pair, dynamic_shapes=shapes, strict=strict)
    from torch.fx.experimental.symbolic_shapes import is_concrete_int  # slow to import, unless export has

    first = exported.graph.find_nodes(op="placeholder")[-1 - len(context)]
    return None if is_concrete_int(first.meta["val"].shape[0]) else exported


def _needs_functional_form(node: fx.Node) -> bool:
    """A nested graph, as under autocast, or a write through a view."""
    writes = isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
    return node.op == "get_attr" or (writes and getattr(node.all_input_nodes[0].target, "is_view", False))


def simplify(node: fx.Node) -> None:
    """Make the operation pure and indifferent to memory layout, or bypass it if it does nothing."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return
    node.target = recurrent.real(node.target)
    if node.target in _POWERS:
        node.target = _POWERS[node.target]
    elif node.target._schema.is_mutable:
        pure = getattr(aten, node.target.overloadpacket.__name__.removesuffix("_"), None)
        node.target = getattr(pure, node.target._overloadname, node.target)
    if node.target in (aten.view.default, aten._unsafe_view.default):
        node.target = aten.reshape.default
    if node.target == aten._native_batch_norm_legit_no_training.default:  # the functional form's BatchNorm
        node.target, node.args = aten.batch_norm.default, (*node.args[:5], False, *node.args[5:], False)
        node.meta["val"] = node.meta["val"][0]
        for first_output in list(node.users):
            first_output.replace_all_uses_with(node)
    if node.target == aten.copy.default:  # an assignment's new values; it has no derivative of its own
        node.target, node.args = aten.expand_as.default, (node.args[1], node.args[0])
    if node.target in _COPIES or (node.target in _DROPOUTS and not node.args[2]):
        node.replace_all_uses_with(node.all_input_nodes[0])


def needed_for(output: fx.Node) -> list[fx.Node]:
    needed = {output}
    for node in reversed(output.graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    operations = [node for node in output.graph.nodes if node in needed and node.op != "placeholder"]
    if any(node.op != "call_function" for node in operations):
        raise NotApplicable("the model's forward pass has a nested graph, such as torch.cond")
    return operations
