"""Pretrained weights and real data. These run when XAIBENCH_DATA is set."""

import pandas as pd
import pytest
import torch

import xaibench
from benchmarks import peers
from benchmarks.maps import inputs
from benchmarks.race import Bench
from benchmarks.timing import CPU
from tests.networks import distance, linear
from xaibench import Explainer

POPE = {  # contrastivity and sparsity of Pope et al.'s own maps of BBBP
    "Gradient": (0.0002, 0.0001),
    "CAM/GradCAM": (1.0, 0.0393),
    "GradCAM avg": (0.9995, 0.0311),
    "EB": (0.4324, 0.3387),
    "cEB": (0.9338, 0.2561),
}


@pytest.mark.parametrize(("architecture", "size"), [("resnet18", 224), ("resnet50", 128)])
def test_ig_and_lrp_match_their_peers(data, architecture, size):
    """`make speed` compares them, and VGG-16, at full size."""
    model, twin = peers.model_pair(architecture)
    x, target = inputs(Bench(CPU, data, pretrained=True), model, 2, size)
    assert distance(Explainer(model, "ig")(x[:1]), peers.captum_ig(model, x[:1], target[:1], 8)) < 0.01
    for composite in ("epsilon_plus", "epsilon_gamma_box"):
        ours = Explainer(model, "lrp", composite=composite, low=peers.LOW, high=peers.HIGH)(x)
        with peers.zennit(twin, composite) as zennit:
            assert distance(ours, zennit(x, target)) < 0.02


@pytest.mark.parametrize("name", ["efficientnet_b0.ra_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k"])
def test_lrp_beats_random_and_deeplift_is_complete_beyond_resnets(data, name):
    options = {"models": f"timm:{name}", "methods": "lrp,deeplift", "samples": 8}
    options["metrics"] = [{"name": "fidelity", "steps": 4}]
    result = xaibench.run("architectures", data=data, track=False, **options)
    assert result.verdicts[0].beats_random["lrp"]
    assert result.residuals.query("method == 'deeplift'")["residual"].abs().max() < 1e-3


def test_lrp_gradcam_and_occlusion_beat_random_on_32_images(data):
    methods = ["lrp", "gradcam", "occlusion"]
    entries = [*methods[:2], {"name": "occlusion", "features": "patch:56"}]
    metrics = [{"name": "fidelity", "steps": 4}]
    result = xaibench.run("imagenet", data=data, methods=entries, metrics=metrics, track=False)
    (board,) = result.manifest["boards"]
    assert (board["dataset"], board["samples"]) == ("imagenet", 32) and board["accuracy"] > 0.6
    fidelity = result.leaderboard.query("metric == 'fidelity'").set_index("method")
    assert (fidelity.loc[methods, "low"] > fidelity.loc["random", "high"]).all()
    assert fidelity.loc["random", "rank"] == 4


@pytest.mark.parametrize("method", POPE)
def test_contrastivity_and_sparsity_reproduce_pope_et_al(data, method):
    atoms = pd.read_csv(data / "pope_maps/bbbp_maps.csv.gz").query("method == @method")
    present, own, rival = (
        torch.nn.utils.rnn.pad_sequence(
            [
                torch.tensor(values.to_numpy())
                for _, values in atoms.assign(one=1.0).groupby("molecule")[column]
            ],
            True,
        )
        for column in ("one", "class0", "class1")
    )
    features = torch.where(present > 0, torch.arange(present.shape[1]), -1)
    model = linear(torch.randn(2, present.shape[1]).double())
    metrics = ["contrastivity", "sparsity"]
    result = xaibench.score(
        model, present, {method: own}, metrics, rival_maps={method: rival}, features=features, control=False
    )
    assert list(result.leaderboard.set_index("metric").loc[metrics, "mean"]) == pytest.approx(
        POPE[method], abs=5e-5
    )


def test_a_flat_folder_with_a_label_file(data, tmp_path):
    folder = data / "labelled_photos"
    (tmp_path / "suite.yaml").write_text(
        f"datasets: [{{name: image_folder, path: {folder / 'images'}, labels: {folder / 'images.csv'},\n"
        "            file_column: ImageId, label_column: TrueLabel, first_label: 1}]\n"
        "models: [hf:microsoft/resnet-50]\nmethods: [lrp]\nmetrics: [sparsity]"
    )
    result = xaibench.run("suite.yaml", samples=6, track=False)
    assert result.manifest["boards"][0]["accuracy"] > 0.8 and set(result.scores["status"]) == {"ok"}
