"""The GPU gives the CPU's results."""

import numpy as np
import pytest
import torch

from tests.networks import distance, plain_cnn
from tests.test_methods import METHODS, explainer
from xaibench import compare

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", METHODS)
def test_maps_agree(name, images):
    if (library := name.partition("_")[0]) in ("captum", "lime", "shap"):
        pytest.importorskip(library)
    cpu, gpu = (
        explainer(plain_cnn(), name, features="patch:4", device=d)(images, 0) for d in ("cpu", "cuda")
    )
    torch.testing.assert_close(gpu, cpu, atol=1e-4, rtol=1e-2)


@pytest.mark.parametrize(("name", "tolerance"), [("ig", 0.01), ("lrp", 0.02)])
def test_mixed_precision_stays_within_its_tolerance(name, tolerance, cnn, images):
    mixed = explainer(cnn, name, device="cuda", precision="mixed")(images)
    assert distance(mixed, explainer(cnn, name, device="cpu")(images)) < tolerance


def test_metrics_agree(cnn, images):
    metrics = ["fidelity", "occlusion_fidelity", "sparsity", "contrastivity", "sanity", "runtime"]
    options = {"features": "slic:9", "precision": "float32"}
    cpu, gpu = (
        compare(cnn, images, ["ig", "lrp", "occlusion"], metrics, device=d, **options)
        for d in ("cpu", "cuda")
    )
    assert list(gpu.scores["status"]) == list(cpu.scores["status"])
    steady = ~cpu.scores["metric"].isin(["seconds", "peak_memory", "setup_seconds"])
    np.testing.assert_allclose(gpu.scores["value"][steady], cpu.scores["value"][steady], atol=1e-3)
