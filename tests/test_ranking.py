import numpy as np
import pandas as pd
import pytest
from scipy import stats

from xaibench import Column
from xaibench.harness.results.ranking import head_to_head, leaderboard, ranks
from xaibench.harness.results.statistics import LEVEL, holm, intervals, samples_needed, share_intervals
from xaibench.harness.running.looks import look_sizes

HIGHER = Column("higher")


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_intervals_match_scipy_and_share_their_resamples(random):
    sample = random.exponential(size=200)
    low, high = intervals(np.stack([sample, sample + 1], axis=1), seed=0)
    expected = stats.bootstrap([sample], np.mean, method="BCa", rng=1).confidence_interval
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


@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        (lambda random, size: random.normal(size=size), 0),
        (lambda random, size: random.exponential(size=size), 1),
        (lambda random, size: random.beta(0.5, 2, size), 0.2),
        (lambda random, size: (random.random(size) < 0.9).astype(float), 0.9),
    ],
)
def test_intervals_cover_the_mean_of_100_samples(draw, mean, random):
    values = draw(random, (100, 3000))
    low, high = share_intervals(values) if mean == 0.9 else intervals(values, 0)
    assert 0.93 <= np.mean((low <= mean) & (mean <= high)) <= 0.97


@pytest.mark.parametrize("count", [2, 3, 5])
def test_a_few_samples_get_students_interval(count, random):
    values = random.normal(size=count)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert np.ravel(intervals(values[:, None], 0)) == pytest.approx(expected)


def test_ten_hits_in_ten_leave_doubt():
    scores = pd.DataFrame(
        {"dataset": "d", "model": "m", "method": "a", "metric": "hit", "sample": range(10), "value": 1.0}
    )
    row = leaderboard(scores, {"hit": HIGHER}, 0).iloc[0]
    assert (row["low"], row["high"]) == pytest.approx((10 / (10 + 1.96**2), 1), abs=1e-3)


@pytest.mark.parametrize("looks", [[20], look_sizes(8, 200)])
@pytest.mark.parametrize("kind", ["normal", "hits"])
def test_equal_methods_are_rarely_separated_at_any_look(looks, kind, random):
    def separated():
        values = random.normal(size=(looks[-1], 1)) + random.normal(size=(looks[-1], 5))
        table = pd.DataFrame(values if kind == "normal" else values > 0.5).astype(float)
        return any(ranks(table[:size], HIGHER, LEVEL / len(looks)).max() > 1 for size in looks)

    assert looks in ([20], [8, 16, 32, 64, 128, 200])
    assert np.mean([separated() for _ in range(300)]) <= 0.05


def test_head_to_head_matches_scipy(random):
    table = pd.DataFrame(random.normal([0, 0.5, 0.1], size=(30, 3)), columns=list("abc"))
    row = head_to_head(table, Column("lower")).set_index(["method", "other"]).loc["a", "b"]
    expected = stats.ttest_rel(table["b"], table["a"])
    assert (row["low"], row["high"], row["p"]) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )
    assert row["wins"] == (table["a"] < table["b"]).sum() == 30 - row["losses"]
    assert holm(np.array([0.04, 0.01, 0.03, 0.6])) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_the_samples_needed_find_the_lead_four_times_in_five(random):
    count = round(samples_needed(0.3, 1, 0.005))
    found = stats.ttest_1samp(random.normal(0.3, size=(count, 2000)), 0).pvalue <= 0.005
    assert found.mean() == pytest.approx(0.8, abs=0.03)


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
