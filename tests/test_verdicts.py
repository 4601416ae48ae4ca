"""Verdicts, sweeps, sampling until separated, and differences between runs, on scores that the tests set."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from scipy.stats import kendalltau
from sklearn.linear_model import LinearRegression

import xaibench
from tests.networks import linear
from xaibench import Column, InputError
from xaibench.outputs.summary import summarise

METHODS = "{name: made, merit: 1.02, cost: 3, label: slow}, {name: made, merit: 1, cost: 1, label: quick}"


@pytest.fixture(autouse=True)
def made():
    """A method's scores are its merit, its cost, its merit under another fill, and its sanity value."""
    rows = torch.rand(300, 4, generator=torch.Generator().manual_seed(0))
    xaibench.dataset("rows")(lambda: [xaibench.Sample(str(at), row) for at, row in enumerate(rows)])

    @xaibench.model("sum")
    def model(*, weight: float = 1):
        return linear([[float(weight)] * 4])

    @xaibench.method("made")
    def method(
        probe, *, merit: float = 0, cost: float = 1, other: float = 0, blind: float = 0, fails: bool = False
    ):
        noise = probe.noise(probe.owner) - probe.noise(probe.owner + "'")
        return (
            probe.x.new_tensor([merit, cost, other, blind]) + noise * noise.new_tensor([1, 0.01, 1, 0.1])
        ) / (not fails)

    columns = {
        "merit": Column("higher"),
        "seconds": Column("lower", role="cost"),
        "blind": Column("lower", passes_below=0.5),
    }

    @xaibench.metric("merit", columns=columns)
    def metric(probe, scores, *, fill: str = "baseline"):
        return {
            "merit": scores[:, 0 if fill == "baseline" else 2],
            "seconds": scores[:, 1],
            "blind": scores[:, 3],
        }


def run(methods=METHODS, metrics="merit", models="sum", samples=40, out="results", **options):
    text = f"{{samples: {samples}, datasets: [rows], models: [{models}],"
    text += f" methods: [{methods}], metrics: [{metrics}]}}"
    Path("s.yaml").write_text(text)
    return xaibench.run("s.yaml", track=False, out=out, **options)


def findings(result):
    return " ".join(summarise(result).findings)


def test_the_verdict_names_the_best_the_cheapest_tied_and_the_untrustworthy():
    more = "{name: made, merit: 1.01, cost: 0.1, blind: 0.9, label: blind},"
    more += " {name: made, merit: 0.5, cost: 9, label: weak}"
    result = run(f"{METHODS}, {more}, {{name: made, merit: 0.4, cost: 0.01, label: poor}}")
    (verdict,), text = result.verdicts, findings(result)
    assert (
        set(verdict.leaders) == {"slow", "quick", "blind"}
        and verdict.cheapest == "quick"
        and verdict.insane == ["blind"]
    )
    assert verdict.beats_random == {"slow": True, "quick": True, "blind": True, "weak": False, "poor": False}
    assert (
        verdict.front[:2] == ["poor", "blind"]
        and verdict.front[-1] == verdict.best
        and "weak" not in verdict.front
    )
    assert "Cheapest of these that fail no sanity check: quick" in text and "samples will show it" in text
    assert "beat random: " in text and "With only" not in text


def test_a_leader_that_is_not_shown_to_beat_random_is_not_recommended():
    @xaibench.method("erratic")
    def erratic(probe):
        return probe.x.new_tensor([[21 - int(sample) % 2 * 40, 0.1, 0, 0] for sample in probe.batch.ids])

    result = run("{name: made, merit: 1.5}, erratic", samples=300)
    assert set(result.verdicts[0].leaders) == {"made", "erratic"}
    assert "Cheapest of these that beat random: made" in findings(result)


@pytest.mark.parametrize(
    ("samples", "said"), [(1, "One sample shows nothing"), (5, "With only 5 samples, a lead of up to about")]
)
def test_few_samples_say_how_little_they_show(samples, said):
    assert said in findings(run(samples=samples))


def test_a_list_is_a_sweep_and_a_second_fill_is_compared():
    result = run("{name: made, merit: [1, 2], other: [0, 3]}", "{name: merit, fill: [baseline, other]}")
    means = result.leaderboard.pivot(index="method", columns="metric", values="mean")
    first, second = means["merit(fill=baseline)"].drop("random"), means["merit(fill=other)"].drop("random")
    assert first.round().to_dict() == {f"made(merit={m} other={o})": m for m in (1, 2) for o in (0, 3)}
    ((fill, tau, leaders),) = result.verdicts[0].other_fills
    assert (
        fill == "other"
        and tau == pytest.approx(kendalltau(first, second)[0])
        and all("other=3" in name for name in leaders)
    )
    agreement = result.agreement.set_index(["metric", "other"])["tau"]
    assert agreement["merit(fill=baseline)", "merit(fill=other)"] == pytest.approx(
        kendalltau(means["merit(fill=baseline)"], means["merit(fill=other)"])[0]
    )
    flipped = run(
        "{name: made, merit: 2, label: a}, {name: made, other: 2, label: b}",
        "{name: merit, fill: [baseline, other]}",
    )
    assert "does not survive the fill other: there b would lead" in findings(flipped)


def test_a_parameter_that_takes_a_list_is_no_sweep_and_a_bad_value_is_named(cnn, images):
    metrics = [
        {"name": "sufficiency", "shares": [0.1, 0.5]},
        {"name": "comprehensiveness", "shares": [[0.1], [0.2, 0.5]]},
    ]
    result = xaibench.compare(
        cnn, images, [{"name": "ig", "steps": [2, 4]}], metrics, features="patch:8", control=False
    )
    assert set(result.leaderboard["method"]) == {"ig(steps=2)", "ig(steps=4)"} and len(result.columns) == 3
    for steps, message in (
        ([2, 0], "steps.*not 0"),
        (list(range(1, 300)), "limit is 256"),
        ([2, 2], "listed twice"),
    ):
        with pytest.raises(InputError, match=message):
            xaibench.compare(cnn, images, [{"name": "ig", "steps": steps}])


def test_average_ranks_share_tied_places():
    result = run(f"{METHODS}, {{name: made, merit: -1}}", models="{name: sum, weight: [1, 2]}")
    average = result.average_ranks.query("metric == 'merit'").set_index("method")
    assert average["rank"].to_dict() == {"slow": 1.5, "quick": 1.5, "random": 3, "made": 4} and set(
        average["boards"]
    ) == {2}


def test_until_separated_stops_at_the_first_look_that_parts_the_leaders(command):
    methods = "{name: made, merit: 1.3, label: a}, {name: made, merit: 1, label: b}"
    result = run(methods, samples=8, until_separated=True, max_samples=256)
    (facts,) = result.manifest["boards"]
    assert facts["looks"] == [8, 16, 32, 64, 128, 256] and facts["level"] == pytest.approx(0.05 / 6)
    assert (
        8 < facts["samples"] < 256 and result.verdicts[0].leaders == ["a"] and "led alone" in findings(result)
    )
    fixed = run(methods, samples=facts["samples"])
    assert (
        fixed.scores.equals(result.scores) and fixed.manifest["boards"][0]["data_hash"] == facts["data_hash"]
    )
    assert (fixed.leaderboard["low"] >= result.leaderboard["low"]).all()

    run("{name: made, merit: 2, label: a}, {name: made, merit: 2, cost: 2, label: b}", samples=8)
    status, output = command("run", "s.yaml", "--until-separated", "--no-track")
    assert status == 0 and "Sampling stopped at 300, where the data ended" in output


def test_equal_scores_end_the_sampling_only_if_the_maps_are_equal():
    xaibench.metric("hit", direction="higher")(lambda probe, scores: (scores[:, 0] > 1.5).double())
    options = {"metrics": "hit", "samples": 16, "until_separated": True, "max_samples": 32}
    different = run("{name: made, merit: 3, label: a}, {name: made, merit: 4, label: b}", **options)
    assert "stopped at 32, where --max-samples caps it" in findings(different)
    assert "stopped at 16, where the leaders had the same maps" in findings(run("ig, deeplift", **options))


@pytest.mark.parametrize(
    ("change", "status", "expected"),
    [
        ("merit: 1", 0, "no significant change"),
        ("merit: 1.2", 0, "1 better"),
        ("merit: 0.8", 1, "1 worse"),
        ("merit: 1, cost: 1.1", 0, "no significant change"),
        ("merit: 1, cost: 2", 1, "cost was 1, and is 2"),
        ("merit: 1, fails: true", 1, "40 samples lost their score"),
    ],
)
def test_diff_finds_what_changed(change, status, expected, command):
    run("{name: made, merit: 1}", out="a")
    run(f"{{name: made, {change}}}, saliency", out="b")
    code, output = command("diff", "a/s", "b/s")
    assert code == status and expected in output and "Only the second run has the methods saliency" in output


@pytest.mark.parametrize(
    ("other", "said"),
    [
        ({"samples": 20}, "the number of samples: 40 against 20"),
        ({"models": "{name: sum, weight: 2}"}, "the model's weights"),
        ({"metrics": "{name: merit, fill: other}"}, "the metric merit: its fill: baseline against other"),
        ({"models": "{name: sum, label: new}"}, "the data sets and models"),
    ],
)
def test_diff_refuses_runs_that_are_not_comparable(other, said, command):
    run(out="a")
    run(out="b", **other)
    status, output = command("diff", "a/s", "b/s")
    assert status == 2 and said in output


def test_diff_leaves_out_timings_of_other_hardware():
    before, after = run("{name: made, cost: 1}", out="a"), run("{name: made, cost: 5}", out="b")
    assert xaibench.diff(before, after).regressed
    Path("b/s/manifest.json").write_text(json.dumps(after.manifest | {"hardware": "abacus"}))
    difference = xaibench.diff("a/s", "b/s")
    assert (
        not difference.regressed
        and isinstance(difference.changes, pd.DataFrame)
        and "hardware" in " ".join(difference.notes)
    )


def scored(**values):
    """A result whose methods have these values, where NaN is no score."""
    xaibench.metric("first", direction="higher")(
        lambda probe, scores: scores[:, 0].where(scores[:, 1] == 0, torch.nan)
    )
    tables = {name: torch.tensor(own, dtype=torch.float)[:, None] for name, own in values.items()}
    maps = {
        name: torch.cat([own.nan_to_num(), own.isnan(), own.isfinite()], 1) for name, own in tables.items()
    }
    x = torch.ones_like(next(iter(maps.values())))
    return xaibench.score(linear([[1.0] * 3]), x, maps, ["first"], control=False)


def test_a_method_that_only_inherits_its_rank_is_not_called_worse():
    result = scored(a=[2, 3, 4, 5, 6, 7], b=[1.9, 2.9, 3.91, 4.9, 5.9, 6.9], noisy=[9, -9, 8, -8, 7, 9])
    assert list(result.leaderboard["rank"]) == [1, 2, 2] and not result.verdicts[0].separated
    assert "not shown to be worse than a: noisy" in findings(result)


def test_the_table_starts_with_the_verdicts_best_and_shows_its_lead():
    summary = summarise(scored(patchy=[9] + [torch.nan] * 3, whole=[1, -1, 2, 3]))
    assert next(iter(summary.rows)) == summary.verdict.best == "whole"
    close = torch.linspace(0.4, 0.6, 9)
    rows = summarise(scored(a=(close + 0.002).tolist(), b=close.tolist())).rows
    assert [rows[name]["first"].mean for name in "ab"] == ["0.502", "0.500"]


def test_a_method_that_is_worse_than_random_and_a_fill_that_parts_nothing_are_named():
    result = run(
        "{name: made, merit: 2, other: 0.5, label: a}, {name: made, merit: -2, other: 0.5, label: b}",
        "{name: merit, fill: [baseline, other]}",
    )
    assert "Worse than random: b." in findings(result) and "other, all methods tie" in findings(result)


def test_results_made_in_python_are_shown_and_compared_only_like_with_like(tmp_path):
    x = torch.randn(8, 4, generator=torch.Generator().manual_seed(0))

    def compare(weight=1.0, x=x, **settings):
        return xaibench.compare(linear([[weight, 2, 3, 4.0]]), x, ["ig"], ["fidelity"], **settings)

    (first := compare()).write_views(tmp_path)
    assert all(
        "Best on fidelity: ig" in view for view in (first._repr_html_(), first.to_markdown(), first.to_html())
    )
    assert xaibench.diff(first, compare()).changes.empty
    others = {"weight": 5.0, "x": x + 1, "baseline": 2.0, "target": 0, "features": torch.tensor([0, 0, 1, 2])}
    for name, value in others.items():
        with pytest.raises(InputError, match="not comparable"):
            xaibench.diff(first, compare(**{name: value}))


def test_diff_tells_two_fitted_estimators_apart():
    x = torch.rand(20, 3, generator=torch.Generator().manual_seed(0)).numpy()
    first, second = (
        xaibench.compare(
            LinearRegression().fit(x, x[:, column]), x, ["occlusion"], ["fidelity"], background=x
        )
        for column in (0, 1)
    )
    with pytest.raises(InputError, match="weights"):
        xaibench.diff(first, second)
