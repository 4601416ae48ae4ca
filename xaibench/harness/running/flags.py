"""What is odd about a method's maps on a board: a broken promise, or another method that gives the same."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations

import numpy as np

from xaibench.harness.running.cells import Checks
from xaibench.harness.scoring.checks import broken_promise
from xaibench.harness.settings.choice import Choice

SAME_ABOVE = 0.999  # cosine


def flags(checks: Mapping[Choice, Checks]) -> dict[str, str]:
    twins = defaultdict(list)
    for a, b in combinations(checks, 2):
        cosines = np.einsum("ij,ij->i", checks[a].sketches, checks[b].sketches)
        if len(cosines := cosines[~np.isnan(cosines)]) and cosines.min() > SAME_ABOVE:
            twins[a].append(b.label)
            twins[b].append(a.label)
    remarks = {
        method.label: [
            broken_promise(method, own.total, own.promised),
            f"same maps as {', '.join(twins[method])}" if twins[method] else "",
        ]
        for method, own in checks.items()
    }
    return {label: "; ".join(filter(None, own)) for label, own in remarks.items()}
