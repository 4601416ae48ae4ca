"""Each rule against its formula, written out per connection; composites against Zennit and closed forms."""

import pytest
import torch
from torch import nn

import xaibench
from benchmarks import peers
from tests.networks import distance, initialised, linear, mlp, plain_cnn, residual
from xaibench import Explainer, InputError, NotApplicable, compare
from xaibench.kernels import rules
from xaibench.kernels.affine import Convolution, Dense


def by_connection(rule, a, weight, bias, relevance):
    """R_j = sum_k z_jk / (sum_j z_jk + b_k) R_k, with each rule's own z_jk and b_k."""
    z = a[:, :, None] * weight.T
    output = z.sum(1) + bias

    def shared(z, bias=0, slack=1e-20):
        total = z.sum(1) + bias
        return (z * (relevance / (total + slack * torch.where(total >= 0, 1, -1).double()))[:, None]).sum(2)

    positive, negative = shared(z.relu(), bias.relu()), shared(z.clamp(max=0), bias.clamp(max=0))
    return {
        "zero": shared(z, bias),
        "epsilon": shared(z, bias, 0.3),
        "rms": shared(z, bias, 0.25 * output.square().mean(1, keepdim=True).sqrt()),
        "z_plus": positive,
        "alpha_beta": 3 * positive - 2 * negative,
        "gamma": shared(
            z * torch.where(z.sign() == output.sign()[:, None], 1.25, 1),
            bias * torch.where(bias.sign() == output.sign(), 1.25, 1),
        ),
        "z_box": shared(z + 5 * weight.T.relu() - 6 * weight.T.clamp(max=0)),
        "w_square": shared(weight.T.square().expand_as(z)),
        "flat": shared(torch.ones_like(z)),
    }[rule]


RULES = {
    "zero": rules.zero,
    "epsilon": lambda site: rules.epsilon(site, 0.3),
    "alpha_beta": lambda site: rules.alpha_beta(site, 3),
    "w_square": rules.w_square,
    "flat": rules.flat,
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


@pytest.mark.parametrize(
    "composite", ["epsilon", "epsilon_plus", "epsilon_gamma_box", "deep_taylor", "gamma"]
)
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


def test_a_position_embedding_absorbs_like_a_bias():
    class Positioned(nn.Sequential):
        def forward(self, x):
            return self[0]((x + torch.arange(6.0).reshape(2, 3)).flatten(1))

    weight, x = torch.randn(2, 6), torch.randn(3, 2, 3)
    maps = Explainer(Positioned(linear(weight)), "lrp", modality="table", precision="float32")(x, 0)
    assert distance(maps, x * weight[0].reshape(2, 3)) < 1e-4


class Accumulating(nn.Module):
    def forward(self, x):
        return x.cumsum(1)


def test_an_operation_without_a_rule_is_named_until_it_gets_one():
    first, last, x = torch.randn(4, 4), torch.randn(2, 4), torch.randn(3, 4)
    model = nn.Sequential(linear(first), Accumulating(), linear(last))
    explain = Explainer(model, "lrp", precision="float32")
    for attempt in (explain, Explainer(model, "deeplift"), Explainer(model, "excitation_backprop")):
        with pytest.raises(NotApplicable, match="'cumsum' in 1"):
            attempt(x)

    @xaibench.rule("cumsum")
    def cumsum(relevance, output, a):
        return a * (relevance / output).flip(1).cumsum(1).flip(1)

    assert distance(explain(x, 1), x * (last @ torch.ones(4, 4).tril() @ first)[1]) < 1e-3


def test_rules_by_name_type_and_depth(cnn, images):
    def maps(composite, *rules):
        return Explainer(cnn, "lrp", composite=composite, rules=list(rules), precision="float32")(images)

    expected = maps("epsilon_plus")
    assert distance(maps("epsilon"), expected) > 0.1
    by_name = [
        {"layer": name, "rule": "z_plus"} for name in ("stem", "norm", "down")
    ]  # norm is folded into branch
    first_wins = [{"type": "Linear", "rule": "epsilon"}, {"rule": "alpha_beta", "alpha": 1}]
    for specs in (
        by_name,
        first_wins,
        [{"type": "Conv2d", "rule": "z_plus"}],
        [{"depth": [0, 0.75], "rule": "z_plus"}],
    ):
        assert distance(maps("epsilon", *specs), expected) < 1e-5
    flat = maps("epsilon_plus", {"layer": "stem", "rule": "flat"})
    torch.testing.assert_close(flat[:, 0], flat[:, 2])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"rule": "zplus"}, r"rules\[0\].rule: .*did you mean 'z_plus'"),
        ({"rule": "flat", "layre": "stem"}, "did you mean 'layer'"),
        ({"rule": "flat", "layer": "stme"}, "did you mean 'stem'"),
        ({"rule": "flat", "type": "Conv2D"}, "did you mean 'Conv2d'"),
        ({"rule": "flat", "gamma": 1}, "no parameter 'gamma'"),
        ({"rule": "flat", "depth": [0, 3]}, "range of shares"),
        ({"layer": "stem"}, "'rule' is required"),
    ],
)
def test_wrong_rules_stop_before_any_work(cnn, rule, message):
    with pytest.raises(InputError, match=message):
        Explainer(cnn, "lrp", rules=[rule])


def test_relevance_at_a_layer_and_what_each_layer_conserves(tmp_path):
    model, x = mlp(), torch.randn(3, 6)
    flow = Explainer(model, "lrp", precision="float32").flow(x, 1, layers=["1"])
    hidden = (model[:2](x) * model[2].weight[1]).detach()
    assert distance(flow.relevance["1"], hidden) < 1e-4
    assert list(flow.conservation.index) == ["logit", "2", "0", "input"]
    absorbed = flow.conservation.loc["2"] - flow.conservation.loc["0"]
    assert list(absorbed) == pytest.approx([model[2].bias[1].item()] * 3, abs=1e-4)
    flow.plot().savefig(tmp_path / "flow.png")


def test_a_skip_connection_is_no_loss_of_relevance(images):
    totals = Explainer(residual(bias=False), "lrp", precision="float32").flow(images).conservation
    assert (totals / totals.loc["logit"] - 1).abs().max(axis=None) < 1e-3


@pytest.mark.parametrize(
    ("method", "options"),
    [("lrp", {"rules": [{"rule": "z_plus"}]}), ("excitation_backprop", {}), ("contrastive_eb", {})],
)
def test_one_logit_is_explained_like_its_two_classes(method, options):
    weight, x, body = torch.randn(1, 16), torch.randn(4, 6), mlp()[:2]
    one, two = (nn.Sequential(body, linear(w)) for w in (weight, torch.cat([-weight, weight])))
    maps = [Explainer(model, method, precision="float32", **options)(x, [0, 1, 0, 1]) for model in (one, two)]
    torch.testing.assert_close(*maps)


def test_auto_is_recorded(cnn, images):
    for model, x, expected in [
        (cnn, images, "strong_gamma"),
        (plain_cnn(), images, "epsilon_plus"),
        (mlp(), torch.randn(2, 6), "epsilon"),
    ]:
        (board,) = compare(model, x, ["lrp"], ["sparsity"]).manifest["boards"]
        assert board["notes"]["lrp"]["composite"] == expected
