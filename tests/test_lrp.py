"""Each rule against its formula, written out per connection; composites against Zennit and closed forms."""

import pytest
import torch
from torch import nn

from benchmarks import peers
from tests.networks import distance, initialised, mlp, residual
from xaibench import Explainer, NotApplicable, compare
from xaibench.kernels import rules
from xaibench.kernels.affine import Convolution, Dense


def by_connection(rule, a, weight, bias, relevance):
    """R_j = sum_k z_jk / (sum_j z_jk + b_k) R_k, with each rule's own z_jk and b_k."""
    z = a[:, :, None] * weight.T
    output = z.sum(1) + bias
    slack = 1e-6
    if rule == "z_plus":
        z, bias = z.relu(), bias.relu()
    elif rule == "gamma":
        z = z * torch.where(z.sign() == output.sign()[:, None], 1.25, 1)
        bias = bias * torch.where(bias.sign() == output.sign(), 1.25, 1)
    elif rule == "z_box":
        z, bias = z + 5 * weight.T.relu() - 6 * weight.T.clamp(max=0), 0
    elif rule == "rms":
        slack = 0.25 * output.square().mean(1, keepdim=True).sqrt()
    total = z.sum(1) + bias
    return (z * (relevance / (total + slack * torch.where(total >= 0, 1, -1)))[:, None]).sum(2)


RULES = {
    "epsilon": rules.epsilon,
    "rms": lambda site: rules.epsilon(site, 0.25, of_rms=True),
    "z_plus": rules.z_plus,
    "gamma": rules.gamma,
    "z_box": lambda site: rules.z_box(site, torch.tensor(-5.0), torch.tensor(6.0)),
}


@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.parametrize("rule", RULES)
def test_rule_matches_its_formula(rule, signed):
    for _ in range(5):
        a, weight, bias, relevance = (torch.randn(shape).double() for shape in [(4, 7), (5, 7), (5,), (4, 5)])
        a, layer = a if signed else a.relu(), Dense(weight, bias)
        output, backward = RULES[rule](rules.Site(layer, torch.float64, signed, False))(layer, a)
        torch.testing.assert_close(output, a @ weight.T + bias)
        torch.testing.assert_close(backward(relevance)[0], by_connection(rule, a, weight, bias, relevance))


@pytest.mark.parametrize("seed", range(25))
def test_convolution_and_its_transpose_match_autograd(seed):
    torch.manual_seed(seed)
    axes, groups = (int(torch.randint(1, 4, ())) for _ in range(2))
    width, stride, padding, dilation = (torch.randint(1, 4, (axes,)).tolist() for _ in range(4))
    weight, bias = torch.randn(2 * groups, 1 + seed % 3, *width), torch.randn(2 * groups)
    layer = Convolution(weight, bias, stride, padding, dilation, groups)
    for rows in (1, 3):
        a = torch.randn(rows, weight.shape[1] * groups, *torch.randint(7, 12, (axes,)).tolist())
        z = getattr(torch, f"conv{axes}d")(
            a.requires_grad_(), weight, bias, stride, padding, dilation, groups
        )
        (expected,) = torch.autograd.grad(z, a, z)
        a, z = a.detach(), z.detach()
        torch.testing.assert_close(layer(a), z, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(layer.transpose(z, a.shape), expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("composite", ["epsilon", "epsilon_plus", "epsilon_gamma_box"])
@pytest.mark.parametrize("seed", range(3))
def test_relevance_is_conserved_without_biases(composite, seed, images):
    model = residual(bias=False, seed=seed).double()
    relevance = Explainer(model, "lrp", composite=composite)(images)
    torch.testing.assert_close(relevance.sum((1, 2, 3)), model(images.double()).amax(1), rtol=1e-3, atol=0)


def test_epsilon_is_input_times_gradient_on_relu_networks(cnn, images):
    x = images.double().requires_grad_()
    (gradient,) = torch.autograd.grad(cnn.double()(x).amax(1).sum(), x)
    assert distance(Explainer(cnn, "lrp", composite="epsilon")(x), x.detach() * gradient) < 1e-3


def test_montavon_on_vgg_is_its_rules_block_by_block():
    blocks = [[nn.Conv2d(3, 3, 3, padding=1), nn.ReLU()] for _ in range(13)]
    layers = [layer for block in blocks for layer in block]
    model = initialised(nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(12, 3))).double()
    for convolution in layers[::2]:
        convolution.bias.data.abs_()
    x = torch.rand(2, 3, 4, 4).double()

    activations = [x]
    for layer in model:
        activations.append(layer(activations[-1]).detach())
    relevance = activations[-1] * (activations[-1] == activations[-1].amax(1, keepdim=True))
    for index, layer in reversed(list(enumerate(model))):
        a = activations[index].clone().requires_grad_()
        if isinstance(layer, nn.ReLU | nn.Flatten):
            relevance = relevance.reshape(a.shape)
            continue
        if index == 0:
            high = torch.ones_like(a, requires_grad=True)
            z = torch.conv2d(a, layer.weight, padding=1) - torch.conv2d(
                high, layer.weight.clamp(max=0), padding=1
            )
        elif index < 14:
            z = torch.conv2d(a, *(p + 0.25 * p.relu() for p in (layer.weight, layer.bias)), padding=1)
        else:
            z = nn.functional.avg_pool2d(a, 2) if isinstance(layer, nn.MaxPool2d) else layer(a)
        slack = 0.25 * z.square().mean((1, 2, 3), keepdim=True).sqrt() if 14 <= index < 26 else 1e-9
        (z * (relevance / (z + slack * torch.where(z >= 0, 1, -1))).detach()).sum().backward()
        relevance = (a * a.grad + (high * high.grad if index == 0 else 0)).detach()
    assert distance(Explainer(model, "lrp", composite="montavon", low=0, high=1)(x), relevance) < 1e-3


@pytest.mark.parametrize("composite", ["epsilon_plus", "epsilon_gamma_box"])
def test_timm_resnet_matches_zennit_on_its_torchvision_twin(composite):
    model, twin = peers.model_pair("resnet18", pretrained=False)
    x = peers.real_images(model, 2)[:, :, 80:144, 80:144]
    target = model(x).argmax(1)
    ours = Explainer(model, "lrp", composite=composite, low=peers.LOW, high=peers.HIGH)(x)
    with peers.zennit(twin, composite) as zennit:
        assert distance(ours, zennit(x, target)) < 0.02


def test_normalisation_inside_the_model_changes_nothing(cnn):
    class Normalising(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = cnn

        def forward(self, x):
            return self.inner((x - 0.5) / 0.25)

    x, options = torch.rand(2, 3, 16, 16), {"composite": "epsilon_gamma_box", "precision": "float32"}
    inside = Explainer(Normalising(), "lrp", low=0, high=1, **options)(x)
    assert distance(inside, Explainer(cnn, "lrp", low=-2, high=2, **options)((x - 0.5) / 0.25)) < 1e-4


def test_an_operation_without_a_rule_is_named():
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 2))
    with pytest.raises(NotApplicable, match="'layer_norm' in 1"):
        Explainer(model, "lrp")(torch.randn(2, 4))


def test_auto_is_recorded(cnn, images):
    for model, x, expected in [(cnn, images, "epsilon_plus"), (mlp(), torch.randn(2, 6), "epsilon")]:
        (board,) = compare(model, x, ["lrp"], ["sparsity"]).manifest["boards"]
        assert board["notes"]["lrp"]["composite"] == expected
