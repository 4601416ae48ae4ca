import numpy as np
import pandas as pd
import pytest
from scipy import stats

from xaibench import Column
from xaibench.harness.ranking import intervals, ranks

HIGHER = Column("higher")


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_intervals_match_scipy_and_share_their_resamples(random):
    sample = random.exponential(size=200)
    low, high = intervals(np.stack([sample, sample + 1], axis=1), seed=0)
    expected = stats.bootstrap([sample], np.mean, method="percentile", rng=1).confidence_interval
    assert (low[0], high[0]) == pytest.approx(expected, abs=0.015)
    assert (low[1], high[1]) == pytest.approx((low[0] + 1, high[0] + 1))


def test_one_sample_has_no_interval_and_separates_nothing():
    assert np.isnan(intervals(np.array([[1.0, np.nan]]), 0)).all()
    assert list(ranks(pd.DataFrame({"a": [1.0], "b": [0.0]}), HIGHER)) == [1, 1]


def test_two_methods_are_separated_exactly_when_the_paired_test_says_so(random):
    for _ in range(40):
        a = random.normal(size=12) * 5
        b = a + random.normal(0.6, size=12)
        separated = ranks(pd.DataFrame({"a": a, "b": b}), HIGHER).nunique() == 2
        assert separated == (stats.ttest_rel(a, b).pvalue <= 0.05)


def test_equal_methods_are_rarely_separated(random):
    assert (
        np.mean([ranks(pd.DataFrame(random.normal(size=(20, 5))), HIGHER).max() > 1 for _ in range(300)])
        < 0.08
    )


def test_ranks_follow_direction_and_never_contradict_the_means(random):
    table = pd.DataFrame(random.normal([3, 3, 1, 0], [0.1, 0.1, 0.1, 50], size=(30, 4)))
    table[3] -= table[3].mean()
    assert list(ranks(table, HIGHER)) == [1, 1, 3, 3]
    assert list(ranks(-table, Column("lower"))) == [1, 1, 3, 3]


def test_a_method_does_not_rise_by_failing_on_hard_samples(random):
    quality = np.linspace(0, 1, 60)
    table = pd.DataFrame(
        {"honest": quality, "picky": np.where(quality > 0.6, quality, np.nan), "absent": np.nan}
    )
    assert table["picky"].mean() > table["honest"].mean()
    assert list(ranks(table, HIGHER)) == [1, 2, pd.NA]
