"""Replays small GPU work as a CUDA graph, where launching its kernels takes longer than running them."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

CALLS_BEFORE_CAPTURE = 2  # a capture costs about two calls, so a shape must show that it repeats
MOST_GRAPHS = 32  # per function
MOST_MEMORY_SHARE = 0.05  # work that allocates more than this in total keeps the device busy anyway
_PAUSED = ContextVar("paused", default=False)


@dataclass(eq=False)
class _Graph:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


_LIVE: WeakSet[_Graph] = WeakSet()


@contextmanager
def paused() -> Iterator[None]:
    """A replay allocates nothing, which would hide the work's memory from a measurement."""
    token = _PAUSED.set(True)
    try:
        yield
    finally:
        _PAUSED.reset(token)


class Replay:
    """Stands in for `function`, which maps tensors and dicts of them to a tensor, and has no other effect."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, _Graph | None] = {}

    def __call__(self, *arguments: Any) -> Tensor:
        if not arguments[0].is_cuda or _PAUSED.get():
            return self.function(*arguments)
        tensors, structure = tree_flatten(arguments)
        key = tuple((tensor.shape, tensor.dtype) for tensor in tensors)
        if found := self._graphs.get(key):
            for slot, tensor in zip(found.inputs, tensors, strict=True):
                slot.copy_(tensor)
            found.graph.replay()
            return found.output.clone()  # graphs share their memory, so the next replay may overwrite it
        self._calls[key] += 1
        if self._calls[key] == CALLS_BEFORE_CAPTURE + 1 and len(self._graphs) < MOST_GRAPHS:
            inputs = [tensor.clone() for tensor in tensors]
            self._graphs[key] = _capture(lambda: self.function(*tree_unflatten(inputs, structure)), inputs)
            return self(*arguments)
        return self.function(*arguments)


def _capture(work: Callable[[], Tensor], inputs: list[Tensor]) -> _Graph | None:
    device = inputs[0].device
    own, stream = torch.cuda.current_stream(device), _side_stream(device)
    stream.wait_stream(own)
    try:
        with torch.cuda.stream(stream):
            if not _suits_a_graph(work, device):
                return None
            graph = torch.cuda.CUDAGraph()
            pool = next((other.graph.pool() for other in _LIVE if other.output.device == device), None)
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                captured = _Graph(graph, inputs, work())
            finally:
                graph.capture_end()
    finally:
        own.wait_stream(stream)
    _LIVE.add(captured)
    return captured


def _suits_a_graph(work: Callable[[], Tensor], device: torch.device) -> bool:
    """A rehearsal: the work must be small, and never wait for the device, as reading a value does."""

    def allocated() -> int:
        return torch.cuda.memory_stats(device)["allocated_bytes.all.allocated"]

    before, mode = allocated(), torch.cuda.get_sync_debug_mode()
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.set_sync_debug_mode("error")
        work()
    except RuntimeError:
        return False
    finally:
        torch.cuda.set_sync_debug_mode(mode)
    return allocated() - before <= MOST_MEMORY_SHARE * torch.cuda.get_device_properties(device).total_memory


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Graphs cannot be captured on the default stream."""
    return torch.cuda.Stream(device)
