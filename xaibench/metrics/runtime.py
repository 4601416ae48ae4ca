"""What does one explanation cost?"""

import statistics
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from xaibench.core.device import seconds
from xaibench.core.measure import Column, Explain
from xaibench.core.parameters import Count
from xaibench.core.probe import Probe
from xaibench.core.registry import metric
from xaibench.kernels import replay

ENOUGH_SECONDS = 0.5  # a run this long needs no repeats to be steady
_column = partial(Column, role="cost")
COLUMNS = {
    "seconds": _column("lower", "Seconds to explain one sample alone, once warmed up."),
    "peak_memory": _column(
        "lower", "Most tensor memory held at once, beyond the model, in MiB.", headline=False
    ),
    "forward_passes": _column("lower", "Forward passes per sample.", headline=False),
    "backward_passes": _column("lower", "Backward passes per sample.", headline=False),
    "setup_seconds": _column(None, "One-off seconds to prepare the model for the method.", headline=False),
}


@metric("runtime", columns=COLUMNS, timed=True)
def runtime(probe: Probe, scores: Tensor, explain: Explain, *, repeats: Count = 3) -> dict[str, Tensor]:
    """Time, memory and passes for each sample, explained alone with nothing shared or cached."""
    rows = [_cost(probe.take([row]), explain, repeats) for row in range(len(probe))]
    return dict(zip(COLUMNS, torch.tensor(rows, dtype=torch.float64).T, strict=True))


def _cost(one: Probe, explain: Explain, repeats: int) -> list[float]:
    engine, counted = one.engine, one.afresh()
    engine.used.clear()
    prepared = engine.prepared_count
    peak = _peak_bytes(lambda: explain(counted), one.x.device)  # also the warm-up
    if engine.prepared_count > prepared:
        peak = _peak_bytes(lambda: explain(one.afresh()), one.x.device)
    for _ in range(replay.CALLS_BEFORE_CAPTURE + 1 if one.x.is_cuda else 0):  # the warm-up of CUDA graphs
        explain(one.afresh())
    times: list[float] = []
    while len(times) < repeats and sum(times) < ENOUGH_SECONDS:
        times.append(seconds(lambda: explain(one.afresh()), one.x.device))
    passes = [counted.passes[direction] for direction in ("forward", "backward")]
    return [statistics.median(times), peak / 2**20, *passes, sum(engine.used.values())]


def _peak_bytes(work: Callable[[], object], device: torch.device) -> int:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        with replay.paused():
            work()
        return torch.cuda.max_memory_allocated(device) - before
    with _Allocations() as allocations:
        work()
    return allocations.peak


class _Allocations(TorchDispatchMode):
    """PyTorch keeps no statistics of CPU memory, so follow the storages that operations create."""

    def __init__(self) -> None:
        super().__init__()
        self.live = self.peak = 0

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        for storage in _storages(result) - _storages((args, kwargs)):
            self._change(storage.nbytes())
            weakref.finalize(storage, self._change, -storage.nbytes())
        return result

    def _change(self, size: int) -> None:
        self.live += size
        self.peak = max(self.peak, self.live)


def _storages(values: Any) -> set[torch.UntypedStorage]:
    tensors = (value for value in tree_leaves(values) if isinstance(value, Tensor))
    return {tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided}
