"""LRP's relatives and the further methods, against formulas and Captum; and the check on every map."""

import numpy as np
import pytest
import timm
import torch
import torchvision
from captum import attr
from scipy import ndimage
from torch import nn

import xaibench
from tests.networks import distance, initialised, linear, mlp, plain_cnn, statuses
from xaibench import Explainer, InputError, NotApplicable, compare


def smooth_mlp():
    return initialised(nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 9), nn.ReLU(), nn.Linear(9, 3)))


@pytest.mark.filterwarnings("ignore:Setting")
def test_deeplift_deep_shap_and_deconvnet_match_captum():
    model, x, background = smooth_mlp(), torch.randn(4, 6).requires_grad_(), torch.randn(5, 6)
    pairs = [
        (
            Explainer(model, "deeplift", baseline=background[0]),
            attr.DeepLift(model).attribute(x, background[:1], 1),
        ),
        (
            Explainer(model, "deep_shap", background=background),
            attr.DeepLiftShap(model).attribute(x, background, 1),
        ),
        (Explainer(model, "deconvnet"), attr.Deconvolution(model).attribute(x, 1)),
    ]
    for explain, expected in pairs:
        assert distance(explain(x, 1), expected.detach()) < 1e-4


def test_deeplift_refuses_a_mask_that_depends_on_the_input():
    class Masked(nn.Module):
        def forward(self, x):
            return x.masked_fill(x < 0, 1)

    with pytest.raises(NotApplicable, match="mask"):
        Explainer(Masked(), "deeplift")(-torch.rand(2, 3))
    x = torch.rand(2, 3)  # here the baseline has the same mask
    torch.testing.assert_close(Explainer(Masked(), "deeplift")(x, 0), x * torch.tensor([1, 0, 0]))


def test_guided_backprop_sees_functional_relus():
    class Functional(nn.Sequential):
        def forward(self, x):
            return self[2](self[0](x).relu_())

    x = torch.randn(3, 6)
    torch.testing.assert_close(
        Explainer(Functional(*mlp()), "guided_backprop")(x), Explainer(mlp(), "guided_backprop")(x)
    )


def test_excitation_backprop_is_a_markov_chain():
    model, x = mlp().double(), torch.rand(4, 6).double()

    def step(probability, weight, a):
        transitions = weight.relu() * a[:, None]
        return (probability[..., None] * (transitions / transitions.sum(2, True)).nan_to_num()).sum(1)

    def excitation(sign):
        hidden = step(torch.ones(4, 1), sign * model[2].weight[[1]], model[:2](x))
        return step(hidden, model[0].weight, x).detach()

    torch.testing.assert_close(Explainer(model, "excitation_backprop")(x, 1), excitation(1))
    torch.testing.assert_close(
        Explainer(model, "contrastive_eb")(x, 1), (excitation(1) - excitation(-1)).relu()
    )


def test_taylor_expands_at_the_nearest_root():
    weight, bias, x = torch.randn(2, 5), torch.randn(2), torch.randn(3, 5)
    logit = x @ weight[1] + bias[1]
    assert (
        distance(
            Explainer(linear(weight, bias), "taylor")(x, 1),
            logit[:, None] * weight[1] ** 2 / weight[1].square().sum(),
        )
        < 1e-4
    )
    always_positive = nn.Sequential(nn.Softplus(), linear([[1.0], [1.0]], torch.ones(2)))
    with pytest.raises(NotApplicable, match="no point with a logit of 0"):
        Explainer(always_positive, "taylor")(torch.ones(1, 1))


def test_expected_gradients_converge_to_the_mean_of_ig():
    model, x, background = smooth_mlp(), torch.randn(2, 6), torch.randn(3, 6)
    expected = torch.stack(
        [attr.IntegratedGradients(model).attribute(x, row[None], 0, n_steps=500) for row in background]
    )
    assert (
        distance(
            Explainer(model, "expected_gradients", background=background, samples=3000)(x, 0),
            expected.mean(0),
        )
        < 0.01
    )


def test_ig_adds_steps_until_each_sample_is_within_tolerance():
    methods = [{"name": "ig", "steps": 2, "label": "few"}, {"name": "ig", "steps": 2, "tolerance": 0.01}]
    result = compare(mlp(), torch.randn(12, 6), methods, ["runtime"])
    worst = result.residuals.groupby("method")["residual"].agg(lambda values: values.abs().max())
    assert worst["ig"] <= 0.01 < worst["few"]
    assert result.scores.query("method == 'ig' and metric == 'backward_passes'")["value"].nunique() > 1
    with pytest.raises(NotApplicable, match="still above"):
        Explainer(mlp(), "ig", tolerance=1e-12, quadrature="midpoint")(torch.randn(4, 6))


def test_rise_is_the_mean_logit_given_a_feature():
    weight, x = torch.randn(2, 5), torch.randn(1, 5)
    terms = weight[0] * x
    maps = Explainer(linear(weight), "rise", samples=40_000, keep=0.25)(x, 0)
    torch.testing.assert_close(maps, terms + 0.25 * (terms.sum() - terms), atol=0.05, rtol=0)


def test_edges_match_scipy(cnn, images):
    grey = images[0].mean(0).numpy()
    expected = np.hypot(*(ndimage.sobel(grey, axis, mode="nearest") for axis in (0, 1)))
    np.testing.assert_allclose(Explainer(cnn, "edges")(images)[0].sum(0), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "layer", "has_cam"),
    [
        ("resnet18", "layer4", True),
        ("test_vit", "blocks.5.norm1", False),
        ("swin_tiny_patch4_window7_224", "norm", True),
        ("test_convnext", "norm_pre", False),
    ],
)
def test_gradcam_finds_its_layer(name, layer, has_cam):
    model = timm.create_model(name)
    result = compare(
        model,
        torch.randn(1, *model.pretrained_cfg["input_size"]),
        ["gradcam", "gradcam_avg", "cam"],
        ["sparsity"],
    )
    notes = result.manifest["boards"][0]["notes"]
    assert notes["gradcam"]["layer"] == layer and notes["gradcam_avg"]["layer"].count(",") >= 3
    assert statuses(result, "gradcam_avg", "gini") == ["ok"]
    assert statuses(result, "cam", "gini")[0].startswith("not applicable") != has_cam


def test_gradcam_on_tokens_by_hand():
    model, x, kept = timm.create_model("test_vit").eval(), torch.randn(1, 3, 160, 160), []
    maps = Explainer(model, "gradcam")(x, 3)
    model.blocks[-1].norm1.register_forward_hook(lambda *arguments: kept.append(arguments[-1]))
    (gradient,) = torch.autograd.grad(model(x)[0, 3], kept)
    coarse = (kept[0][0, 1:] @ gradient[0, 1:].mean(0)).relu().reshape(1, 1, 10, 10).detach()
    assert distance(maps.sum(1, True), nn.functional.interpolate(coarse, 160, mode="bilinear")) < 1e-3


@pytest.mark.parametrize("method", ["gradcam", "gradcam_avg", "cam"])
@pytest.mark.parametrize("relu", [torch.relu, nn.ReLU(inplace=True)])
def test_class_activation_maps_ignore_how_the_relu_is_written(method, relu, images):
    class Functional(nn.Module):
        def __init__(self, first, _, second, *rest):
            super().__init__()
            self.first, self.second, self.head, self.relu = first, second, rest[-1], relu

        def forward(self, x):
            return self.head(self.relu(self.second(self.relu(self.first(x)))).mean((2, 3)))

    torch.testing.assert_close(
        *(Explainer(model, method)(images) for model in (Functional(*plain_cnn()), plain_cnn()))
    )


def test_gradcam_avg_is_the_mean_over_layers(images):
    single = [Explainer(plain_cnn(), "gradcam", layer=layer)(images) for layer in ("1", "3")]
    torch.testing.assert_close(Explainer(plain_cnn(), "gradcam_avg")(images), sum(single) / 2)


def test_any_captum_class_registers_in_one_line(images):
    xaibench.register_captum("theirs", attr.InputXGradient)
    xaibench.register_captum("windows", attr.Occlusion, sliding_window_shapes=(3, 4, 4), strides=(3, 4, 4))
    xaibench.register_captum("shapley", attr.ShapleyValueSampling, n_samples=2)
    xaibench.register_captum("guided_cam", attr.GuidedGradCam)
    methods = ["theirs", "input_x_gradient", "windows", "occlusion", "shapley", "guided_cam"]
    result = compare(plain_cnn(), images, methods, ["sparsity"], features="patch:4")
    flags = result.leaderboard.set_index("method")["flag"].to_dict()
    assert flags["theirs"] == "same maps as input_x_gradient" and flags["windows"] == "same maps as occlusion"
    assert flags["shapley"] == flags["random"] == ""
    assert set(result.scores["status"]) == {"ok"}
    with pytest.raises(InputError, match="did you mean 'n_samples'"):
        xaibench.register_captum("typo", attr.ShapleyValueSampling, samples=2)
    with pytest.raises(InputError, match="needs the option 'sliding_window_shapes'"):
        xaibench.register_captum("bare", attr.Occlusion)
    xaibench.register_captum("theirs_deep_shap", attr.DeepLiftShap)
    x, background = torch.randn(2, 2, 6)
    maps = (Explainer(mlp(), name, background=background)(x) for name in ("theirs_deep_shap", "deep_shap"))
    torch.testing.assert_close(*maps)


def test_residuals_are_stored_and_broken_promises_flagged():
    @xaibench.method("half", promise="completeness")
    def half(probe):
        return probe.x * probe.gradient() / 2

    weight, bias, x = torch.randn(3, 6), torch.randn(3), torch.randn(4, 6)
    methods = ["half", "deeplift", "deep_shap", "lrp", "saliency"]
    result = compare(
        linear(weight, bias),
        x,
        methods,
        ["sparsity"],
        background=torch.randn(3, 6),
        target=0,
        precision="float32",
    )
    residuals = result.residuals.pivot(index="sample", columns="method", values="residual")
    assert set(residuals) == set(methods) - {"saliency"}
    np.testing.assert_allclose(residuals[["half", "deeplift", "deep_shap"]], [[0.5, 0, 0]] * 4, atol=1e-4)
    np.testing.assert_allclose(
        residuals["lrp"], bias[0] / (x @ weight[0] + bias[0]), atol=1e-4
    )  # the bias's share
    flags = result.leaderboard.set_index("method")["flag"].to_dict()
    assert [method for method, flag in flags.items() if "breaks" in flag] == ["half"]
    assert flags["half"].startswith("breaks completeness by 50%")


def test_captums_silent_failures_are_flagged():
    gelu = initialised(nn.Sequential(nn.Linear(6, 16), nn.GELU(), nn.Linear(16, 3)))
    flags = compare(
        gelu, torch.randn(8, 6), ["captum_deeplift", "deeplift", "input_x_gradient"], ["sparsity"]
    ).leaderboard
    flags = flags.set_index("method")["flag"].to_dict()
    assert (
        "breaks completeness" in flags["captum_deeplift"]
        and "same maps as input_x_gradient" in flags["captum_deeplift"]
    )
    assert flags["deeplift"] == ""

    x = torch.randn(2, 3, 64, 64)
    result = compare(torchvision.models.resnet18(), x, ["captum_lrp", "captum_deeplift", "lrp"], ["sparsity"])
    flags = result.leaderboard.set_index("method")["flag"].to_dict()
    assert "breaks conservation" in flags["captum_lrp"] and flags["lrp"] == ""
    assert "runs twice" in statuses(result, "captum_deeplift", "gini")[0]
