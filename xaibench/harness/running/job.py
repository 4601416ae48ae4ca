"""A shard's worth of work, and what comes back from it."""

from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from xaibench.harness.scoring.evaluate import Explanation, Row


class Step(NamedTuple):
    """Loading the samples; with a `method`, explaining them; with a `metric` too, scoring its maps."""

    method: str = ""
    metric: str = ""


class Address(NamedTuple):
    """Of a cell. Methods and metrics go by their labels."""

    kind: Literal["predictions", "pictures", "maps", "checks", "scores"]
    method: str = ""
    metric: str = ""


@dataclass(frozen=True)
class Done:
    address: Address
    rows: dict[int, Row]  # by position
    failures: dict[int, str] = field(default_factory=dict)  # the other positions' statuses


@dataclass(frozen=True)
class Explained:
    """Whole maps. They are not stored, and only spare the making of a picture's map again."""

    method: str
    explanations: dict[int, Explanation]


Event = Step | Done | Explained
"""A `Step` is announced before it is taken."""


Wanted = dict[Address, list[int]]


@dataclass
class Job:
    wanted: Wanted  # positions, all of one size; each comes back once, as a row or a failure
    example: int  # the board's first sample of that size, on which the model is prepared
    maps: dict[str, dict[int, Explanation]] = field(default_factory=dict)  # that need not be made again
    deaths: Counter[Step] = field(default_factory=Counter)  # of workers that had it

    @property
    def positions(self) -> list[int]:
        return sorted(set().union(*self.wanted.values()))

    def within(self, positions: Container[int]) -> Wanted:
        parts = {address: [p for p in own if p in positions] for address, own in self.wanted.items()}
        return {address: own for address, own in parts.items() if own}

    def settle(self, done: Done) -> None:
        """What remains can go to another worker."""
        if left := [
            p for p in self.wanted.pop(done.address, []) if p not in done.rows and p not in done.failures
        ]:
            self.wanted[done.address] = left

    def abandon(self, step: Step, status: str) -> Iterator[Done]:
        """Fail the cells that need this step."""
        for address in list(self.wanted):
            if step.method in ("", address.method) and step.metric in ("", address.metric):
                yield Done(address, {}, dict.fromkeys(self.wanted.pop(address), status))
