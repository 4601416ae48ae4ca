"""Every method against a closed form or a peer, and the promises that they all keep."""

import contextlib
import itertools
import math
import random

import numpy as np
import pytest
import torch
from torch import nn

from tests.networks import Sequence, distance, initialised, linear, mlp, plain_cnn
from xaibench import Explainer, InputError, NotApplicable
from xaibench.harness.settings.shipped import listings

METHODS = [item.name for item in listings() if item.kind == "method"]
FOR_TABLES = {"conditional_shap", "shapley_regression", "shap_tree", "generalized_ig"}
GENERAL = [name for name in METHODS if name not in (*FOR_TABLES, "true_map")]
SMALL = {name: {"samples": 60} for name in ("lime", "rise", "shap_kernel", "shap_partition")}
SMALL |= {name: {"samples": 5} for name in ("smoothgrad", "shap_gradient", "captum_gradient_shap")}
ADDITIVE = (
    "deeplift captum_deeplift shapley_sampling "
    "ig captum_ig occlusion captum_ablation shap_kernel shap_partition shap_gradient captum_gradient_shap"
)


NEED_A_GRID_OR_RELU = {
    name
    for name in METHODS
    if any(part in name for part in ("cam", "guided", "deconv", "edges", "rollout", "pyg"))
}


def explainer(model, name, **options):
    if name in ("deep_shap", "expected_gradients", "word_information") and "background" not in options:
        options["background"] = torch.linspace(-1, 1, 3 * 768).reshape(3, 3, 16, 16)
    return Explainer(model, name, **{"precision": "float32", **SMALL.get(name, {}), **options})


@pytest.mark.parametrize("name", ADDITIVE.split())
def test_linear_model_gives_weight_times_difference(name):
    weight, x, baseline = torch.randn(3, 30), torch.randn(2, 30), torch.randn(30)
    options = {"samples": 2000} if name in ("shap_kernel", "shap_partition") else {}
    maps = explainer(linear(weight, torch.randn(3)), name, baseline=baseline, **options)(x, [2, 0])
    assert distance(maps, weight[[2, 0]] * (x - baseline)) < 1e-3


def test_gradient_methods_on_a_linear_model():
    weight, x = torch.randn(3, 5), torch.randn(2, 5)
    w = weight[1].expand(2, 5)
    expected = {
        "saliency": w.abs(),
        "captum_saliency": w.abs(),
        "smoothgrad": w,
        "input_x_gradient": w * x,
        "lrp": w * x,
    }
    for name, maps in expected.items():
        assert distance(explainer(linear(weight), name)(x, 1), maps) < 1e-3


def test_smoothgrad_noise_is_a_share_of_the_range():
    model = nn.Sequential(nn.ReLU(), linear([[1.0, 1.0, 1.0], [0.0, 0.0, 0.0]]))
    x = torch.tensor([[-1.0, 0.5, 3.0]])
    maps = Explainer(model, "smoothgrad", samples=4000, noise=0.25)(x, 0)
    torch.testing.assert_close(
        maps, torch.special.ndtr(x), atol=0.03, rtol=0
    )  # P(x + noise > 0), deviation 1


def test_shap_kernel_gives_exact_shapley_values():
    model, x = mlp(5).double(), torch.randn(1, 5).double()
    expected = torch.zeros(1, 5).double()
    for order in itertools.permutations(range(5)):
        keep = torch.zeros(6, 5)
        for step, feature in enumerate(order):
            keep[step + 1 :, feature] = 1
        expected[0, list(order)] += model(x * keep)[:, 1].diff().detach() / math.factorial(5)
    assert distance(Explainer(model, "shap_kernel")(x, 1), expected) < 1e-6


def test_lime_matches_the_librarys_image_explainer(cnn, images, monkeypatch):
    from lime.lime_image import LimeImageExplainer

    def logits(batch):
        return cnn(torch.from_numpy(batch).permute(0, 3, 1, 2)).detach().numpy()

    patches = np.arange(16).reshape(4, 4).repeat(4, 0).repeat(4, 1)
    stock = LimeImageExplainer(random_state=7, feature_selection="none").explain_instance(
        images[0].permute(1, 2, 0).numpy(),
        logits,
        [3],
        0,
        None,
        num_samples=60,
        segmentation_fn=lambda _: patches,
        random_seed=0,
    )
    monkeypatch.setattr("xaibench.core.probe.Probe.seeds", lambda self, purpose: [7])
    maps = explainer(cnn, "lime", features="patch:4")(images[:1], 3)
    pooled = maps.reshape(3, 4, 4, 4, 4).sum((0, 2, 4)).flatten()
    np.testing.assert_allclose(pooled, [weight for _, weight in sorted(stock.local_exp[3])], atol=1e-5)


def test_gradcam_at_the_last_layer_is_cam_over_positions(images):
    model = plain_cnn()
    cam = torch.einsum("bkhw,k->bhw", model[:4](images), model[-1].weight[0]).relu()[:, None].detach()
    expected = nn.functional.interpolate(cam / 36, (16, 16), mode="bilinear")
    assert expected.sum() > 0
    for name, scale in (("gradcam", 1), ("captum_gradcam", 1), ("cam", 36)):
        torch.testing.assert_close(Explainer(model, name)(images, 0).sum(1, keepdim=True), expected * scale)


def test_gradcam_marks_layers_it_cannot_use(images):
    with pytest.raises(NotApplicable, match="no grid"):
        Explainer(plain_cnn(), "gradcam", layer="4")(images)
    with pytest.raises(NotApplicable, match="convolutional"):
        Explainer(mlp(), "gradcam")(torch.randn(2, 6))


def test_gradcam_names_the_nearest_layer(cnn, images):
    with pytest.raises(InputError, match="did you mean 'branch'"):
        Explainer(cnn, "gradcam", layer="brnch")(images)


def test_guided_backprop_follows_its_rule_and_refuses_functional_relus(cnn, images):
    model, x = mlp(), torch.randn(4, 6)
    expected = ((model[0](x) > 0) * model[2].weight[1].relu()) @ model[0].weight
    for name in ("guided_backprop", "captum_guided_backprop"):
        assert distance(Explainer(model, name)(x, 1), expected.detach()) < 1e-5
    with pytest.raises(NotApplicable, match="as a function"):
        Explainer(cnn, "captum_guided_backprop")(images)


def test_occlusion_matches_captum_on_superpixels(cnn, images):
    ours, theirs = (
        Explainer(cnn, name, features="slic:9")(images) for name in ("occlusion", "captum_ablation")
    )
    assert distance(ours, theirs) < 1e-3


def test_pixels_are_coarsened_for_perturbation_unless_asked_for(cnn):
    x = torch.randn(1, 3, 42, 42)
    torch.testing.assert_close(
        Explainer(cnn, "occlusion")(x), Explainer(cnn, "occlusion", features="patch:3")(x)
    )
    assert len(Explainer(cnn, "occlusion", features="pixel")(x).unique()) > 14 * 14


def test_shap_kernel_refuses_too_few_coalitions(cnn, images):
    with pytest.raises(NotApplicable, match="16 features need at least 32"):
        Explainer(cnn, "shap_kernel", features="patch:4", samples=20)(images)


@pytest.mark.parametrize(
    "name", [name for name in GENERAL if name not in ("attention_rollout", "pyg_gnn_explainer")]
)
def test_a_sample_is_explained_alike_in_any_batch_and_nothing_is_disturbed(name, images, monkeypatch):
    model = nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), nn.Dropout(0.5), plain_cnn()).train()
    before = {key: value.clone() for key, value in model.state_dict().items()}
    attributes = [set(vars(module)) for module in model.modules()]
    original = images.clone()
    generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    explain = explainer(model, name, features="patch:8" if name == "shapley_exact" else "patch:4")
    together = explain(images, 0)
    with torch.inference_mode():
        alone = explain(images[[2]], 0)
    for entry in ("core.logits.Logits.forward", "kernels.program.Program._run", "core.probe.Probe.noise"):
        monkeypatch.setattr(f"xaibench.{entry}", lambda *_: torch.rand(1).item() / 0)
    with pytest.raises(ZeroDivisionError) if name != "edges" else contextlib.nullcontext():
        explain(images, 0)

    assert together.shape == images.shape and together.abs().sum() > 0
    torch.testing.assert_close(alone[0], together[2], atol=1e-5, rtol=1e-3)
    assert generators == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
    )
    torch.testing.assert_close((model.state_dict(), images), (before, original), atol=0, rtol=0)
    assert attributes == [set(vars(module)) for module in model.modules()]
    assert all(m.training and not m._forward_hooks and not m._backward_hooks for m in model.modules())
    assert all(p.requires_grad and p.grad is None for p in model.parameters())


@pytest.mark.parametrize("name", sorted(set(GENERAL) - NEED_A_GRID_OR_RELU))
def test_padding_changes_nothing(name):
    """The core is free of any modality: here it explains masked sequences of embeddings."""
    model, x = initialised(Sequence()), torch.randn(2, 6, 4)
    background = torch.randn(3, 6, 4)
    mask = torch.arange(6) < torch.tensor([[4], [6]])

    def maps(x, mask):
        features = torch.where(mask, torch.arange(mask.shape[1]), -1)[..., None]
        options = {"features": features, "modality": "table", "background": background[:, : x.shape[1]]}
        return explainer(model, name, **options)(x, 1, context={"mask": mask})

    torch.testing.assert_close(maps(x, mask)[0, :4], maps(x[:1, :4], mask[:1, :4])[0], atol=1e-5, rtol=1e-3)
