"""Cutting work into chunks that suit the device."""

import ctypes
import platform
from collections.abc import Iterator
from functools import cache
from itertools import product

import torch
from torch import Tensor

# A chunk's largest activation should stay in the last-level cache, and below the size at which
# glibc maps fresh pages for every allocation.
CPU_ACTIVATION_BYTES = 14 * 2**20
GPU_MEMORY_SHARE = 0.2
MOST_ROWS = 1024
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's names


@cache
def keep_freed_memory() -> None:
    """Or glibc returns a chunk's activations to the system, and the next chunk faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(M_TRIM_THRESHOLD, 512 * 2**20)


def chunk_size(device: torch.device, largest: float, total: float, fewest: int = 2) -> int:
    """Rows per model call, from one row's largest activation and all its activations, in bytes.

    A formula and not a timing, so that the same machine does the same arithmetic, unless its GPU is crowded.
    """
    if device.type == "cuda":
        free, whole = torch.cuda.mem_get_info(device)
        free += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        rows = min(GPU_MEMORY_SHARE * whole, free / 2) / total
    else:
        rows = max(fewest, CPU_ACTIVATION_BYTES / largest)
    return 1 << (int(min(max(rows, 1), MOST_ROWS)).bit_length() - 1)


def slices(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def blocks(rows: int, repeats: int, chunk: int) -> Iterator[tuple[slice, slice]]:
    """Cover a rows x repeats grid, row by row, with blocks of at most `chunk` cells."""
    return product(slices(rows, max(1, chunk // repeats)), slices(repeats, chunk))


def tile(tensor: Tensor, times: int) -> Tensor:
    return tensor.repeat(times, *[1] * (tensor.ndim - 1))


def take(context: dict[str, Tensor], rows: slice | Tensor | list[int]) -> dict[str, Tensor]:
    return {name: value[rows] for name, value in context.items()}
