"""What a metric declares and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from torch import Tensor

if TYPE_CHECKING:
    from xaibench.core.probe import Probe

VIOLATED = "violated: "  # starts the status that gives an axiom's counterexample
Direction = Literal["higher", "lower"]
Explain = Callable[["Probe"], Tensor]
"""Runs the method under test again, on any probe, and returns one score per feature."""


@dataclass(frozen=True)
class Column:
    """One of a metric's results, as it appears on the leaderboard."""

    direction: Direction | None  # which is better; None is shown but not ranked
    meaning: str = ""
    passes_below: float | None = None  # a test to pass instead of a ranking
    headline: bool = True  # shown in the terminal
    # A proxy is judged against the truth. An axiom is 1 if kept and 0 if not.
    role: Literal["proxy", "truth", "cost", "axiom"] = "proxy"

    @property
    def sign(self) -> int:
        """A value times this is higher where it is better."""
        return -1 if self.direction == "lower" else 1

    @property
    def ranked(self) -> bool:
        return self.direction is not None and self.passes_below is None and self.role != "axiom"

    @property
    def judges(self) -> bool:
        """It ranks the maps, and not their cost."""
        return self.ranked and self.role != "cost"


@dataclass(frozen=True)
class Measure:
    values: Tensor  # [B]; NaN where undefined
    undefined: str | Sequence[str] = "the metric gave no finite value"  # or a reason per sample
    curve: Tensor | None = None  # [B, points]
    remark: str | None = None  # the status of its values, in place of "ok"
