"""What all benchmarks share: options, the clock, the floor, and Markdown tables."""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from xaibench.kernels.affine import Convolution, channels_last


def image_parser(description: str | None, repeats: int = 3) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=os.environ.get("XAIBENCH_DATA"), help="holds imagenet/")
    parser.add_argument("--random-weights", action="store_true", help="for a machine without network")
    parser.add_argument("--repeats", type=int, default=repeats)
    parser.add_argument("--device")
    return parser


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def seconds(work: Callable[[], object]) -> float:
    synchronise = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    synchronise()
    started = time.perf_counter()
    work()
    synchronise()
    return time.perf_counter() - started


def in_turn(works: Iterable[Callable[[], object]], repeats: int) -> list[float]:
    """Each one's median seconds. They take turns, so that a slow spell of the machine hits all."""
    works = list(works)
    rounds = [list(map(seconds, works)) for _ in range(repeats)]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def best_chunk(peer: Callable[..., Any], chunks: Iterable[int], tries: int = 2) -> int:
    return min(chunks, key=lambda chunk: min(seconds(partial(peer, chunk=chunk)) for _ in range(tries)))


def best_rate(device: torch.device, dtype: torch.dtype = torch.float32) -> float:
    """FLOP/s of a convolution that suits the hardware."""
    x = channels_last(
        torch.randn(256 if device.type == "cuda" else 4, 256, 28, 28, device=device, dtype=dtype)
    )
    layer = Convolution(torch.randn(256, 256, 3, 3).to(x), None, [1, 1], [1, 1], [1, 1], 1)
    return 2 * x.numel() * 256 * 9 / min(seconds(lambda: layer(x)) for _ in range(50))


def forward_flops(model: nn.Module, x: Tensor) -> int:
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model(x[:1])
    return counter.get_total_flops()
