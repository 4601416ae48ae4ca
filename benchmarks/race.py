"""One piece of work, done by a peer and by xaibench in turn, as a row of the speed table."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

import xaibench
from benchmarks.timing import duration, timed
from xaibench.kernels.replay import CALLS_BEFORE_CAPTURE

HEADINGS = [
    "Work", "On", "Peer", "Peer's time (chunk)", "At its default", "xaibench", "Ratio", "Target",
    "Other precision", "Distance", "Share of the floor", "Set-up (repaid after)",
]  # fmt: skip
Work = Callable[[], Any]


@dataclass(frozen=True)
class Bench:
    device: torch.device
    data: Path | None  # holds imagenet/
    pretrained: bool
    weights: Path | None = None  # holds state dicts, such as resnet18.pt

    def pick[T](self, cpu: T, gpu: T) -> T:
        return gpu if self.device.type == "cuda" else cpu

    def explaining(self, model: Any, method: str, *inputs: Any, **options: Any) -> Callable[..., Work]:
        explainer = partial(xaibench.Explainer, model, method, device=self.device, **options)
        return lambda **more: partial(explainer(**more), *inputs)


def worst_l2(ours: Any, theirs: Any) -> float:
    """The largest relative distance of a sample's map."""
    pairs = (
        [torch.as_tensor(side).cpu().double() for side in pair] for pair in zip(ours, theirs, strict=True)
    )
    return max(float((own - other).norm() / other.norm()) for own, other in pairs)


@dataclass(frozen=True)
class Race:
    work: str
    on: str
    peer_name: str
    peer: Callable[..., Any]  # takes `chunk`, if there are `chunks`
    prepare: Callable[..., Work]  # xaibench's side; takes `precision`, if there is an `other`
    samples: int = 1
    chunks: Sequence[int] = ()
    default_chunk: int | None = None
    distance: Callable[[Any, Any], float] | None = worst_l2  # None if the sides draw other random numbers
    tolerance: float = 0.01
    floor: float | None = None  # seconds for all samples
    target: float | None = None
    other: str | None = None
    cold: bool = False  # every call pays for its set-up
    most_repeats: int = 100

    def run(self, device: torch.device, repeats: int) -> tuple[list[str], bool]:
        """The cells under HEADINGS, with times per sample, and whether the results agree."""

        def peer_seconds(chunk: int) -> float:
            return timed(partial(self.peer, chunk=chunk), device)[1]

        chunk = best_chunk(peer_seconds, self.chunks) if self.chunks else None
        default = self.default_chunk and peer_seconds(self.default_chunk)
        ours, first = timed(partial(self._warmed, device), device)
        works = [partial(self.peer, chunk=chunk) if chunk else self.peer, ours]
        works += [self._warmed(device, precision=self.other)] if self.other else []
        # In turn, so that a slow spell of the machine hits all sides.
        rounds = [[timed(work, device) for work in works] for _ in range(min(repeats, self.most_repeats))]
        theirs, own, *other = (statistics.median(t for _, t in side) for side in zip(*rounds, strict=True))
        expected, *results = (result for result, _ in rounds[-1])
        distance, *rough = (self.distance(result, expected) if self.distance else 0 for result in results)
        setup = max(0, first - own * self._warm_ups(device))
        saved = (theirs - own) / self.samples
        repaid = math.ceil(setup / saved) if saved > 0 else "never"
        cells = [
            self.work,
            self.on,
            self.peer_name,
            duration(theirs / self.samples) + f" ({chunk})" * bool(chunk),
            duration(default / self.samples) if default else "",
            duration(own / self.samples),
            f"**{theirs / own:.{1 if theirs > 10 * own else 2}f}x**",
            f"{self.target:g}x" + ", missed" * (theirs / own < self.target) if self.target else "",
            f"{self.other} {theirs / other[0]:.2f}x, {rough[0]:.2%}" if other else "",
            f"{distance:.2%}" if self.distance else "other draws",
            f"{self.floor / own:.0%}" if self.floor else "",
            "included" if self.cold else f"{setup:.1f} s ({repaid})",
        ]
        return cells, distance <= self.tolerance

    def _warm_ups(self, device: torch.device) -> int:
        return 0 if self.cold else 1 + CALLS_BEFORE_CAPTURE * (device.type == "cuda")

    def _warmed(self, device: torch.device, **options: Any) -> Work:
        work = self.prepare(**options)
        for _ in range(self._warm_ups(device)):
            work()
        return work


def best_chunk(seconds: Callable[[int], float], chunks: Sequence[int]) -> int:
    """A short call is tried twice, since the first of each size pays for the libraries' own set-up."""

    def fastest(chunk: int) -> float:
        first = seconds(chunk)
        return min(first, seconds(chunk)) if first < 3 else first

    return min(chunks, key=fastest) if len(chunks) > 1 else chunks[0]
