"""Known answers for each metric, and the rules that they all follow."""

import time

import numpy as np
import pytest
import torch
from scipy import stats

import xaibench
from tests.networks import linear, mlp, statuses, values
from xaibench import compare, score
from xaibench.metrics.order import spearman

ALL = ["fidelity", "occlusion_fidelity", "sparsity", "contrastivity", "sanity"]


def test_fidelity_by_hand():
    model, x = linear([[4.0, 1.0, -1.0, 2.0], [0.0] * 4]), torch.ones(1, 4)
    result = score(model, x, {"true": model.weight[:1]}, [{"name": "fidelity", "steps": 4}])
    deletion, insertion = (
        np.trapezoid(stats.logistic.cdf(z), dx=0.25) for z in ([6, 2, 0, -1, 0], [0, 4, 6, 7, 6])
    )
    for metric, area in {
        "deletion": deletion,
        "insertion": insertion,
        "fidelity": insertion - deletion,
    }.items():
        assert values(result, "true", metric) == pytest.approx([area], abs=1e-6)


def test_fidelity_removes_whole_pixels(cnn, images):
    maps = torch.randn_like(images)
    result = score(cnn, images, {"mine": maps}, [{"name": "fidelity", "steps": 8}])
    order, x, target = (
        maps[1].sum(0).flatten().argsort(descending=True),
        images[1:2].clone(),
        cnn(images)[1].argmax(),
    )
    curve = []
    for removed in range(0, 257, 32):
        x.view(3, -1)[:, order[:removed]] = 0
        curve.append(cnn(x).softmax(1)[0, target].item())
    assert values(result, "mine", "deletion")[1] == pytest.approx(np.trapezoid(curve, dx=1 / 8), abs=1e-5)


def test_fidelity_is_zero_for_random_and_changes_sign_with_the_order():
    model, x = linear(torch.randn(2, 16)), torch.randn(300, 16)
    true = xaibench.Explainer(model, "input_x_gradient")(x)
    result = score(model, x, {"true": true, "reversed": -true})
    np.testing.assert_allclose(
        values(result, "true", "fidelity"), -values(result, "reversed", "fidelity"), atol=1e-6
    )
    board = result.leaderboard.query("metric == 'fidelity'").set_index("method")
    assert abs(board.loc["random", "mean"]) < 0.03
    assert board["rank"].to_dict() == {"true": 1, "random": 2, "reversed": 3}


def test_salient_sets_by_hand():
    model, x = linear([[1.0, 1.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 1.0]]), torch.ones(2, 5)
    own = torch.tensor([[10.0, 0.3, 0.15, -30.0, 0.0]] * 2)  # salient above 0.2: features 0 and 1
    rival = torch.tensor([[0.0, 20.0, 0.0, 0.0, 1.0]] * 2)  # features 1 and 4
    for labels, lost in [(None, [1, 1]), ([0, 1], [1, -1])]:
        result = score(model, x, {"m": own}, ALL[1:4], rival_maps={"m": rival}, labels=labels)
        assert list(values(result, "m", "occlusion_fidelity")) == lost
    for metric, expected in {"contrastivity": 2 / 3, "sparsity": 2 / 5, "occluded_share": 2 / 5}.items():
        assert values(result, "m", metric) == pytest.approx([expected] * 2)


def test_random_occlusion_removes_as_many_features():
    # The prediction flips exactly when feature 0 goes, so a random 3 of 10 flip it 30% of the time.
    model = linear([[1.0] + [0.0] * 9, [0.0] * 10], torch.tensor([0.0, 0.5]))
    maps = (torch.arange(10) < 3).float().expand(400, 10)
    result = score(
        model, 1 + torch.rand(400, 10), {"m": maps}, ["occlusion_fidelity"], rival_maps={"m": maps}
    )
    assert values(result, "m", "occlusion_fidelity").mean() == 1
    assert values(result, "m", "random_occlusion").mean() == pytest.approx(0.3, abs=0.07)


def test_gini_is_the_mean_absolute_difference():
    maps = torch.randn(5, 6)
    size = maps.abs().double()
    expected = (size[:, :, None] - size[:, None]).abs().mean((1, 2)) / (2 * size.mean(1))
    result = score(mlp(), torch.randn(5, 6), {"m": maps}, ["sparsity"])
    np.testing.assert_allclose(values(result, "m", "gini"), expected)
    assert all("rival_maps" in status for status in statuses(result, "m", "sparsity"))


def test_spearman_matches_scipy_with_ties_and_padding():
    a, b = torch.randint(5, (2, 20, 30)).float()
    counts = torch.randint(10, 31, (20,))
    expected = [stats.spearmanr(a[row, :n], b[row, :n])[0] for row, n in enumerate(counts)]
    np.testing.assert_allclose(spearman(a, b, torch.arange(30) < counts[:, None]), expected, atol=1e-12)


def test_noise_wins_neither_sanity_nor_contrastivity(cnn, images):
    @xaibench.method("global_noise")
    def global_noise(probe):
        return torch.rand_like(probe.x)

    result = compare(cnn, images, ["global_noise", "input_x_gradient"], ["sanity", "contrastivity"])
    for method in ("global_noise", "random"):
        assert values(result, method, "sanity") == pytest.approx([1, 1, 1])
        assert not values(result, method, "contrastivity").any()
    assert values(result, "input_x_gradient", "sanity").max() < 0.5
    assert result.leaderboard.query("metric == 'sanity'")["rank"].isna().all()


def test_sanity_cascades_from_the_output_with_the_same_weights_and_target_for_all(cnn, images):
    seen = {"a": [], "b": []}
    for name, calls in seen.items():

        @xaibench.method(name)
        def spy(probe, calls=calls):
            calls.append((probe.module.model.state_dict(), probe.target.tolist()))
            return probe.x

    compare(cnn, images, ["a", "b"], [{"name": "sanity", "stages": 5}])
    order = ["head", "down", "norm", "branch", "stem"]
    for depth, (weights, target) in enumerate(seen["a"]):
        changed = [
            n for n in order if not torch.equal(weights[f"{n}.weight"].cpu(), cnn.get_submodule(n).weight)
        ]
        assert changed == order[:depth] and target == cnn(images).argmax(1).tolist()
        torch.testing.assert_close(weights, seen["b"][depth][0])
    assert len(seen["a"]) == 6


def test_runtime_counts_passes_and_shares_nothing(cnn, images):
    @xaibench.method("slow")
    def slow(probe):
        ballast = torch.ones(2**20, device=probe.x.device)
        time.sleep(0.02)
        return probe.x * ballast[0]

    methods = [{"name": "ig", "steps": 7}, {"name": "captum_ig", "steps": 7}, "occlusion", "gradcam", "slow"]
    result = compare(cnn, images[:2], methods, ["fidelity", "runtime"], features="patch:4")
    passes = {"ig": (7, 7), "captum_ig": (7, 7), "occlusion": (17, 0), "gradcam": (1, 1), "random": (0, 0)}
    for method, (forward, backward) in passes.items():
        assert set(values(result, method, "forward_passes")) == {forward}
        assert set(values(result, method, "backward_passes")) == {backward}
    assert values(result, "slow", "seconds").min() >= 0.02
    assert values(result, "slow", "peak_memory") == pytest.approx([4, 4], abs=0.1)
    assert (
        values(result, "ig", "setup_seconds").min() > 0 and not values(result, "slow", "setup_seconds").any()
    )


@pytest.mark.parametrize(("module", "expected"), [("xaibench.", [12, 0, 0, 0]), ("plugin", [12] * 4)])
def test_one_masked_pass_serves_both_classes_and_all_built_in_methods(cnn, images, module, expected):
    counts = []

    def counting(probe):
        before = probe.passes["forward"]
        logits = probe.masked(torch.eye(4).expand(len(probe), 4, 4))
        counts.append(probe.passes["forward"] - before)
        return logits

    counting.__module__ = module
    xaibench.method("counting")(counting)
    compare(cnn, images, ["counting", {"name": "counting", "label": "again"}], ALL[2:4], features="patch:8")
    assert counts == expected


def test_a_bad_map_spoils_only_its_own_sample(cnn, images):
    maps = torch.randn_like(images)
    clean = score(cnn, images, {"m": maps.clone()})
    maps[1, 0, 0, 0] = torch.nan
    result = score(cnn, images, {"m": maps})
    assert statuses(result, "m", "fidelity") == [
        "ok",
        "failed: FloatingPointError: the map holds NaN or infinity",
        "ok",
    ]
    expected = values(clean, "m", "fidelity") * [1, np.nan, 1]
    np.testing.assert_allclose(values(result, "m", "fidelity"), expected, atol=1e-6)


def test_a_constant_map_is_marked_and_gets_no_credit_from_raster_order():
    model, x = linear([[5.0] + [0.0] * 15, [0.0] * 16]), 1 + torch.rand(200, 16)
    maps = {"zeros": 0 * x, "ones": 0 * x + 1}
    result = score(model, x, maps, ALL[:4], rival_maps=maps)
    assert set(statuses(result, "ones", "fidelity")) == {"constant map"}
    assert abs(values(result, "ones", "fidelity").mean()) < 0.06
    np.testing.assert_array_equal(values(result, "zeros", "fidelity"), values(result, "ones", "fidelity"))
    for metric in ("sparsity", "gini", "contrastivity", "occlusion_fidelity"):
        assert np.isnan(values(result, "zeros", metric)).all()
        assert statuses(result, "zeros", metric)[0].startswith("undefined: ")


def test_a_value_depends_on_neither_batch_nor_method_order(cnn):
    x = torch.nn.functional.interpolate(torch.randn(4, 3, 4, 4), scale_factor=4, mode="bilinear")
    methods, options = ["occlusion", {"name": "lime", "samples": 30}, "saliency"], {"features": "slic:12"}
    together = compare(cnn, x, methods, ALL, **options).scores.set_index(["sample", "method", "metric"])
    for row in (0, 3):
        alone = compare(cnn, x[[row]], methods[::-1], ALL, **options).scores.set_index(["method", "metric"])
        np.testing.assert_allclose(
            alone["value"], together.loc[str(row)].loc[alone.index, "value"], atol=1e-4
        )
        assert alone["value"].notna().mean() > 0.9
