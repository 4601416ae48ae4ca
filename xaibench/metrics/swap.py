"""The word-swap attack: replace the top features by ones that speak for the runner-up class."""

from typing import Annotated

import torch
from annotated_types import Interval
from torch import Tensor

from xaibench.core.measure import Column, Measure
from xaibench.core.probe import Probe
from xaibench.core.registry import metric
from xaibench.metrics.order import budgets, places

AT_ONCE = 4  # swap counts per model call; most attacks end early


@metric(
    "word_swap",
    columns={
        "word_swap": Column("higher", "Share of predictions that flip when the top words are swapped."),
        "swaps_needed": Column("lower", "Words swapped until the prediction flips.", headline=False),
    },
)
def word_swap(
    probe: Probe, scores: Tensor, *, share: Annotated[float, Interval(gt=0, le=1)] = 0.1
) -> dict[str, Measure]:
    """Whether swapping up to `share` of the words, top first, flips the prediction; and how many it takes."""
    needed = swaps_needed(probe, places(probe, scores))
    return {
        "word_swap": Measure((needed <= budgets(probe, [share])[:, 0]).double()),
        "swaps_needed": Measure(needed, "no number of swaps flips the prediction"),
    }


def swaps_needed(probe: Probe, order: Tensor) -> Tensor:
    """The fewest features, in the order of their places [B, features], that flip the prediction; else NaN."""
    swapping = probe.filled("swap")
    original = probe.masked(probe.batch.present[:, None], "prediction")
    needed = torch.full((len(probe),), torch.nan, dtype=torch.float64, device=order.device)
    for counts in torch.arange(1, probe.batch.width + 1, device=order.device).split(AT_ONCE):
        rows = (needed.isnan() & (probe.batch.counts >= counts[0])).nonzero()[:, 0].tolist()
        if not rows:
            break
        rest = swapping.take(rows)
        flips = (
            rest.masked(order[rows, None, : rest.batch.width] >= counts[:, None], "prediction")
            != original[rows]
        )
        needed[rows] = counts[flips.byte().argmax(1)].double().where(flips.any(1), torch.nan)
    return needed
