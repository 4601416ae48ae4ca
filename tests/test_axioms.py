"""The axiom table, against the literature."""

from pathlib import Path

import pytest
import torch

import xaibench
from xaibench.metrics import axioms
from xaibench.metrics.constructed import Network

PLUGIN = """
import xaibench

@xaibench.method("left_half")
def left_half(probe):
    samples, channels, height, width = probe.x.shape
    return probe.x * (probe.batch.features == 0)
"""


def test_the_table_agrees_with_the_literature_and_includes_plugins(command):
    Path("mine.py").write_text(PLUGIN)
    status, output = command("run", "axioms", "--plugin", "mine.py", "--no-track")
    assert status == 0 and "counterexample" in output
    scores = xaibench.Result.load("results/axioms").scores
    failed = {method: set(rows["metric"][rows["value"] == 0]) for method, rows in scores.groupby("method")}
    kept = scores.pivot(index="method", columns="metric", values="value") == 1
    assert kept.loc[["shapley_exact", "shap_kernel"]].all(axis=None)
    assert failed["ig"] == failed["captum_ig"] == {"consistency"} and kept.loc["ig"].sum() == 8
    assert all("sensitivity" in failed[name] for name in ("saliency", "guided_backprop", "deconvnet"))
    assert all("implementation_invariance" in failed[name] for name in ("lrp", "deeplift"))
    assert kept.loc["deeplift", "sensitivity"] and kept.loc["saliency", "implementation_invariance"]
    assert "shift_invariance" in failed["input_x_gradient"] and failed["occlusion"] == {"local_accuracy"}
    assert "symmetry" in failed["left_half"] and kept.loc["left_half", "missingness"]

    statuses = scores.set_index(["method", "metric"])["status"]
    assert all(status.startswith("violated: ") for status in scores["status"][scores["value"] == 0])
    paper = statuses["deeplift", "implementation_invariance"]  # figure 7 of Sundararajan et al.
    assert "(1.5, -0.5)" in paper and "(2, -1)" in paper
    assert paper.removeprefix("violated: ") in Path("results/axioms/report.html").read_text()


def outputs(network, x, as_image=False):
    return network.module(as_image)(x)[:, 0].detach()


def test_the_constructed_networks_are_what_the_counterexamples_say():
    x = 5 * torch.randn(200, 2)
    for first, second in axioms.TWINS:
        torch.testing.assert_close(outputs(first, x), outputs(second, x))
    mixed, opposed = axioms.MIXED, axioms.OPPOSED
    torch.testing.assert_close(
        outputs(mixed.plus(-2, opposed), x), outputs(mixed, x) - 2 * outputs(opposed, x)
    )
    torch.testing.assert_close(outputs(mixed.shifted(2), x + 2), outputs(mixed, x))
    image = x.repeat_interleave(4, 1)[:, None, None].expand(-1, 3, 4, -1)
    torch.testing.assert_close(outputs(mixed, image, as_image=True), outputs(mixed, x), atol=1e-4, rtol=1e-5)
    assert str(Network(([[-1, 0], [2, 0.5]], [1, 0], "relu"), ([[1, -3]], [-1], None))) == (
        "relu(-x1 + 1) - 3 relu(2 x1 + 0.5 x2) - 1"
    )


def test_axioms_sit_beside_other_metrics(cnn, images):
    result = xaibench.compare(cnn, images, ["saliency"], ["axioms", "complexity"], control=False)
    rows = result.leaderboard.set_index("metric")
    assert rows["n"][["sensitivity", "complexity"]].tolist() == [1, 3] and rows["mean"]["sensitivity"] == 0


def test_other_metrics_need_data_and_a_model():
    with pytest.raises(xaibench.InputError, match="'datasets' is required"):
        xaibench.run("axioms", metrics=["fidelity"])
