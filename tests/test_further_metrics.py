"""Known answers for the metrics beyond the core, for Shapley values, and for the image fills."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torchvision.transforms.functional import gaussian_blur

import xaibench
from benchmarks.references import road_by_sparse_solve
from tests import networks
from tests.graphs import graph_model, random_graph
from tests.networks import distance, linear, mlp, statuses
from tests.texts import reviews, save_rows
from xaibench import Explainer, NotApplicable, compare, score
from xaibench.harness.arguments.caller import Caller
from xaibench.modalities.image.road import impute

BY_DROPS = ["faithfulness_correlation", "infidelity", "monotonicity", "completeness"]
BY_TRUTH = ["pointing_game", "mass_accuracy", "rank_accuracy", "auroc", "auprc"]


def values(*arguments):
    return list(networks.values(*arguments))


@pytest.fixture
def additive():
    """A linear model, inputs, and their true maps for class 0."""
    weight, x = torch.randn(2, 12), torch.randn(20, 12)
    return linear(weight, torch.randn(2)), x, weight[0] * x


def test_the_true_map_of_a_linear_model_is_perfect_and_its_reverse_is_not(additive):
    model, x, true = additive
    result = score(
        model, x, {"true": true, "triple": 3 * true, "reverse": -true}, [*BY_DROPS, "shapley_error"], target=0
    )
    expected = {
        "faithfulness_correlation": (1, 1, -1),
        "monotonicity": (1, 1, -1),
        "completeness": (0, 2, 2),
        "shapley_error": (0, 2, 2),
        "infidelity": (0, 0),
    }
    for metric, figures in expected.items():
        for name, figure in zip(("true", "triple", "reverse"), figures, strict=False):
            assert values(result, name, metric) == pytest.approx([figure] * len(x), abs=1e-3)
    assert min(values(result, "reverse", "infidelity")) > 0.01


def test_correlation_and_infidelity_by_hand():
    model, x, maps, seen = mlp(), torch.randn(1, 6), torch.rand(1, 6), []

    @xaibench.metric("subsets")
    def subsets(probe, scores):
        seen.extend(probe.noise(f"subset {k}")[0].argsort()[:2] for k in range(10))
        return scores[:, 0]

    settings = {"subsets": 10, "share": 0.3}
    metrics = ["subsets", *({"name": name, **settings} for name in BY_DROPS[:2]), "monotonicity"]
    result = score(model, x, {"m": maps}, metrics, target=1, control=False)

    def drop(removed):
        return float((model(x) - model(x.index_fill(1, removed, 0)))[0, 1].detach())

    sums, drops = np.array([float(maps[0, own].sum()) for own in seen]), np.array(list(map(drop, seen)))
    scale = max(0, np.linalg.lstsq(sums[:, None], drops)[0][0])
    assert values(result, "m", BY_DROPS[0]) == pytest.approx([stats.pearsonr(sums, drops)[0]], abs=1e-4)
    assert values(result, "m", "infidelity") == pytest.approx(
        [np.mean((scale * sums - drops) ** 2)], rel=1e-3
    )
    singles = list(map(drop, torch.arange(6)))
    assert values(result, "m", "monotonicity") == pytest.approx([stats.spearmanr(maps[0], singles)[0]])


def test_what_does_not_vary_has_no_correlation(additive):
    model, x, true = additive
    result = score(
        model, x, {"flat": torch.full_like(true, 0.1), "none": 0 * true}, [*BY_DROPS, "complexity"]
    )
    for metric in ("faithfulness_correlation", "monotonicity"):
        assert np.isnan(values(result, "flat", metric)).all()
    assert values(result, "flat", "complexity") == pytest.approx([math.log(12)] * len(x))
    assert np.isnan(values(result, "none", "complexity")).all()
    assert values(result, "none", "completeness") == pytest.approx([1] * len(x))


def test_complexity_is_scipys_entropy(additive):
    model, x, true = additive
    assert values(score(model, x, {"m": true}, ["complexity"]), "m", "complexity") == pytest.approx(
        stats.entropy(true.abs(), axis=1), rel=1e-5
    )


def test_max_sensitivity_of_known_maps():
    xaibench.method("itself")(lambda probe: probe.x)
    x = torch.tensor([[0.0, 5.0] * 1000])
    result = compare(
        linear(torch.randn(2, 2000)), x, ["itself", "saliency"], [{"name": "max_sensitivity", "radius": 0.1}]
    )
    uniform = 0.1 * 5 / math.sqrt(3)  # the root mean square of each element's noise
    assert values(result, "itself", "max_sensitivity") == pytest.approx([uniform / math.sqrt(12.5)], rel=0.04)
    assert values(result, "saliency", "max_sensitivity") == values(result, "random", "max_sensitivity") == [0]


def test_efficient_sanity_is_the_rise_of_the_histograms_entropy():
    model, x, maps = mlp(300), torch.randn(1, 300), []

    @xaibench.method("kept")
    def kept(probe):
        maps.append(probe.gradient() ** (1 if probe.altered else 5))
        return maps[-1]

    result = compare(model, x, ["kept"], ["efficient_sanity"])
    before, after = (stats.entropy(np.histogram(own.double(), 100)[0]) for own in maps)
    assert (
        values(result, "kept", "efficient_sanity") == pytest.approx([after / before - 1]) and after > before
    )
    assert values(result, "random", "efficient_sanity") == [0]


def test_label_sanity_trains_again_on_shuffled_labels(tmp_path):
    trained = []

    @xaibench.dataset("signs")
    def signs():
        rows = torch.randn(300, 40)
        return [xaibench.Sample(str(at), row, int(row[:20].sum() > 0)) for at, row in enumerate(rows)]

    @xaibench.model("means")
    def means(training_set):
        x, targets = torch.stack([s.data for s in training_set.samples]), torch.tensor(training_set.targets)
        trained.append((targets, torch.stack([x[targets == k].mean(0) for k in (0, 1)])))
        return linear(trained[-1][1])

    (tmp_path / "s.yaml").write_text("{datasets: [signs], models: [means], methods: [saliency], samples: 3}")
    result = xaibench.run("s.yaml", metrics=["label_sanity"], track=False)
    (targets, weights), (dealt, other) = trained
    assert targets.sum() == dealt.sum() and 0.3 < (targets == dealt).float().mean() < 0.7
    expected = [
        abs(stats.spearmanr(weights[k].abs(), other[k].abs())[0]) for k in result.predictions["predicted"]
    ]
    assert values(result, "saliency", "label_sanity") == pytest.approx(expected)
    assert values(result, "random", "label_sanity") == pytest.approx([1] * 3)
    given = compare(mlp(), torch.randn(1, 6), ["saliency"], ["label_sanity"])
    assert "that xaibench trains" in min(statuses(given, "saliency", "label_sanity"))


def test_label_sanity_fits_trees_again_and_reaches_methods_that_train(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "{datasets: [{name: known_terms, size: 300}], models: [{name: gbm, trees: 20}], samples: 12, "
        "methods: [shap_tree, shapley_exact, {name: shapley_regression, fits: 20}]}"
    )
    result = xaibench.run("s.yaml", metrics=["label_sanity"], track=False)
    for method in ("shap_tree", "shapley_exact", "shapley_regression"):  # on the true labels, each gives 1
        assert np.mean(values(result, method, "label_sanity")) < 0.6


def test_label_sanity_of_a_built_in_text_model(tmp_path):
    save_rows(tmp_path / "reviews.csv", reviews())
    suite = (
        "{datasets: [{name: text_file, path: reviews.csv}], models: [{name: cnn, epochs: 2}], methods: [lrp]}"
    )
    (tmp_path / "s.yaml").write_text(suite)
    result = xaibench.run("s.yaml", samples=8, metrics=["label_sanity"], track=False)
    assert not result.failed and np.mean(values(result, "lrp", "label_sanity")) < 0.8


def test_truth_metrics_by_hand():
    graphs = [
        random_graph(5, node_mask=torch.tensor([1, 1, 0, 0, 0])),
        random_graph(3, node_mask=torch.zeros(3)),
    ]
    maps = [torch.tensor([3.0, -2.0, 3.0, 3.0, 1.0]), torch.rand(3)]
    ranked = [torch.tensor([5.0, 1.0, 4.0, 3.0, 2.0]), torch.rand(3)]
    result = score(graph_model("gcn"), graphs, {"tied": maps, "ranked": ranked}, BY_TRUTH)
    expected = {"pointing_game": 1 / 3, "marked_share": 2 / 5, "mass_accuracy": 5 / 12}
    for metric, figure in expected.items():
        assert values(result, "tied", metric) == pytest.approx([figure, math.nan], nan_ok=True)
    assert values(result, "ranked", "rank_accuracy") == pytest.approx([0.5, math.nan], nan_ok=True)


def test_every_fidelity_and_truth_metric_prefers_the_true_map():
    """Only the marked nodes have features, and the model sums those."""

    class Total(nn.Module):
        def forward(self, x, edge_index):
            return torch.stack([x.sum() - 4, torch.tensor(0.0)])

    graphs = [random_graph(20, seed, node_mask=torch.arange(20) % 4 == 0) for seed in range(24)]
    for graph in graphs:
        graph.x *= 0.5 * graph.node_mask[:, None]
    true = [graph.x.sum(1) for graph in graphs]
    maps = {"true": true, "reverse": [own.max() - own for own in true]}
    metrics = ["fidelity", "comprehensiveness", "sufficiency", *BY_DROPS, *BY_TRUTH, "occlusion_fidelity"]
    rivals = {name: [0 * own for own in true] for name in maps}
    result = score(Total(), graphs, maps, metrics, rival_maps=rivals, target=0)
    means = result.leaderboard.pivot(index="metric", columns="method", values="mean")
    for name, column in result.columns.items():
        if column.direction and name != "occlusion_fidelity":
            merit = means.loc[name] * (1 if column.direction == "higher" else -1)
            assert merit["true"] > max(merit["random"], merit["reverse"]), name
    assert means["true"]["occlusion_fidelity"] > means["true"]["random_occlusion"]


def test_scores_do_not_depend_on_the_batch_or_its_padding():
    model, graphs = (
        graph_model("gin"),
        [random_graph(n, n, node_mask=torch.arange(n) < 2) for n in (5, 9, 30)],
    )
    metrics = [*BY_DROPS, *BY_TRUTH, "complexity", "max_sensitivity", "efficient_sanity"]
    together, alone = (compare(model, part, ["deeplift"], metrics).scores for part in (graphs, graphs[:1]))
    np.testing.assert_allclose(together.query("sample == '0'")["value"], alone["value"], atol=1e-4)


def test_exact_shapley_values_are_the_mean_over_all_orders_and_samples_converge_to_them():
    model, x = mlp(5).double().requires_grad_(False), torch.randn(1, 5).double()
    expected = torch.zeros(1, 5).double()
    for order in itertools.permutations(range(5)):
        keep = torch.tensor([[feature in order[:size] for feature in range(5)] for size in range(6)])
        expected[0, list(order)] += model(x * keep)[:, 1].diff() / math.factorial(5)
    assert distance(Explainer(model, "shapley_exact")(x, 1), expected) < 1e-9
    errors = [distance(Explainer(model, "shapley_sampling", orders=n)(x, 1), expected) for n in (3, 3000)]
    assert errors[1] < min(0.02, errors[0] / 5)
    with pytest.raises(NotApplicable, match="14 features"):
        Explainer(mlp(15), "shapley_exact")(torch.randn(1, 15))


@pytest.mark.parametrize("shape", [(1, 9), (2, 2), (17, 24), (64, 51)])
@pytest.mark.parametrize("share", [0.5, 0.02, "block", "one"])
def test_road_solves_the_papers_equations(shape, share):
    image, kept = torch.randn(3, *shape), torch.zeros(shape)
    if share == "block":
        kept[:, : shape[1] // 3] = 1
    elif share != "one":
        kept = (torch.rand(shape) < share).float()
    kept[0, 0], kept[-1, -1] = 1, 0
    others = torch.stack([kept, 1 - kept])[:, None]
    filled = impute(torch.stack([image, image]), others)
    torch.testing.assert_close(filled[0], road_by_sparse_solve(image, kept), atol=2e-3, rtol=0)
    torch.testing.assert_close(filled[:1], impute(image[None], others[:1]), atol=1e-5, rtol=0)


def test_image_fills_change_only_the_removed_pixels(cnn, images):
    probe = Caller.of(cnn, features="patch:4", baseline=0.3).board(images)[0].probe([0, 1, 2])
    keep, rows = torch.stack([torch.arange(16) % 3 == 0, torch.zeros(16).bool()]), torch.tensor([2, 2])
    kept = probe.batch.per_element(keep, rows)[0, 0]
    blurred, imputed = (
        probe.batch.modality.remove(probe.filled(fill).batch, rows, keep, probe.classes[rows])[0]
        for fill in ("blur", "road")
    )
    torch.testing.assert_close(
        blurred[0], images[2].where(kept, gaussian_blur(images[2], [5, 5], [0.8, 0.8]))
    )
    noise = imputed[0] - road_by_sparse_solve(images[2], kept)
    assert not noise[:, kept].any() and noise[:, ~kept].std() == pytest.approx(0.01, rel=0.15)
    assert (imputed[1] - 0.3).std() == pytest.approx(0.01, rel=0.15)
    metrics = ["fidelity", {"name": "fidelity", "fill": "road", "label": "road"}]
    result = compare(cnn, images, ["ig"], metrics, features="patch:4")
    assert not result.failed and values(result, "ig", "road") != values(result, "ig", "fidelity")
