"""Choosing the device, timing work on it, and keeping float32 arithmetic exact."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from xaibench.errors import InputError

Device = str | torch.device | None


def choose_device(name: Device = None) -> torch.device:
    """The named device; by default CUDA when present, else the CPU."""
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "cpu"
    available = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if str(name) == "cuda" and len(available) > 1:
        name = f"cuda:{torch.cuda.current_device()}"
    if str(name) not in available:
        raise InputError(f"device '{name}' is not available; this machine has {', '.join(available)}")
    return torch.device(str(name))


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """From an idle device until it has done the work, the host's share included."""
    if device.type != "cuda":
        started = time.perf_counter()
        work()
        return time.perf_counter() - started
    stream = torch.cuda.current_stream(device)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize(device)
    start.record(stream)
    work()
    end.record(stream)
    end.synchronize()
    return start.elapsed_time(end) / 1000


@contextmanager
def exact_arithmetic() -> Iterator[None]:
    """Undo the caller's inference mode and autocast, and cuDNN's TF32, whose rounding flips ReLUs."""
    allowed = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        with (
            torch.inference_mode(False),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
        ):
            yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed
