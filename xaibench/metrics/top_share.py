"""ERASER's two metrics (DeYoung et al. 2020), on the top shares of a sample's features."""

from typing import Annotated

from annotated_types import Interval, MinLen
from torch import Tensor

from xaibench.core.measure import Column
from xaibench.core.probe import Probe
from xaibench.core.registry import metric
from xaibench.metrics.order import budgets, places

Shares = Annotated[list[Annotated[float, Interval(gt=0, le=1)]], MinLen(1)]
SHARES = [0.01, 0.05, 0.1, 0.2, 0.5]


@metric(
    "comprehensiveness",
    paper="DeYoung et al. 2020",
    columns={"comprehensiveness": Column("higher", "Probability lost when the top features are removed.")},
)
def comprehensiveness(probe: Probe, scores: Tensor, *, shares: Shares = SHARES) -> Tensor:
    """The mean over shares of p(all features) - p(all but the top share)."""
    return _loss(probe, ~_top(probe, scores, shares))


@metric(
    "sufficiency",
    paper="DeYoung et al. 2020",
    columns={"sufficiency": Column("lower", "Probability lost when only the top features remain.")},
)
def sufficiency(probe: Probe, scores: Tensor, *, shares: Shares = SHARES) -> Tensor:
    """The mean over shares of p(all features) - p(only the top share)."""
    return _loss(probe, _top(probe, scores, shares))


def _top(probe: Probe, scores: Tensor, shares: list[float]) -> Tensor:
    return places(probe, scores)[:, None] < budgets(probe, shares)[:, :, None]


def _loss(probe: Probe, keep: Tensor) -> Tensor:
    whole = probe.masked(probe.batch.present[:, None], "probability").double()
    return (whole - probe.masked(keep, "probability").double()).mean(1)
