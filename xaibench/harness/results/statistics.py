"""Intervals and paired tests, on arrays of [samples, methods] with NaN where there is no value."""

from dataclasses import dataclass
from typing import Self

import numpy as np

LEVEL = 0.05
RESAMPLES = 2000
ROUNDING = 1e-5  # of the largest typical value
FEWEST_TO_RESAMPLE = 6  # a bootstrap stays within the values, and five miss the median 6% of the time
POWER = 0.8


def intervals(values: np.ndarray, seed: int, level: float = LEVEL) -> tuple[np.ndarray, np.ndarray]:
    """Of the column means, all from the same resamples: BCa, widened as Student's t is for few samples."""
    from scipy.special import ndtr, ndtri, stdtrit

    bounds, means = np.full((2, values.shape[1]), np.nan), resampled_means(values, seed)
    for at, (column, resampled) in enumerate(zip(values.T, means.T, strict=True)):
        own, resampled = column[~np.isnan(column)], resampled[~np.isnan(resampled)]
        if (count := len(own)) < 2:
            continue
        centred, slack = own - own.mean(), 1e-12 * np.abs(own).max()
        if np.ptp(own) <= slack:
            bounds[:, at] = own.mean()
            continue
        ends = stdtrit(count - 1, 1 - level / 2) * np.sqrt(count / (count - 1)) * np.array([-1, 1])
        if count < FEWEST_TO_RESAMPLE:
            bounds[:, at] = own.mean() + ends * own.std() / np.sqrt(count)
            continue
        bias = ndtri(
            np.mean(resampled < own.mean() - slack) / 2 + np.mean(resampled <= own.mean() + slack) / 2
        )
        skew = (centred**3).sum() / (6 * (centred**2).sum() ** 1.5)
        ends += bias
        bounds[:, at] = np.quantile(resampled, ndtr(bias + ends / np.maximum(1 - skew * ends, 1e-3)))
    return bounds[0], bounds[1]


def share_intervals(values: np.ndarray, level: float = LEVEL) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's, for values of 0 and 1: resampling ten hits in ten would show no doubt at all."""
    from scipy.stats import binomtest

    counts = zip(np.nansum(values, 0).astype(int), (~np.isnan(values)).sum(0), strict=True)
    bounds = [
        binomtest(k, n).proportion_ci(1 - level, "wilson") if n > 1 else [np.nan] * 2 for k, n in counts
    ]
    return np.array(bounds)[:, 0], np.array(bounds)[:, 1]


def resampled_means(values: np.ndarray, seed: int) -> np.ndarray:
    count, scored = len(values), ~np.isnan(values)
    random, filled, means = np.random.default_rng(abs(seed)), np.nan_to_num(values), []
    at_once = max(1, min(RESAMPLES, 2**20 // count))
    for start in range(0, RESAMPLES, at_once):
        drawn = random.integers(count, size=(min(at_once, RESAMPLES - start), count))
        drawn += count * np.arange(len(drawn))[:, None]
        weights = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)
        with np.errstate(invalid="ignore"):
            means.append((weights @ filled) / (weights @ scored))
    return np.concatenate(means)


@dataclass(frozen=True)
class Paired:
    """Student's test of differences [samples, pairs]."""

    count: int
    mean: np.ndarray
    deviation: np.ndarray
    p: np.ndarray

    @classmethod
    def of(cls, differences: np.ndarray, rounding: float) -> Self:
        """Methods with the same maps differ by `rounding`, which a test would take for a steady lead."""
        from scipy.special import stdtr

        count, mean = len(differences), differences.mean(0)
        if count < 2:
            return cls(count, mean, mean * np.nan, np.ones_like(mean))
        deviation = differences.std(0, ddof=1)
        with np.errstate(all="ignore"):
            p = 2 * stdtr(count - 1, -np.abs(mean) / deviation * np.sqrt(count))
        # With few samples that differ, as with values of 0 and 1, no test can beat the sign test.
        sizes = np.abs(differences)
        one_size = ((sizes == 0) | (sizes == sizes.max(0))).all(0)
        p = np.where(one_size, np.maximum(p, 0.5 ** ((sizes > 0).sum(0) - 1.0)), p)
        return cls(count, mean, deviation, np.where(np.abs(mean) <= rounding, 1, p))

    def margin(self, level: float = LEVEL) -> np.ndarray:
        """Half the width of each mean's interval."""
        from scipy.special import stdtrit

        return stdtrit(max(1, self.count - 1), 1 - level / 2) * self.deviation / np.sqrt(self.count)


def rounding_of(values: np.ndarray) -> float:
    return ROUNDING * float(np.nanmedian(np.abs(values), axis=0).max())


def holm(p: np.ndarray) -> np.ndarray:
    """Adjusted, so that any false finding among all of them has the chance of one."""
    order, adjusted = np.argsort(p, kind="stable"), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return adjusted.clip(max=1)


def samples_needed(lead: float, deviation: float, level: float) -> float:
    """For a paired test at `level` to find this lead four times in five."""
    from scipy.special import ndtri

    critical = ndtri(1 - level / 2)
    return float(((critical + ndtri(POWER)) * deviation / lead) ** 2 + critical**2 / 2)


def kendall(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Tau-b along the last axis. Values that differ only by rounding tie, and so does NaN."""
    first, second = np.triu_indices(a.shape[-1], 1)
    x, y = (
        np.nan_to_num(
            np.sign(v[..., first] - v[..., second]) * ~np.isclose(v[..., first], v[..., second], ROUNDING, 0)
        )
        for v in (a, b)
    )
    with np.errstate(invalid="ignore"):
        return (x * y).sum(-1) / np.sqrt((x * x).sum(-1) * (y * y).sum(-1))
