"""The check on every map: does it keep its method's promise, and does another method give the same one?"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from xaibench.core.probe import Probe
from xaibench.harness.settings.choice import Choice

SKETCH = 32  # random projections per map, which keep the angles between maps


def promised_totals(method: Choice, probe: Probe) -> list[float]:
    """What each sample's map should sum to; NaN without a promise."""
    promise = method.entry.promise
    if promise is None or promise.total == "one":
        return [math.nan if promise is None else 1.0] * len(probe)
    if not method.entry.perturbs:  # it measures against the baseline, whatever the fill
        probe = probe.filled("baseline")
    everything = probe.batch.present[:, None]
    # A gradient's forward pass is exact even where masked inputs run in bfloat16.
    exact = probe.engine.rough_forward and not method.entry.perturbs
    logit = (probe.logit() if exact else probe.masked(everything)[:, 0]).double()
    if promise.total == "logit":
        return logit.tolist()
    if method.entry.wants("background"):
        assert probe.background is not None
        background = probe.background
        reference = probe.per_sample(
            lambda one: one.logits_at(one.batch.replaced_by(background)).mean(0, True)
        )[:, 0]
    else:
        reference = probe.logit(probe.baseline) if exact else probe.masked(~everything)[:, 0]
    return (logit - reference).tolist()


def sketch(scores: Tensor) -> list[float]:
    projected = _directions(len(scores)) @ scores.double().cpu()
    return (projected / projected.norm()).tolist()


@lru_cache(maxsize=1)
def _directions(features: int) -> Tensor:
    return torch.randn(SKETCH, features, generator=torch.Generator().manual_seed(0)).double()


def broken_promise(method: Choice, totals: np.ndarray, promised: np.ndarray) -> str:
    """How, or nothing."""
    promise, error, size = method.entry.promise, np.nansum(abs(totals - promised)), np.nansum(abs(promised))
    if not (promise and size and error > promise.tolerance * size):
        return ""
    amount = f"{error / size:.0%}" if error < 100 * size else f"a factor of {error / size:.0e}"
    return f"breaks {promise.name} by {amount}"
