"""Simulates how often intervals cover the true mean, and how often equal methods get different ranks."""

import numpy as np
import pandas as pd

from benchmarks.timing import heading, row
from xaibench import Column
from xaibench.harness.results.ranking import ranks
from xaibench.harness.results.statistics import LEVEL, intervals, share_intervals
from xaibench.harness.running.looks import look_sizes

TRIALS, METHODS = 4000, 5
random = np.random.default_rng(0)
SCORES = {  # how to draw them, and their mean
    "Normal": (lambda size: random.normal(size=size), 0),
    "Exponential": (lambda size: random.exponential(size=size), 1),
    "Beta(0.5, 2)": (lambda size: random.beta(0.5, 2, size), 0.2),
    "90% hits": (lambda size: (random.random(size) < 0.9).astype(float), 0.9),
}


def coverage(values: np.ndarray, mean: float) -> float:
    low, high = share_intervals(values) if np.isin(values, (0, 1)).all() else intervals(values, 0)
    return float(np.mean((low <= mean) & (mean <= high)))


def separated(values: np.ndarray, looks: list[int]) -> bool:
    table = pd.DataFrame(values)
    return any(ranks(table[:size], Column("higher"), LEVEL / len(looks)).max() > 1 for size in looks)


def main() -> None:
    heading(
        "Scores", "Covered, 100 samples", "Covered, 8", "Separated, 100 samples", "Separated, 16 to 1,024"
    )
    for name, (draw, mean) in SCORES.items():
        shares = [coverage(draw((count, TRIALS)), mean) for count in (100, 8)]
        for looks in ([100], look_sizes(16, 1024)):
            shares.append(np.mean([separated(draw((looks[-1], METHODS)), looks) for _ in range(TRIALS)]))
        row(name, *(f"{share:.1%}" for share in shares))


if __name__ == "__main__":
    main()
