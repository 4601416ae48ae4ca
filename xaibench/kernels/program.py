"""A model as a list of steps: run it forward, then backward under any rules."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from xaibench.kernels import operations as ops
from xaibench.kernels.affine import Affine
from xaibench.kernels.capture import Context, Trace, aten
from xaibench.kernels.fusion import fuse
from xaibench.kernels.step import Step

Backward = Callable[[Any], tuple[Any, ...]]
"""Turns the signal (gradient or relevance) at an operation's output into one per input, or None."""

Rule = Callable[..., tuple[Any, Backward]]
"""`rule(operation, *inputs)` runs the operation and keeps only what its backward step needs."""

Watcher = Callable[[Step, Mapping[fx.Node, Any]], None]
"""Sees all the signals in flight just before a step's backward pass."""


class Program:
    def __init__(self, trace: Trace, steps: list[Step]) -> None:
        self.trace, self.steps = trace, steps
        self._readers: dict[fx.Node, list[Step]] = {trace.x: []}
        for step in self.steps:
            if step.kind not in ops.BLANKS and _holds_floats(step.node):
                candidates = step.args[:1] if step.kind in ops.IMITATIONS else step.reads
                step.inputs = [
                    node for node in candidates if isinstance(node, fx.Node) and node in self._readers
                ]
            for node in step.inputs:
                self._readers[node].append(step)
                self._readers[step.node] = []
        last_readers = {node: step for step in self.steps for node in step.reads}
        for node, reader in last_readers.items():
            reader.expired.append(node)
        _reuse_memory(self.steps)
        self._varying = ops.dependents(trace.operations, trace.x)
        self._last: tuple[Context | None, dict[Step, Any]] = None, {}

    @cached_property
    def fused(self) -> "Program":
        """The same function in fewer steps, for its logits and its plain gradient."""
        return Program(self.trace, fuse(self.steps, self.trace.x, self.trace.output))

    @property
    def is_mirrored(self) -> bool:
        """The logits are -z and z, for a model with one output z."""
        last = self.steps[-1]
        return last.kind == aten.cat and len(last.inputs) == 2 and last.inputs[0].target == aten.neg.default

    @property
    def depends_on_input(self) -> bool:
        return self.trace.output in self._readers

    def varies(self, node: fx.Node) -> bool:
        """With the input's values, even if no gradient leads to them."""
        return node in self._varying

    def readers(self, node: fx.Node) -> list[Step]:
        return self._readers[node]

    def forward(
        self,
        x: Tensor,
        context: Context,
        until: fx.Node | None = None,
        rules: Mapping[Step, Rule] | None = None,
    ) -> Tensor:
        """The logits, or the value of the node `until`."""
        return self._run(self.trace.x, x, context, rules or {}, until or self.trace.output)[0]

    def backward(
        self,
        x: Tensor,
        context: Context,
        rules: Mapping[Step, Rule],
        seed: Callable[[Tensor], Tensor],
        start: fx.Node | None = None,
        watch: Watcher | None = None,
    ) -> Tensor:
        """Carry `seed(logits)` back to the input. With `start`, `x` is the value of that node instead."""
        start = start or self.trace.x
        logits, tape = self._run(start, x, context, rules, self.trace.output)
        signals: dict[fx.Node, Any] = {self.trace.output: seed(logits)}
        while tape:
            step, backward = tape.pop()
            if step.node in signals:
                if watch:
                    watch(step, signals)
                for node, signal in zip(step.inputs, backward(signals.pop(step.node)), strict=True):
                    if signal is not None:
                        signals[node] = _add(signals.get(node), signal)
        return signals[start] if start in signals else torch.zeros_like(x)

    def _run(
        self, start: fx.Node, x: Tensor, context: Context, rules: Mapping[Step, Rule], end: fx.Node
    ) -> tuple[Tensor, list[tuple[Step, Backward]]]:
        values: dict[fx.Node, Any] = {node: context[name] for name, node in self.trace.context.items()}
        values[start] = values[self.trace.x] = x  # after a later start, the input is read only for its length
        # What depends on the context alone, such as a graph's normalised edges, is kept while that stays.
        if context is not self._last[0]:
            self._last = context, {}
        tape, known = [], self._last[1]
        for step in self.steps:
            if end in values:
                break
            if step.node is start:
                continue
            if step in rules:
                inputs = [values[node] for node in step.inputs]
                values[step.node], backward = rules[step](partial(step.call, values), *inputs)
                tape.append((step, backward))
            elif step.node not in self._varying:
                if step not in known:
                    known[step] = step.call(values)
                values[step.node] = known[step]
            else:
                values[step.node] = step.call(values)
            for node in step.expired:
                del values[node]
        return values[end], tape


def _reuse_memory(steps: list[Step]) -> None:
    """Let ReLUs and skip connections overwrite a result that nothing else reads; it is still in cache."""
    reader_count = Counter(node for step in steps for node in step.reads)
    fresh = {step.node for step in steps if isinstance(step.op, Affine) or step.is_plain_sum}
    for step in steps:
        spare = bool(step.inputs) and step.inputs[0] in fresh and reader_count[step.inputs[0]] == 1
        if spare and (step.kind == aten.relu or step.is_plain_sum):
            step.in_place = Tensor.relu_ if step.kind == aten.relu else Tensor.add_


def _add(total: Any, signal: Any) -> Any:
    if total is None:
        return signal
    if isinstance(signal, dict):  # an operation with several outputs gets its signals by position
        total.update({index: _add(total.get(index), part) for index, part in signal.items()})
        return total
    return total + signal


def _holds_floats(node: fx.Node) -> bool:
    return any(
        isinstance(v, Tensor) and (v.is_floating_point() or v.is_complex())
        for v in tree_leaves(node.meta.get("val"))
    )
