"""What all benchmarks share: the clock, the floor, and Markdown tables."""

from collections.abc import Callable
from functools import cache

import torch
from torch.utils.flop_counter import FlopCounterMode

from xaibench.core.device import seconds
from xaibench.kernels.affine import Convolution, channels_last

CPU = torch.device("cpu")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def timed[T](work: Callable[[], T], device: torch.device = CPU) -> tuple[T, float]:
    results = []
    spent = seconds(lambda: results.append(work()), device)
    return results[0], spent


@cache
def best_rate(device: torch.device, dtype: torch.dtype = torch.float32) -> float:
    """FLOP/s of a direct convolution that suits the hardware."""
    rows = 256 if device.type == "cuda" else 4
    x = channels_last(torch.randn(rows, 256, 28, 28, device=device, dtype=dtype))
    layer = Convolution(torch.randn(256, 256, 3, 3).to(x), None, [1, 1], [1, 1], [1, 1], 1)
    return 2 * x.numel() * 256 * 9 / min(seconds(lambda: layer(x), device) for _ in range(100))


def floor(forward: Callable[[], object], device: torch.device, exact: float, halved: float = 0) -> float:
    """Seconds for the FLOPs of so many passes in float32, and so many that bfloat16 may do."""
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        forward()
    rate = best_rate(device)
    fastest = max(rate, best_rate(device, torch.bfloat16)) if halved else rate
    return counter.get_total_flops() * (exact / rate + halved / fastest)
