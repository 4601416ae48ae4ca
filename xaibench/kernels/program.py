"""A trace bound to weights, with BatchNorm folded: run it forward, then backward under any rules."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from xaibench.kernels.affine import Affine, Convolution, Dense
from xaibench.kernels.capture import Context, Trace, aten

Backward = Callable[[Any], tuple[Any, ...]]
"""Turns the signal (gradient or relevance) at an operation's output into one signal per input."""

Rule = Callable[..., tuple[Any, Backward]]
"""`rule(operation, *inputs)` runs the operation and keeps only what its backward step needs."""


@dataclass(eq=False)
class Step:
    node: fx.Node
    op: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[fx.Node] = field(default_factory=list)  # the arguments that x flows through
    expired: list[fx.Node] = field(default_factory=list)  # values that no later step reads
    in_place: Callable[..., Any] | None = None  # stands in for `op` where the first input is spare

    @property
    def kind(self) -> Any:
        """The operation without its overload, such as `aten.add`."""
        return getattr(self.op, "overloadpacket", self.op)

    @property
    def layer(self) -> str:
        """The name of the module that runs this operation, within the user's model."""
        path, _ = list(self.node.meta.get("nn_module_stack", {"": ("", "")}).values())[-1]
        return path.partition(".")[2] or "the model's forward()"

    @property
    def reads(self) -> list[fx.Node]:
        return list(dict.fromkeys(a for a in tree_leaves((self.args, self.kwargs)) if isinstance(a, fx.Node)))

    @property
    def is_plain_sum(self) -> bool:
        """a + b for two tensors of one shape, as in a skip connection."""
        shapes = {str(node.meta["val"].shape) for node in self.inputs} if self.kind == aten.add else set()
        return len(self.inputs) == 2 and len(shapes) == 1 and not self.kwargs

    def call(self, values: Mapping[fx.Node, Any], *inputs: Any) -> Any:
        given = dict(zip(self.inputs, inputs, strict=False))

        def look_up(node: fx.Node) -> Any:
            return given[node] if node in given else values[node]

        return (self.in_place or self.op)(*map_arg(self.args, look_up), **map_arg(self.kwargs, look_up))


class Program:
    def __init__(self, trace: Trace, module: nn.Module) -> None:
        self.trace = trace
        self.steps = _fold_batch_norms(_bind(trace, module), trace.output)
        flowing = {trace.x}
        last_reader = {}
        for step in self.steps:
            last_reader.update(dict.fromkeys(step.reads, step))
            if step.kind != aten.detach and _holds_floats(step.node):
                step.inputs = [node for node in step.reads if node in flowing]
            if step.inputs:
                flowing.add(step.node)
        for node, step in last_reader.items():
            step.expired.append(node)
        _reuse_memory(self.steps)

    def readers(self, node: fx.Node) -> list[Step]:
        return [step for step in self.steps if node in step.inputs]

    def forward(self, x: Tensor, context: Context, until: fx.Node | None = None) -> Tensor:
        """The logits, or the value of the node `until`."""
        return self._run(self.trace.x, x, context, {}, until or self.trace.output)[0]

    def backward(
        self,
        x: Tensor,
        context: Context,
        rules: Mapping[Step, Rule],
        seed: Callable[[Tensor], Tensor],
        start: fx.Node | None = None,
    ) -> Tensor:
        """Carry `seed(logits)` back to the input. With `start`, `x` is the value of that node instead."""
        start = start or self.trace.x
        logits, tape = self._run(start, x, context, rules, self.trace.output)
        signals: dict[fx.Node, Any] = {self.trace.output: seed(logits)}
        while tape:
            step, backward = tape.pop()
            if step.node in signals:
                for node, signal in zip(step.inputs, backward(signals.pop(step.node)), strict=True):
                    if signal is not None:
                        signals[node] = _add(signals.get(node), signal)
        return signals[start] if start in signals else torch.zeros_like(x)

    def _run(
        self, start: fx.Node, x: Tensor, context: Context, rules: Mapping[Step, Rule], end: fx.Node
    ) -> tuple[Tensor, list[tuple[Step, Backward]]]:
        values: dict[fx.Node, Any] = {node: context[name] for name, node in self.trace.context.items()}
        values[start] = x
        tape = []
        for step in self.steps:
            if end in values:
                break
            if step.node is start:
                continue
            if step in rules:
                inputs = [values[node] for node in step.inputs]
                values[step.node], backward = rules[step](partial(step.call, values), *inputs)
                tape.append((step, backward))
            else:
                values[step.node] = step.call(values)
            for node in step.expired:
                del values[node]
        return values[end], tape


def _reuse_memory(steps: list[Step]) -> None:
    """Let ReLUs and skip connections overwrite a result that nothing else reads; it is still in cache."""
    reader_count = Counter(node for step in steps for node in step.reads)
    spare = {
        s.node for s in steps if (isinstance(s.op, Affine) or s.is_plain_sum) and reader_count[s.node] == 1
    }
    for step in steps:
        if (step.kind == aten.relu or step.is_plain_sum) and step.inputs and step.inputs[0] in spare:
            step.in_place = Tensor.relu_ if step.kind == aten.relu else Tensor.add_


def _add(total: Any, signal: Any) -> Any:
    if total is None:
        return signal
    if isinstance(signal, dict):  # an operation with several outputs gets its signals by position
        return {**total, **{index: _add(total.get(index), part) for index, part in signal.items()}}
    return total + signal


def _holds_floats(node: fx.Node) -> bool:
    return any(isinstance(v, Tensor) and v.is_floating_point() for v in tree_leaves(node.meta.get("val")))


def _bind(trace: Trace, module: nn.Module) -> list[Step]:
    """Put the weights into the operations, and compute now whatever depends on weights alone."""
    state = dict(module.named_parameters(remove_duplicate=False))
    state.update(module.named_buffers(remove_duplicate=False))  # type: ignore[arg-type]
    constants = {node: state[name].detach() for node, name in trace.weights.items()} | trace.constants
    steps = []
    for node in trace.operations:
        assert callable(node.target)
        args, kwargs = map_arg((node.args, dict(node.kwargs)), lambda read: constants.get(read, read))
        step = Step(node, node.target, tuple(args), dict(kwargs))
        if not step.reads:
            constants[node] = step.call({})
        elif layer := _as_affine(step):
            steps.append(Step(node, layer, step.args[:1], {}))
        else:
            steps.append(step)
    return steps


def arguments(step: Step) -> dict[str, Any]:
    """An ATen operation's arguments by name, defaults included."""
    schema = step.op._schema.arguments  # type: ignore[attr-defined]
    named = {argument.name: argument.default_value for argument in schema}
    return named | dict(zip(named, step.args, strict=False)) | step.kwargs


def _as_affine(step: Step) -> Affine | None:
    if step.kind not in (aten.linear, aten.conv1d, aten.conv2d, aten.conv3d) or step.reads != [step.args[0]]:
        return None
    given = arguments(step)
    weight, bias = given["weight"], given["bias"]
    if step.kind == aten.linear:
        return Dense(weight.contiguous(), bias) if weight.ndim == 2 else None

    def per_axis(sizes: list[int]) -> list[int]:
        return list(sizes) * ((weight.ndim - 2) // len(sizes))

    dilation, padding = per_axis(given["dilation"]), given["padding"]
    if isinstance(padding, str):
        spans = [gap * (width - 1) for gap, width in zip(dilation, weight.shape[2:], strict=True)]
        if padding == "same" and any(span % 2 for span in spans):
            return None
        padding = [span // 2 if padding == "same" else 0 for span in spans]
    return Convolution(weight, bias, per_axis(given["stride"]), per_axis(padding), dilation, given["groups"])


def _fold_batch_norms(steps: list[Step], output: fx.Node) -> list[Step]:
    """Merge each BatchNorm into the affine layer that feeds it, if that layer feeds nothing else."""
    reader_count = Counter([output, *(node for step in steps for node in step.reads)])
    kept: dict[fx.Node, Step] = {}
    for step in steps:
        source = kept.get(step.args[0]) if step.kind == aten.batch_norm else None
        if source and isinstance(source.op, Affine) and reader_count[source.node] == 1:
            norm = arguments(step)
            same_axis = source.node.meta["val"].ndim == source.op.weight.ndim
            if same_axis and not norm["training"] and len(step.reads) == 1:
                scale = (norm["running_var"] + norm["eps"]).rsqrt()
                scale = scale if norm["weight"] is None else scale * norm["weight"]
                shift = (0 if norm["bias"] is None else norm["bias"]) - norm["running_mean"] * scale
                del kept[source.node]
                step = Step(step.node, source.op.scaled(scale, shift), source.args, {})
        kept[step.node] = step
    return list(kept.values())
