"""The rule engine on every kind of operation and on whole architectures: sums that must come out."""

import copy
from functools import partial

import pytest
import timm
import torch
import torchvision
import transformers
from captum.attr import IntegratedGradients
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.families import enliven, remove_biases, residual
from tests.networks import distance, initialised
from xaibench import Explainer, NotApplicable


class Around(nn.Module):
    """A classifier around some operations on a hidden tensor of `shape`."""

    def __init__(self, operate, *layers, shape=(4, 6)):
        super().__init__()
        self.first, self.layers, self.operate, self.shape = (
            nn.Linear(5, torch.Size(shape).numel()),
            nn.ModuleList(layers),
            operate,
            shape,
        )
        self.last = nn.LazyLinear(3)
        self(torch.randn(2, 5))

    def forward(self, x):
        return self.last(self.operate(self.first(x).unflatten(1, self.shape), *self.layers).flatten(1))


def through(*layers, **options):
    return lambda: Around(lambda h, layer: layer(h), nn.Sequential(*layers), **options)


def recurrent(layer):
    return lambda: Around(
        lambda h, rnn: rnn(h if rnn.batch_first else h.transpose(0, 1))[0].mean(int(rnn.batch_first)), layer
    )


def eager_attention(h, project):
    query, key, value = project(h).chunk(3, -1)
    future = torch.ones(4, 4, dtype=torch.bool).triu(1)
    return torch.einsum("bqe,bke->bqk", query, key).masked_fill(future, -torch.inf).softmax(-1) @ value


def fused_attention(h, project):
    return functional.scaled_dot_product_attention(*project(h).chunk(3, -1), is_causal=True, scale=1)


def fill_in_place(h):
    result = torch.zeros_like(h)
    for index in range(4):
        result[:, index] = h[:, 3 - index].tanh()
    return result


IMAGE, VOLUME = {"shape": (4, 6, 6)}, {"shape": (2, 4, 4, 4)}
OPERATIONS = {
    "conv1d": through(nn.Conv1d(4, 6, 3, groups=2), nn.BatchNorm1d(6), nn.LeakyReLU(), nn.MaxPool1d(2)),
    "conv3d": through(nn.Conv3d(2, 3, 2), nn.ELU(), nn.MaxPool3d(2, 1), nn.AvgPool3d(2), **VOLUME),
    "transposed": through(
        nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), nn.BatchNorm2d(6), nn.ReLU6(), **IMAGE
    ),
    "uneven padding": through(
        nn.Conv2d(4, 2, 2, padding="same"), nn.Conv2d(2, 2, 3, 1, 1, padding_mode="reflect"), **IMAGE
    ),
    "batch norm first": through(nn.BatchNorm2d(4), nn.ReLU(True), nn.AdaptiveMaxPool2d(2), **IMAGE),
    "layer norm": through(nn.LayerNorm(6), nn.GELU(), nn.RMSNorm(6), nn.Mish()),
    "group norm": through(
        nn.GroupNorm(2, 4), nn.SiLU(), nn.InstanceNorm2d(4, affine=True), nn.PReLU(4), **IMAGE
    ),
    "upsampling": through(
        nn.Upsample(scale_factor=2),
        nn.Tanh(),
        nn.Upsample((7, 7), mode="bilinear"),
        nn.PixelShuffle(2),
        **IMAGE,
    ),
    "glu": through(nn.GLU(), nn.Hardswish()),
    "hand-written norm": lambda: Around(lambda h: (h - h.mean(-1, True)) / (h.std(-1, keepdim=True) + 0.1)),
    "unit length": lambda: Around(lambda h: functional.normalize(h + 0, dim=-1, eps=0.1)),
    "hand-written gelu": lambda: Around(lambda h: 0.5 * h * (1 + torch.tanh(0.8 * (h + 0.04 * h**3)))),
    "squeeze and excite": lambda: Around(
        lambda h, gate: h * gate(h.mean(-1)).sigmoid()[..., None], nn.Linear(4, 4)
    ),
    "product": lambda: Around(
        lambda h: torch.cat([h[:, :2] * h[:, 2:], h * h, torch.maximum(h, -h.flip(1))], 1)
    ),
    "reused layer": lambda: Around(lambda h, layer: layer(layer(h).relu_()).max(1).values, nn.Linear(6, 6)),
    "assignment": lambda: Around(fill_in_place),
    "eager attention": lambda: Around(eager_attention, nn.Linear(6, 9)),
    "fused attention": lambda: Around(fused_attention, nn.Linear(6, 9)),
    "encoder layer": through(nn.TransformerEncoderLayer(6, 2, 8, batch_first=True)),
    "lstm": recurrent(nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True)),
    "lstm with projection": recurrent(nn.LSTM(6, 5, proj_size=3, bias=False)),
    "gru": recurrent(nn.GRU(6, 5, 2, bidirectional=True)),
    "rnn": recurrent(nn.RNN(6, 5, batch_first=True)),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:LSTM with projections")
@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_is_complete_and_conserving(name):
    model, x = initialised(OPERATIONS[name]()), torch.randn(3, 5)
    assert residual(model, x, "deeplift") < 1e-3
    probabilities = Explainer(model, "excitation_backprop", precision="float32")(x)
    assert probabilities.min() >= 0 and probabilities.sum(1).max() < 1.001
    remove_biases(model)
    for composite in ("cp_lrp", "gamma"):
        assert residual(model, x, "lrp", composite=composite) < 1e-3


@pytest.mark.parametrize("method", ["lrp", "deeplift", "excitation_backprop"])
def test_no_path_is_dropped_silently(method):
    x = torch.randn(2, 5)
    for operate, reason in [
        (lambda h: h + torch.fft.fft(h).real, "'real'|'fft"),
        (Tensor.detach, "no gradient"),
    ]:
        with pytest.raises(NotApplicable, match=reason):
            Explainer(Around(operate), method)(x)


def test_the_gradient_passes_through_complex_numbers():
    model, x = initialised(Around(lambda h: torch.fft.rfft(h).abs())), torch.randn(2, 5).requires_grad_()
    assert (
        distance(Explainer(model, "ig")(x, 0), IntegratedGradients(model).attribute(x, target=0, n_steps=32))
        < 0.01
    )


@pytest.mark.parametrize(
    "dense",
    [lambda h, w: torch.einsum("bti,oi->bto", h, w), lambda h, w: (w @ h.mT).mT, lambda h, w: h @ w.T],
)
def test_a_dense_layer_gets_its_rule_however_it_is_written(dense):
    x, forms = (
        torch.randn(3, 5),
        (lambda h, layer: layer(h).relu(), lambda h, layer: dense(h, layer.weight).clamp(min=0)),
    )
    models = [initialised(Around(form, nn.Linear(6, 7, bias=False))) for form in forms]
    for method, options in [("lrp", {"composite": "gamma"}), ("contrastive_eb", {}), ("guided_backprop", {})]:
        torch.testing.assert_close(
            *(Explainer(model, method, precision="float32", **options)(x) for model in models)
        )


@pytest.mark.parametrize(
    "norm", [partial(functional.normalize, dim=-1), partial(functional.layer_norm, normalized_shape=[6])]
)
def test_deeplift_stays_small_when_a_normalisation_meets_a_zero_baseline(norm):
    model, x = remove_biases(initialised(Around(norm))), torch.randn(4, 5)
    assert residual(model, x, "deeplift") < 1e-3 and Explainer(model, "deeplift")(x).abs().max() < 10


def test_relevance_inside_a_sequence_first_layer():
    flow = Explainer(OPERATIONS["gru"](), "lrp").flow(torch.randn(3, 5), layers=["layers.0"])
    assert flow.relevance["layers.0"].shape == (4, 3, 10)


def test_attnlrp_is_its_modified_backward_pass_for_eager_and_fused_attention():
    def halved(value):
        return (value + value.detach()) / 2

    def block(attend):
        return lambda h, project, norm: functional.gelu(attend(norm(h), project)) * h[..., :3]

    def by_hand(h, project, norm):
        centred = h - h.mean(-1, True)
        normed = (
            centred / (centred.square().mean(-1, True) + norm.eps).sqrt().detach() * norm.weight + norm.bias
        )
        query, key, value = project(normed).chunk(3, -1)
        scores = halved(query @ key.mT) + torch.full((4, 4), -1e9).triu(1)
        z = halved(scores.softmax(-1) @ value)
        return halved(z * (functional.gelu(z) / z).detach() * h[..., :3])

    reference, *models = (
        initialised(Around(operate, nn.Linear(6, 9), nn.LayerNorm(6))).double()
        for operate in (by_hand, block(eager_attention), block(fused_attention))
    )
    x = torch.randn(3, 5).double().requires_grad_()
    (gradient,) = torch.autograd.grad(reference(x)[:, 1].sum(), x)
    for model in models:
        assert distance(Explainer(model, "lrp")(x, 1), x.detach() * gradient) < 1e-6


def test_an_lstms_signal_takes_everything():
    def by_hand(h, lstm):
        output = memory = torch.zeros(len(h), 5).double()
        for step in range(4):
            fed = (
                h[:, step] @ lstm.weight_ih_l0.T
                + output @ lstm.weight_hh_l0.T
                + lstm.bias_ih_l0
                + lstm.bias_hh_l0
            )
            admit, keep, z, emit = fed.chunk(4, 1)
            memory = keep.sigmoid().detach() * memory + (admit.sigmoid() * z.tanh() / z).detach() * z
            output = (emit.sigmoid() * memory.tanh() / memory).detach() * memory
        return output

    model = initialised(Around(lambda h, lstm: lstm(h)[1][0][0], nn.LSTM(6, 5, batch_first=True))).double()
    x = torch.randn(3, 5).double().requires_grad_()
    maps = Explainer(model, "lrp", composite="attnlrp")(x, 1)
    model.operate = by_hand
    assert distance(maps, x.detach() * torch.autograd.grad(model(x)[:, 1].sum(), x)[0]) < 1e-6


TIMM = """
test_resnet test_efficientnet test_convnext test_vit test_nfnet test_byobnet mobilenetv3_small_050 regnety_002
skresnet18 repvgg_a0 poolformer_s12 convnextv2_atto
"""
TORCHVISION = "resnet18 vgg11 densenet121 squeezenet1_1 shufflenet_v2_x0_5 mobilenet_v2 swin_t"
SHALLOW = {  # with every kind of layer that the whole ones have
    "swin_t": lambda: torchvision.models.SwinTransformer([4, 4], 24, [2, 2], [3, 6], [7, 7]),
    "densenet121": lambda: torchvision.models.DenseNet(block_config=(2, 3, 2)),
}


@pytest.mark.parametrize("name", [*TIMM.split(), *(f"torchvision:{name}" for name in TORCHVISION.split())])
def test_image_architectures(name):
    source, _, name = name.rpartition(":")
    model = (
        SHALLOW.get(name, partial(torchvision.models.get_model, name))()
        if source
        else timm.create_model(name)
    )
    x = torch.randn(3, 3, *[160 if name == "test_vit" else 64] * 2)
    # With random weights, MobileNet's logits depend on the input by less than float32 resolves.
    assert residual(copy.deepcopy(enliven(model, x[1:])).double(), x[:1].double(), "deeplift") < 1e-5
    composite = "cp_lrp" if name in ("test_vit", "swin_t") else "auto"
    assert residual(remove_biases(model), x[:1], "lrp", composite=composite) < 1e-3


class Embedded(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, attention_mask):
        return self.model(inputs_embeds=x, attention_mask=attention_mask).logits


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_language_models(family, attention):
    size = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.2}
    config = transformers.AutoConfig.for_model(family, pad_token_id=0, **size)
    model = Embedded(
        transformers.AutoModelForSequenceClassification.from_config(config, attn_implementation=attention)
    )
    x, context = (
        torch.randn(3, 7, 32),
        {"attention_mask": (torch.arange(7) < torch.tensor([[7], [7], [4]])).long()},
    )
    assert residual(enliven(model, x, **context), x, "deeplift", context, modality="table") < 1e-3
    assert residual(remove_biases(model), x, "lrp", context, composite="cp_lrp", modality="table") < 1e-3
