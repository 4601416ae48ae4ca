"""The GPU gives the CPU's results."""

from functools import partial

import numpy as np
import pytest
import torch
from pandas.testing import assert_frame_equal

import xaibench
from tests.graphs import graph_explainer, graph_model, random_graph, some_graphs
from tests.networks import distance, mlp, plain_cnn
from tests.test_joint import Asker
from tests.test_methods import METHODS, explainer
from tests.texts import BACKGROUND, BAD, GOOD, TEXTS, reviews, save_rows, text_model
from xaibench import NotApplicable, Text, compare
from xaibench.harness.settings.shipped import listings
from xaibench.kernels import replay

pytestmark = pytest.mark.gpu


def outcome(work):
    try:
        return work()
    except NotApplicable as reason:
        return str(reason)


def assert_same(work, name):
    if (library := name.partition("_")[0]) in ("captum", "lime", "shap"):
        pytest.importorskip(library)
    cpu, gpu = (outcome(partial(work, device)) for device in ("cpu", "cuda"))
    if isinstance(cpu, str):
        assert gpu == cpu
    else:
        torch.testing.assert_close(gpu, cpu, atol=1e-4, rtol=1e-2)


@pytest.mark.parametrize("name", METHODS)
def test_maps_agree(name, images):
    assert_same(
        lambda device: explainer(plain_cnn(), name, features="patch:4", device=device)(images, 0), name
    )


@pytest.mark.parametrize("kind", ["bert", "gpt2", "lstm", "cnn"])
@pytest.mark.parametrize("name", METHODS)
def test_word_scores_agree(name, kind):
    module, tokenizer = text_model(kind)

    def scores(device):
        explain = explainer(module, name, tokenizer=tokenizer, background=BACKGROUND, device=device)
        return torch.cat([text.scores for text in explain(TEXTS[:2])])

    assert_same(scores, name)


@pytest.mark.parametrize("kind", ["paper", "gin", "sage", "gat", "edges"])
@pytest.mark.parametrize("name", METHODS)
def test_node_maps_agree(name, kind):
    def maps(device):
        options = {"samples": 80} if name == "shap_kernel" else {}
        explain = graph_explainer(graph_model(kind), name, device=device, **options)
        return torch.cat([explain(some_graphs(), 1) for _ in range(replay.CALLS_BEFORE_CAPTURE + 2)][-1])

    assert_same(maps, name)


def test_a_molecule_suite_agrees(tmp_path):
    pytest.importorskip("rdkit")
    (tmp_path / "suite.yaml").write_text(
        "{datasets: [benzene], models: [{name: gcn, widths: [16], epochs: 1}], samples: 8, methods: [cam]}"
    )
    cpu, gpu = (xaibench.run("suite.yaml", metrics=["auroc"], device=d, track=False) for d in ("cpu", "cuda"))
    assert not gpu.failed and len(gpu.pictures) == 12
    assert gpu.manifest["boards"][0]["accuracy"] == cpu.manifest["boards"][0]["accuracy"]
    np.testing.assert_allclose(gpu.scores["value"], cpu.scores["value"], atol=0.05)  # twin atoms nearly tie


@pytest.mark.parametrize(("name", "tolerance"), [("ig", 0.01), ("lrp", 0.02)])
def test_mixed_precision_stays_within_its_tolerance(name, tolerance, cnn, images):
    mixed = explainer(cnn, name, device="cuda", precision="mixed")(images)
    assert distance(mixed, explainer(cnn, name, device="cpu")(images)) < tolerance


@pytest.mark.parametrize("kind", ["image", "bert", "gpt2", "lstm", "transformer"])
@pytest.mark.parametrize("name", ["ig", "lrp", "deeplift", "saliency", "occlusion", "contrastive_eb"])
def test_a_replayed_graph_follows_its_inputs(name, kind, cnn, images):
    if kind == "image":
        model, inputs, options = cnn, [images[[row]] for row in range(3)], {"features": "patch:4"}
    else:
        model, tokenizer = text_model(kind)
        inputs, options = [["a good film"], ["the dull end"], ["very bad cast"]], {"tokenizer": tokenizer}
    explain = explainer(model, name, device="cuda", **options)

    def maps():
        found = [explain(part, target)[0] for part in inputs for target in (0, 1)]
        return [getattr(one, "scores", one) for one in found]

    with replay.paused():
        expected = maps()
    before = set(replay._LIVE)
    torch.testing.assert_close(maps(), expected, atol=1e-5, rtol=1e-3)
    assert set(replay._LIVE) - before


def test_work_that_reads_a_value_is_not_replayed():
    double = replay.Replay(lambda x: x * float(x[0]))
    assert [float(double(torch.full([1], float(k), device="cuda"))) for k in range(6)] == [0, 1, 4, 9, 16, 25]


def test_float16_gradients_that_overflow_are_made_again(monkeypatch):
    monkeypatch.setattr("xaibench.kernels.engine.IG_TOLERANCE", 1e-3)  # beyond bfloat16
    model = torch.nn.Sequential(mlp(), Cube())
    explain, x = explainer(model, "ig", device="cuda", precision="mixed"), torch.randn(2, 6)
    for inputs in (x, 1e4 * x):
        assert distance(explain(inputs), explainer(model, "ig", device="cpu")(inputs)) < 0.01


class Cube(torch.nn.Module):
    def forward(self, x):
        return x**3


@pytest.mark.parametrize("kind", ["image", "distilbert", "lstm", "graph"])
def test_metrics_agree(kind, cnn, images):
    metrics = [item.name for item in listings() if item.kind == "metric"]
    if kind == "image":
        model, inputs, options = cnn, images, {"features": "slic:9", "fill": "road"}
    elif kind == "graph":
        inputs = [random_graph(nodes, nodes, node_mask=torch.arange(nodes) < 3) for nodes in (6, 9, 40)]
        model, options = graph_model("gcn"), {"fill": "delete"}
    else:
        model, tokenizer = text_model(kind)
        inputs = [Text(text, rationale=[word in GOOD + BAD for word in text.split()]) for text in TEXTS]
        options = {"tokenizer": tokenizer, "fill": "delete"}
    cpu, gpu = (
        compare(model, inputs, ["ig", "lrp", "occlusion"], metrics, device=d, precision="float32", **options)
        for d in ("cpu", "cuda")
    )
    assert not gpu.failed
    assert list(gpu.scores["status"]) == list(cpu.scores["status"])
    steady = ~cpu.scores["metric"].isin(["seconds", "peak_memory", "setup_seconds"])
    unbounded = cpu.scores["metric"] == "completeness"  # a ratio, which can be in the thousands
    for rows, rtol in ((steady & ~unbounded, 1e-7), (unbounded, 1e-2)):
        np.testing.assert_allclose(gpu.scores["value"][rows], cpu.scores["value"][rows], atol=1e-3, rtol=rtol)


@pytest.mark.parametrize("analysis", ["vocabulary", "word_swaps", "minimal_erasures", "information"])
def test_analyses_agree(analysis, tmp_path):
    path = save_rows(tmp_path / "reviews.csv", reviews())
    samples = 40 if analysis in ("vocabulary", "word_swaps") else 2
    cpu, gpu = (
        getattr(xaibench, analysis)("lstm", path, samples=samples, device=d).table for d in ("cpu", "cuda")
    )
    assert_frame_equal(gpu, cpu, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("kind", ["mlp", "gbm"])
def test_a_table_suite_agrees(kind, tmp_path):
    methods = (
        "ig, deep_shap, smoothgrad, shapley_exact, conditional_shap, {name: shapley_regression, fits: 4}"
    )
    (tmp_path / "suite.yaml").write_text(
        f"{{datasets: [{{name: known_terms, size: 300}}], models: [{kind}], samples: 6,"
        f" methods: [{methods}, shap_tree, generalized_ig],"
        f" metrics: [auroc, {{name: fidelity, fill: shuffle}}]}}"
    )
    cpu, gpu = (xaibench.run("suite.yaml", device=device, track=False) for device in ("cpu", "cuda"))
    assert not gpu.failed
    np.testing.assert_allclose(gpu.scores["value"], cpu.scores["value"], atol=0.05)


@pytest.mark.parametrize("name", ["ig", "lrp", "deeplift", "occlusion"])
def test_several_inputs_agree(name):
    model, inputs = (
        Asker(),
        (torch.randn(2, 3, 8, 8), torch.tensor([[5, 7, 0], [3, 4, 5]]), torch.randn(2, 2)),
    )
    assert_same(lambda device: explainer(model, name, features="patch:4", device=device)(inputs, 0), name)


def test_axioms_agree():
    cpu, gpu = (
        xaibench.run("axioms", methods="ig,lrp,gradcam", device=d, track=False) for d in ("cpu", "cuda")
    )
    assert gpu.scores["value"].tolist() == cpu.scores["value"].tolist()
