"""Models with several inputs."""

from pathlib import Path

import pytest
import torch
from torch import nn

import xaibench
from tests.networks import initialised
from tests.test_methods import METHODS
from tests.texts import tokenizer
from xaibench import Explainer, InputError


class Asker(nn.Module):
    def __init__(self):
        super().__init__()
        self.other, self.words = nn.Embedding(200, 4), nn.Embedding(200, 4, padding_idx=0)
        self.look, self.facts, self.head = nn.Conv2d(3, 4, 3), nn.Linear(2, 4), nn.Linear(4, 3)

    def forward(self, image, ids, facts, weight=None):
        return self.answer(image, self.words(ids), facts, weight)

    def answer(self, image, words, facts, weight=None):
        state = self.look(image).relu().mean((2, 3)) * words.sum(1).tanh() + self.facts(facts)
        return self.head(state if weight is None else state * weight[:, None])


@pytest.fixture
def inputs():
    return torch.randn(2, 3, 8, 8), torch.tensor([[5, 7, 9, 0], [3, 4, 5, 6]]), torch.randn(2, 2)


def test_ig_matches_captum_on_every_input(inputs):
    from captum.attr import IntegratedGradients

    model, (image, ids, facts), weight = initialised(Asker()), inputs, torch.tensor([2.0, -1])
    words = model.words(ids).detach()
    empty = (0 * image, words * (ids == 0)[..., None], 0 * facts)
    expected = IntegratedGradients(model.answer).attribute(
        (image, words, facts), empty, 1, weight, n_steps=32
    )
    explain = Explainer(model, "ig", precision="float32")
    maps = explain(inputs, 1, context={"weight": weight})
    torch.testing.assert_close(maps, (expected[0], expected[1].sum(2), expected[2]), check_dtype=False)
    named = explain({"facts": facts, "image": image, "ids": ids}, 1, context={"weight": weight})
    torch.testing.assert_close((named["image"], named["ids"], named["facts"]), maps)


def test_occlusion_removes_one_feature_of_one_input(inputs):
    model, (image, ids, facts) = initialised(Asker()), inputs
    patches, tokens, columns = Explainer(model, "occlusion", features="patch:4")(inputs, 0)
    without = image.clone(), model.words(ids).detach().clone(), facts.clone()
    without[0][:, :, :4, 4:], without[1][:, 1], without[2][:, 0] = 0, 0, 0
    whole = image, model.words(ids), facts
    for at, scores in enumerate((patches[:, :, :4, 4:].sum((1, 2, 3)), tokens[:, 1], columns[:, 0])):
        drop = model.answer(*whole) - model.answer(*whole[:at], without[at], *whole[at + 1 :])
        torch.testing.assert_close(scores, drop[:, 0].detach(), atol=1e-5, rtol=1e-4)
    assert tokens[0, 3] == 0


def test_texts_get_word_scores_that_do_not_depend_on_their_company(inputs):
    model, (image, _, facts) = initialised(Asker()), inputs
    explain = Explainer(model, "deeplift", tokenizer=tokenizer())
    _, together, _ = explain((image, ["a good film", "the dull end of a film"], facts))
    _, (alone,), _ = explain((image[:1], ["a good film"], facts[:1]))
    assert alone.words == ["a", "good", "film"] and len(together[1].scores) == 6
    torch.testing.assert_close(alone.scores, together[0].scores)


def test_lrp_shares_a_product_of_two_inputs_equally():
    class Product(nn.Module):
        def forward(self, a, b):
            return (a.relu() * b).sum(1)

    a, b = torch.rand(2, 3), torch.rand(2, 3)
    torch.testing.assert_close(
        Explainer(Product(), "lrp", precision="float32")((a, b), 1), (a * b / 2, a * b / 2)
    )


class Masking(Asker):
    def forward(self, image, ids, facts, attention_mask=None):
        mask = ids != 9 if attention_mask is None else attention_mask
        return self.answer(image, self.words(ids.T).transpose(0, 1) * mask[..., None], facts)


@pytest.mark.parametrize("given", [None, torch.bool, torch.long, torch.float])
def test_the_model_gets_the_callers_mask_or_none_and_it_is_not_explained(inputs, given):
    model, (image, ids, facts) = initialised(Masking()), inputs
    masks = [] if given is None else [(ids > 4).to(given)]
    (expected,) = torch.autograd.grad(model(image.requires_grad_(), ids, facts, *masks)[:, 0].sum(), image)
    maps = Explainer(model, "input_x_gradient")((*inputs, *masks), 0)
    torch.testing.assert_close(maps[0], image.detach() * expected)
    assert maps[3:] == (None,) * len(masks)


def test_maps_made_elsewhere_score_as_the_method_does(inputs):
    model = initialised(Asker())
    settings = {"features": "patch:4", "background": tuple(part.roll(1, -1) for part in inputs)}
    context = {"weight": torch.ones(2)}
    maps = Explainer(model, "deep_shap", **settings)(inputs, context=context)
    made = xaibench.compare(model, inputs, ["deep_shap"], ["fidelity"], context=context, **settings)
    given = xaibench.score(model, inputs, {"deep_shap": maps}, context=context, **settings)
    assert made.scores["value"].notna().all() and made.scores.equals(given.scores)


def test_every_method_works_or_says_why_not(inputs):
    image, _, facts = inputs
    given = image, ["a good film", "a dull end"], facts
    small = [
        {"name": name, "samples": 40} if name in ("lime", "rise", "shap_kernel") else name for name in METHODS
    ]
    settings = {
        "features": "patch:4+token",
        "tokenizer": tokenizer(),
        "background": (image, ["good", "the dull film"], facts),
    }
    metrics = ["fidelity", {"name": "sanity", "stages": 1, "samples": 1}]
    result = xaibench.compare(initialised(Asker()), given, small, metrics, **settings)
    assert not result.failed, set(result.scores["status"])
    scored = set(result.scores.dropna()["method"])
    assert {
        "ig",
        "lrp",
        "deeplift",
        "deep_shap",
        "lime",
        "shapley_exact",
        "captum_ig",
    } <= scored and "gradcam" not in scored
    flags = result.leaderboard.groupby("method")["flag"].first()
    assert not any("breaks" in flags[name] for name in ("ig", "deeplift", "deep_shap", "shapley_exact"))
    assert result.picture("ig", "0").startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda i, t, f: (i, t[:1], f), {}, "one row per sample"),
        (lambda i, t, f: {"imag": i, "ids": t, "facts": f}, {}, "did you mean 'image'"),
        (lambda i, t, f: (i, t, t), {}, "only one input may hold text or token ids"),
        (lambda i, t, f: (i, ["a", "b"], f), {}, "needs its tokenizer"),
        (lambda i, t, f: (i, t, f), {"features": "node"}, "none of the inputs takes the features 'node'"),
    ],
)
def test_bad_inputs_are_named(inputs, change, settings, message):
    with pytest.raises(InputError, match=message):
        Explainer(Asker(), "ig", **settings)(change(*inputs))


def test_a_suite_reads_image_files_with_their_boxes(suite):
    from torchvision import transforms

    question = xaibench.Text("a good film", rationale=[0, 1, 0])
    photos = sorted(suite.parent.rglob("*.png"))[:2]
    parts = [{"image": path, "ids": question, "facts": torch.ones(2)} for path in photos]
    xaibench.dataset("asked")(
        lambda: [
            xaibench.Sample(str(at), own, truth={"image": [(0, 0, 11, 9)]}) for at, own in enumerate(parts)
        ]
    )
    preprocess = transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()])
    xaibench.model("asker")(lambda: xaibench.Classifier(Asker(), preprocess, tokenizer=tokenizer()))
    Path("s.yaml").write_text(
        "{datasets: [asked], models: [asker], features: 'patch:4', methods: [ig], metrics: [pointing_game]}"
    )
    scores = xaibench.run("s.yaml", track=False).scores
    assert scores["value"][scores["metric"] == "marked_share"].tolist() == pytest.approx([2 / 9] * 4)
