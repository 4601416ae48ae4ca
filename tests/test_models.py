"""Whatever a model returns is explained as logits, and wrong arguments are refused by name."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from tests.networks import distance, linear, mlp, values
from xaibench import Explainer, InputError, compare, score


class Ending(nn.Module):
    def __init__(self, inner, end):
        super().__init__()
        self.inner, self.end = inner, end

    def forward(self, x):
        return self.end(self.inner(x))


ENDINGS = {
    "softmax": nn.Softmax(1),
    "log_softmax": lambda z: nn.functional.log_softmax(z, 1),
    "sigmoid": torch.sigmoid,
    "dict": lambda z: {"loss": z.sum(), "logits": z},
    "tuple": lambda z: (z, z.sum()),
    "map": lambda z: z[:, :, None, None],
}


@pytest.mark.parametrize("method", ["ig", "lrp", "captum_saliency"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_logit_is_explained_however_the_model_ends(ending, method):
    x = 30 * torch.randn(4, 6)  # saturates a softmax
    expected, actual = (
        Explainer(m, method, precision="float32")(x) for m in (mlp(), Ending(mlp(), ENDINGS[ending]))
    )
    assert distance(actual, expected) < 1e-5


def test_probabilities_made_by_hand_are_explained_in_log_space():
    model, x = mlp(), torch.randn(4, 6, requires_grad=True)
    by_hand = Ending(model, lambda z: z.exp() / z.exp().sum(1, keepdim=True))
    (expected,) = torch.autograd.grad(model(x).log_softmax(1).amax(1).sum(), x)
    assert distance(Explainer(by_hand, "saliency")(x), expected.abs()) < 1e-4


@pytest.mark.parametrize("end", [lambda z: z, lambda z: z.squeeze(1), lambda z: z.sigmoid().squeeze(1)])
def test_one_logit_is_two_classes_with_opposite_signs(end):
    model, x = Ending(linear([[1.0, -2.0]]), end), torch.tensor([[3.0, 1.0], [1.0, 1.0]])
    for method in ("ig", "lrp"):
        maps = Explainer(model, method, precision="float32")(x)
        torch.testing.assert_close(maps, torch.tensor([[3.0, -2.0], [-1.0, 2.0]]))
    curves = compare(model, x[:1], ["ig"], ["fidelity"]).curves
    assert curves.query("metric == 'deletion' and step == 0")["value"].iloc[0] == pytest.approx(
        1 / (1 + np.exp(-1))
    )


def test_unusual_modules_and_inputs():
    x = torch.randn(3, 6)
    with pytest.warns(FutureWarning):
        normed = nn.Sequential(nn.utils.weight_norm(nn.Linear(6, 3)))
    torch.testing.assert_close(Explainer(normed, "saliency")(x, 0)[0], normed[0].weight[0].abs().detach())
    expected = Explainer(mlp(), "saliency")(x)
    for model, inputs in [(nn.DataParallel(mlp()), x), (mlp(), x.double().numpy()), (mlp().half(), x.half())]:
        assert distance(Explainer(model, "saliency")(inputs), expected) < 1e-2


def test_pandas_objects_are_read_by_position():
    x, target = torch.randn(3, 6), pd.Series([0, 2, 1], index=[13, 2, 7])
    explain = Explainer(mlp(), "input_x_gradient")
    torch.testing.assert_close(
        explain(pd.DataFrame(x.numpy(), index=target.index), target), explain(x, [0, 2, 1])
    )


def test_a_model_that_overwrites_its_input_spoils_nothing():
    model, x = nn.Sequential(nn.ReLU(inplace=True), mlp()), torch.randn(3, 6)
    original = x.clone()
    ours, theirs = (Explainer(model, name, precision="float32")(x) for name in ("ig", "captum_ig"))
    assert torch.equal(x, original) and distance(ours, theirs) < 1e-4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: Explainer(m, "lrpp"), "did you mean 'lrp'"),
        (lambda m, x: Explainer(m, "ig", step=3), "did you mean 'steps'"),
        (lambda m, x: Explainer(m, "ig", steps=0), "steps: should be greater than or equal to 1"),
        (lambda m, x: Explainer(m, "lrp", composite="epsilonplus"), "did you mean 'epsilon_plus'"),
        (lambda m, x: Explainer(m, "ig", device="cuda:99"), "not available"),
        (lambda m, x: Explainer(m.forward, "ig")(x), "need an nn.Module"),
        (lambda m, x: Explainer(m, "ig")(x[0]), "3 axes"),
        (lambda m, x: Explainer(m, "ig")(x[:0]), "no batch"),
        (lambda m, x: Explainer(m, "ig")(x.byte()), "floating point"),
        (
            lambda m, x: Explainer(m, "ig")(x.permute(0, 2, 3, 1)),
            r"fails on an input of shape \[1, 16, 16, 3\]",
        ),
        (
            lambda m, x: Explainer(m, "ig")(x / x.new_tensor([1, 0, 1]).view(3, 1, 1, 1)),
            r"inputs\[1\] holds NaN",
        ),
        (lambda m, x: Explainer(m, "ig")(x, 5), "between 0 and 4"),
        (lambda m, x: Explainer(m, "ig")(x, [1, 2]), "each of the 3 samples"),
        (lambda m, x: Explainer(m, "ig", baseline=torch.zeros(5))(x), "does not fit"),
        (lambda m, x: compare(m, x, features="patches:4"), "did you mean 'patch:16'"),
        (lambda m, x: compare(m, x, feature="pixel"), "did you mean 'features'"),
        (lambda m, x: compare(m, x, methods="ig"), "expected a list"),
        (lambda m, x: compare(m, x, methods=["ig", {"name": "ig", "steps": 2}]), r"methods\[1\].*`label`"),
        (lambda m, x: score(m, x, {"mine": x[:2]}), r"mine gave shape \[2,"),
        (lambda m, x: score(m, x, {"mine": x[:, :, :8]}), r"mine gave shape"),
    ],
)
def test_bad_arguments_are_named(call, message, cnn, images):
    with pytest.raises(InputError, match=message):
        call(cnn, images)


def test_score_agrees_with_compare_and_neither_writes_files(cnn, images, tmp_path):
    explain, metrics = Explainer(cnn, "saliency"), ["fidelity", "contrastivity"]
    maps, rivals = explain(images), explain(images, cnn(images).topk(2).indices[:, 1])
    compared = compare(cnn, images, ["saliency"], metrics)
    forms = {"dense": maps, "summed": maps.sum(1), "array": maps.sum(1, keepdim=True).numpy()}
    scored = score(cnn, images, forms, metrics, rival_maps=dict.fromkeys(forms, rivals))
    for form in forms:
        for metric in metrics:
            np.testing.assert_allclose(
                values(scored, form, metric), values(compared, "saliency", metric), atol=1e-5
            )
    assert list(compared.scores) == ["dataset", "model", "method", "sample", "metric", "value", "status"]
    assert list(compared.leaderboard) == [
        "dataset",
        "model",
        "method",
        "metric",
        "mean",
        "low",
        "high",
        "n",
        "rank",
        "flag",
    ]
    assert not list(tmp_path.iterdir())
