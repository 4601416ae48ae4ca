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
from torch.overrides import TorchFunctionMode

from xaibench.errors import NotApplicable, describe

aten = torch.ops.aten
Context = dict[str, Tensor]

_COPIES = {aten.clone.default, aten.contiguous.default, aten.alias.default}
_DROPOUTS = {aten.dropout.default, aten.feature_dropout.default, aten.alpha_dropout.default}


@dataclass(frozen=True)
class Trace:
    operations: list[fx.Node]
    x: fx.Node
    context: dict[str, fx.Node]
    output: fx.Node
    weights: dict[fx.Node, str]  # by name, so that one trace serves re-initialised copies too
    constants: dict[fx.Node, Any]


def capture(module: nn.Module, x: Tensor, context: Context) -> Trace:
    """Trace `module(x, context)` for any batch size, from one sample."""
    try:
        # Only the slower, strict tracer sees through `len(x)` without fixing the batch size.
        exported = _export(module, x, context, strict=False) or _export(module, x, context, strict=True)
        if exported and any(map(_needs_functional_form, exported.graph.nodes)):
            with warnings.catch_warnings(action="ignore"):
                exported = exported.run_decompositions({})  # takes seconds, so only where needed
    except Exception as error:
        raise NotApplicable(f"torch.export cannot capture the model ({describe(error)})") from error
    if exported is None:
        raise NotApplicable("torch.export cannot capture the model for more than one batch size")

    graph, signature = exported.graph, exported.graph_signature
    for node in list(graph.nodes):
        _simplify(node)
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


class _LstmStates(TorchFunctionMode):
    """While tracing, PyTorch 2.11 gives an LSTM's final states one axis too many."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is torch.lstm and result[1].ndim == 4:
            return result[0], *(
                final.reshape(first.shape) for final, first in zip(result[1:], args[1], strict=True)
            )
        return result


def _export(module: nn.Module, x: Tensor, context: Context, strict: bool) -> ExportedProgram | None:
    pair = (torch.cat([x, x]), {name: torch.cat([value, value]) for name, value in context.items()})
    any_batch = {0: Dim.AUTO}
    has_lstm = any(isinstance(part, nn.LSTM) for part in module.modules())
    repair = _LstmStates() if has_lstm and not strict else contextlib.nullcontext()
    # A failed export prints its partial graph.
    with repair, contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
        exported = export(
            module, pair, dynamic_shapes=(any_batch, dict.fromkeys(context, any_batch)), strict=strict
        )
    from torch.fx.experimental.symbolic_shapes import is_concrete_int  # slow to import, unless export has

    first = exported.graph.find_nodes(op="placeholder")[-1 - len(context)]
    return None if is_concrete_int(first.meta["val"].shape[0]) else exported


def _needs_functional_form(node: fx.Node) -> bool:
    """A nested graph, as under autocast, or a write through a view."""
    writes = isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
    return node.op == "get_attr" or (writes and getattr(node.all_input_nodes[0].target, "is_view", False))


def _simplify(node: fx.Node) -> None:
    """Make the operation pure and indifferent to memory layout, or bypass it if it does nothing."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return
    if node.target._schema.is_mutable:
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
