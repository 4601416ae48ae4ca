"""Tiled convolutions and recomputation near a change, against PyTorch's plain layers."""

import random

import pytest
import torch
from captum.attr import FeatureAblation
from torch import nn

from tests.networks import distance, initialised
from tests.test_speed import Tangled
from xaibench import Explainer
from xaibench.harness.arguments.caller import Caller
from xaibench.kernels import nearby, winograd
from xaibench.kernels.fusion import layer_of


@pytest.fixture(autouse=True)
def small_models_qualify(monkeypatch):
    monkeypatch.setattr(winograd, "FEWEST_CHANNELS", 4)
    monkeypatch.setattr(winograd, "FEWEST_TILES", 1)
    monkeypatch.setattr(nearby, "LEAST_PRODUCTS_SPARED", 1)
    monkeypatch.setattr(nearby, "LEAST_SHARE_SPARED", 0)


def engine_of(model, x):
    return Caller.of(model, device="cpu").board(x)[0].probe([0]).engine


@pytest.mark.parametrize("seed", range(20))
def test_a_tiled_convolution_is_the_convolution(seed, monkeypatch):
    draw = random.Random(seed).randint
    monkeypatch.setattr(winograd, "BLOCK_BYTES", draw(1, 10**5))
    padding, x = [draw(0, 2), draw(0, 2)], torch.randn(draw(1, 5), draw(1, 9), draw(5, 19), draw(5, 19))
    weight = torch.randn(draw(1, 9), x.shape[1], 3, 3)
    bias = torch.randn(len(weight)) if seed % 2 else None
    layer = winograd.Tiled(weight, bias, [1, 1], padding, [1, 1], 1)
    expected = nn.functional.conv2d(x, weight, bias, padding=padding)
    assert 0 < distance(layer(x), expected) < 1e-5
    skip = torch.randn_like(expected)
    assert distance(layer.rectified(x, skip), (expected + skip).relu()) < 1e-5


@pytest.mark.parametrize("bias", [True, False])
def test_gradients_keep_the_ties_of_flat_regions(bias):
    layers = [nn.Conv2d(4, 4, 3, padding=1, bias=bias) for _ in range(3)]
    body = [layers[0], nn.ReLU(), layers[1], nn.ReLU(), nn.MaxPool2d(2), layers[2], nn.ReLU()]
    model, x = initialised(nn.Sequential(*body, nn.Flatten(), nn.Linear(576, 3))), torch.randn(2, 4, 24, 24)
    x[:, :, 3:22, :18] = 0
    engine = engine_of(model, x)
    for keep_ties, count in ((False, 3), (True, int(bias))):
        steps = engine._tiled_if_any(keep_ties).steps
        assert sum(isinstance(layer_of(step.op), winograd.Tiled) for step in steps) == count
    expected = torch.autograd.grad(model(x.requires_grad_())[:, 0].sum(), x)[0]
    assert distance(engine.gradient(x.detach(), {}, torch.tensor([0, 0])), expected) < 1e-5


class Centred(nn.Module):
    def __init__(self, *shape):
        super().__init__()
        self.register_buffer("mean", torch.randn(shape))

    def forward(self, x):
        return (x - self.mean) / 2


class Striped(nn.Module):
    def __init__(self):
        super().__init__()
        self.across = nn.Conv2d(4, 4, (1, 48))

    def forward(self, x):
        return x * self.across(x).sigmoid()


def random_layers(seed):
    draw = random.Random(seed)

    def layer():
        width = draw.randint(1, 4), draw.randint(1, 4)
        return draw.choice(
            [
                nn.Conv2d(4, 4, width, draw.randint(1, 2), draw.randint(0, 2), draw.randint(1, 2), 2),
                nn.Conv2d(4, 4, 3, padding=1),
                nn.MaxPool2d(3, draw.randint(1, 2), draw.randint(0, 1), ceil_mode=draw.random() < 0.5),
                draw.choice([nn.ReLU(), nn.GELU(), nn.BatchNorm2d(4), Centred(4, 1, 1)]),
                draw.choice([nn.AvgPool2d(3, 1, 1), nn.Conv2d(4, 4, 3, 1, 1, padding_mode="reflect")]),
            ]
        )

    early = [[], [Striped()], [Centred(4, 40, 48)]][seed % 3 * (seed < 6)]
    return [nn.Conv2d(3, 4, 3, padding=1), *early, *(layer() for _ in range(3))]


@pytest.mark.parametrize("seed", range(14))
def test_logits_near_an_original_are_the_models(seed):
    head = [nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(36, 3)]
    model = initialised(nn.Sequential(*random_layers(seed), *head) if seed else Tangled(), seed)
    original, draw = torch.randn(1, 3, 40, 48), random.Random(seed).randint
    x = original.repeat(9, 1, 1, 1)
    corners = [(0, 0), (39, 47), (0, 47), *((draw(0, 39), draw(0, 47)) for _ in range(5))]
    for image, (y, left) in zip(x[1:], corners, strict=True):
        image[draw(0, 2) :, y : y + draw(1, 5), left : left + draw(1, 5)] += 10
    logits = engine_of(model, original).logits_around(original)(x)
    torch.testing.assert_close(logits, model(x), atol=2e-5, rtol=1e-4)


def test_occlusion_runs_the_first_layer_on_patches_and_gives_a_blank_patch_exactly_0(monkeypatch):
    model, x = initialised(Tangled()), torch.randn(2, 3, 48, 48)
    x[1, :, :8, :8] = 0
    explain, cut, areas = Explainer(model, "occlusion", features="patch:8", device="cpu"), nearby._cut, []
    explain(x[:1], 0)
    monkeypatch.setattr(nearby, "_cut", lambda boxes, *rest: areas.append(boxes.size) or cut(boxes, *rest))
    maps, line = explain(x, 0), torch.arange(48) // 8
    expected = FeatureAblation(model).attribute(
        x, target=0, feature_mask=(line[:, None] * 6 + line)[None, None]
    )
    assert distance(maps * 3 * 64, expected) < 1e-3
    assert areas[1].tolist() == [12, 12] and not maps[1, :, :8, :8].any()


@pytest.mark.parametrize("layers", [["stem"], ["layers.5"], ["layers.0"], ["layers.7", "layers.3", "stem"]])
def test_gradcam_reads_the_program_where_that_holds_the_layer(layers, images):
    model, outputs = initialised(Tangled()), {}
    explain = Explainer(model, "gradcam_avg", layers=layers, device="cpu")
    for name in layers:
        model.get_submodule(name).register_forward_hook(lambda _, __, z, name=name: outputs.update({name: z}))
    gradients = torch.autograd.grad(
        model(images.clone().requires_grad_())[:, 1].sum(), list(outputs.values())
    )
    maps = [
        nn.functional.interpolate((g.mean((2, 3), True) * z).sum(1, True).relu(), 16, mode="bilinear")
        for z, g in zip(outputs.values(), gradients, strict=True)
    ]
    torch.testing.assert_close(
        explain(images, 1).sum(1, True), torch.stack(maps).mean(0), atol=1e-6, rtol=1e-3
    )
