"""The check on every map: does it keep its method's promise, and does another method give the same one?"""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from xaibench.core.probe import Probe
from xaibench.harness.choice import Choice

SKETCH = 32  # random projections per map, which keep the angles between maps
SAME_ABOVE = 0.999  # cosine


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


def flags(checks: pd.DataFrame, methods: list[Choice]) -> dict[str, str]:
    """What a reader of one board's leaderboard must know about each method's maps."""
    found: dict[str, list[str]] = {method.label: [] for method in methods}
    for label, remark in (*broken_promises(checks, methods), *_twins(checks)):
        found[label].append(remark)
    return {label: "; ".join(remarks) for label, remarks in found.items()}


def broken_promises(checks: pd.DataFrame, methods: list[Choice]) -> Iterator[tuple[str, str]]:
    for method in methods:
        rows, promise = checks[checks["method"] == method.label], method.entry.promise
        error, size = (rows["total"] - rows["promised"]).abs().sum(), rows["promised"].abs().sum()
        if promise and size and error > promise.tolerance * size:
            amount = f"{error / size:.0%}" if error < 100 * size else f"a factor of {error / size:.0e}"
            yield method.label, f"breaks {promise.name} by {amount}"


def _twins(checks: pd.DataFrame) -> Iterator[tuple[str, str]]:
    sketches = {
        label: pd.DataFrame(rows["sketch"].tolist(), index=rows["sample"]).dropna()
        for label, rows in checks.groupby("method", sort=False)
    }
    twins = defaultdict(list)
    for a, b in combinations(sketches, 2):
        first, second = sketches[a].align(sketches[b], join="inner", axis=0)
        if len(first) and np.all((first.to_numpy() * second.to_numpy()).sum(1) > SAME_ABOVE):
            twins[a].append(b)
            twins[b].append(a)
    return ((label, f"same maps as {', '.join(others)}") for label, others in twins.items())
