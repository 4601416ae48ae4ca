"""The methods and metrics that came from text, each against a formula or a peer."""

import math

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score
from torch import nn

from benchmarks.references import best_erasure, best_sigma, erasure_reward
from tests.networks import initialised, linear, statuses, values
from tests.texts import GOOD, PIECES, TEXTS, text_model, tokenizer
from xaibench import Explainer, NotApplicable, Text, compare, score


class Lexicon(nn.Module):
    """The logit of class 1 is the sum of the words' values."""

    def __init__(self, **worth):
        super().__init__()
        table = torch.tensor([[float(worth.get(piece, 0))] for piece in PIECES])
        self.words, self.head = nn.Embedding.from_pretrained(table), linear([[0.0], [1.0]])

    def forward(self, input_ids, attention_mask):
        return self.head((self.words(input_ids) * attention_mask[..., None]).sum(1))


def sigmoid(z):
    return 1 / (1 + math.exp(-z))


@pytest.mark.parametrize("seed", range(3))
def test_word_information_meets_the_closed_form(seed):
    weight = torch.tensor([[10.0, 20, 5, -20, -10]])
    background = torch.randn(64, 5)
    background *= 0.32 / (background @ weight.T).std()
    model = nn.Sequential(linear(weight), linear([[1.0], [-1.0]]))
    explain = Explainer(model, "word_information", background=background, scale=0.5, seed=seed)
    sigma = (-explain(torch.randn(1, 5))[0]).exp()
    torch.testing.assert_close(sigma, 0.32 * math.sqrt(0.1 / 10) / weight[0].abs(), rtol=0.01, atol=0)


def test_word_information_finds_the_optimum_of_a_nonlinear_model():
    state = initialised(nn.Sequential(nn.Linear(24, 32), nn.Tanh(), nn.Linear(32, 16), nn.ReLU()))
    x, background, groups = torch.randn(1, 24), torch.randn(200, 24), torch.arange(24) // 4
    explain = Explainer(
        nn.Sequential(state, nn.Linear(16, 2)), "word_information", background=background, features=groups
    )
    sigma = (-explain(x)[0].reshape(6, 4).sum(1)).exp()
    deviation = state(background).std(0).detach()
    deviation = deviation.clamp(min=0.1 * deviation.square().mean().sqrt())
    expected = best_sigma(
        lambda v: state(v.flatten(1)) / deviation, x.reshape(6, 4), 10, steps=1000, draws=128
    )
    assert (sigma / expected).log().abs().mean() < 0.1


def test_word_information_gives_up_features_where_that_is_the_better_optimum():
    # The first value saturates, so any noise on the first feature costs little more than some does.
    state = nn.Sequential(linear(torch.tensor([[50.0, 0]] + [[0, 0.1]] * 99)), nn.Tanh())
    explain = Explainer(
        nn.Sequential(state, nn.Linear(100, 2)),
        "word_information",
        background=torch.randn(200, 2),
        scale=10.0,
    )
    sigma = (-explain(torch.tensor([[0.06, 0.0]]))[0]).exp()
    assert sigma[0] > 5 and sigma[1] == pytest.approx(math.sqrt(0.1 / 4), rel=0.15)


def test_word_information_has_no_class():
    module, pieces = text_model("cnn")
    result = compare(
        module, TEXTS, ["word_information"], ["contrastivity"], tokenizer=pieces, background=TEXTS
    )
    assert (
        statuses(result, "word_information", "contrastivity")
        == ["not applicable: the method gives one map for all classes"] * 3
    )


@pytest.mark.parametrize("name", ["erasure_search", "erasure_dqn"])
def test_erasure_finds_what_brute_force_finds(name):
    generator, found = torch.Generator().manual_seed(0), []
    for _ in range(8):
        weight = torch.rand(8, generator=generator) ** 2
        model = linear(torch.stack([weight, -weight]), torch.tensor([-0.45, 0.45]) * weight.sum())
        erased = Explainer(model, name)(torch.ones(1, 8), target=1)[0] > 0  # it follows the prediction, 0

        def changes(sets, model=model):
            return model((~sets).float()).argmax(1) == 1

        assert changes(erased[None])
        found.append(float(erasure_reward(erased[None])) >= best_erasure(changes, 8) - 1e-6)
    assert sum(found) >= 7


@pytest.mark.parametrize("name", ["erasure_search", "erasure_dqn"])
def test_erasure_prefers_a_phrase_and_says_when_there_is_none(name):
    explain = Explainer(Lexicon(good=2, bad=-3), name, tokenizer=tokenizer(), fill="delete")
    assert explain(["good film, good good plot, bad"])[0].scores.tolist() == [0, 0, 0, 1, 1, 0, 0, 0]
    with pytest.raises(NotApplicable, match="found no erasure"):
        explain(["bad plot"])


@pytest.mark.parametrize(("kind", "row"), [("bert", 0), ("gpt2", -1)])
def test_attention_rollout_is_the_product_of_the_model_s_attention_maps(kind, row):
    module, pieces = text_model(kind)
    (found,) = Explainer(module, "attention_rollout", tokenizer=pieces, features="token")(TEXTS[:1])
    module.set_attn_implementation("eager")
    ids = torch.tensor([pieces.encode(TEXTS[0]).ids])
    product = identity = torch.eye(ids.shape[1])
    for attention in module(ids, output_attentions=True).attentions:
        product = (attention[0].detach().mean(0) + identity) / 2 @ product
    torch.testing.assert_close(found.scores, product[row, 1:-1] if kind == "bert" else product[row])


def test_attention_rollout_maps_a_vision_transformer_s_patches():
    from timm.models.vision_transformer import VisionTransformer

    model = VisionTransformer(16, 4, num_classes=3, embed_dim=8, depth=2, num_heads=2)
    maps = Explainer(model, "attention_rollout")(torch.randn(2, 3, 16, 16))
    assert (maps > 0).all() and (maps.sum((1, 2, 3)) / 16 < 0.76).all()  # the class token keeps a quarter


def test_cam_on_a_mean_pooled_text_model_is_its_head_on_each_token():
    module, pieces = text_model("lstm")
    (found,) = Explainer(module, "cam", tokenizer=pieces)(TEXTS[:1], 1)
    state = module.embedding(torch.tensor([pieces.encode(TEXTS[0]).ids]))
    for block in module.blocks:
        state = block(state, None)
    torch.testing.assert_close(found.scores, (state[0, 1:-1] @ module.head.weight[1]).relu().detach())


def test_comprehensiveness_and_sufficiency_by_formula():
    metrics = [{"name": name, "shares": [0.01, 0.5]} for name in ("comprehensiveness", "sufficiency")]
    result = compare(
        Lexicon(great=3, good=1, dull=-2), ["good dull great plot"], ["ig"], metrics, tokenizer=tokenizer()
    )
    assert values(result, "ig", "comprehensiveness") == pytest.approx(
        sigmoid(2) - (sigmoid(-1) + sigmoid(-2)) / 2
    )
    assert values(result, "ig", "sufficiency") == pytest.approx(
        sigmoid(2) - (sigmoid(3) + sigmoid(4)) / 2, abs=1e-6
    )


def test_auprc_is_scikit_learn_s_average_precision():
    random = np.random.default_rng(0)
    marks = [[1, 0, *random.integers(0, 2, size)] for size in range(1, 12)]
    maps = [random.integers(0, 4, len(row)).tolist() for row in marks]  # with ties
    texts = [Text(" ".join(["ungoodly"] * len(row)), rationale=row) for row in marks]
    result = score(Lexicon(), texts, {"mine": maps}, ["auprc"], tokenizer=tokenizer())
    assert values(result, "mine", "auprc") == pytest.approx(list(map(average_precision_score, marks, maps)))


def test_auprc_needs_a_rationale_for_the_explained_class():
    texts = [Text("good, plot", rationale=[1, 0])] * 2 + [
        Text("good plot"),
        Text("good plot", rationale=[0, 0]),
    ]
    result = compare(Lexicon(good=1), texts, ["ig"], ["auprc"], tokenizer=tokenizer(), labels=[1, 0, 1, 1])
    assert values(result, "ig", "auprc")[0] == 1  # the comma is not part of the rationale
    assert [status.partition(":")[0] for status in statuses(result, "ig", "auprc")] == [
        "ok",
        *["undefined"] * 3,
    ]


def test_word_swap_counts_the_swaps_that_flip():
    model = Lexicon(**dict.fromkeys(PIECES[5:-5], -1) | dict.fromkeys(GOOD, 4))
    texts = ["good plot", "good great the fine", "good"]
    metric = {"name": "word_swap", "share": 0.25}
    result = compare(model, texts, ["ig"], [metric], tokenizer=tokenizer())
    assert values(result, "ig", "swaps_needed").tolist() == [1, 3, 1]  # each swap costs 5
    assert values(result, "ig", "word_swap").tolist() == [1, 0, 1]


def test_word_swap_does_not_apply_to_images(cnn, images):
    result = compare(cnn, images, ["saliency"], ["word_swap"])
    assert set(result.scores["status"]) == {"not applicable: image inputs have no fill 'swap'"}


def test_promises_hold_under_deletion():
    module, pieces = text_model("bert")
    result = compare(
        module, TEXTS, ["deeplift", "shap_kernel"], ["fidelity"], tokenizer=pieces, fill="delete"
    )
    assert result.residuals["residual"].abs().max() < 1e-3
    assert result.residuals.groupby("method")["promised"].first().nunique() == 2
