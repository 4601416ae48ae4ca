"""Pretrained tokenizers and weights, and the real text data sets."""

import pytest
import torch
import transformers

import xaibench
from benchmarks.text import MODEL, TEXTS, captum
from tests.test_text_models import close, loader, probe_of
from tests.texts import ARCHITECTURES
from xaibench import Text
from xaibench.modalities.text import datasets

PRETRAINED = {
    "bert": "google-bert/bert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "gpt2": "distilbert/distilgpt2",
}
ODD = ["Unbelievably  good 👍🏽, isn't it?", "好", "no", " Très bien\n<b>ok</b>"]


@pytest.mark.parametrize("kind", PRETRAINED)
def test_real_tokenizers_give_the_logits_of_their_ids(kind, data):
    tokenizer = transformers.AutoTokenizer.from_pretrained(PRETRAINED[kind])
    sizes = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id, "initializer_range": 0.3}
    config = transformers.AutoConfig.for_model(kind, **ARCHITECTURES[kind] | sizes)
    module = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    texts = [*map(Text, ODD), Text("A first one.", "And a second.")]
    probe = probe_of(loader(module, tokenizer, texts))
    with torch.no_grad():
        expected = torch.cat([module(**tokenizer(t.text, t.pair, return_tensors="pt")).logits for t in texts])
    close(probe.engine.logits(probe.x, probe.batch.context), expected)
    assert probe.batch.sources[0].words("word") == ["Unbelievably", "good", "👍🏽", ",", "isn't", "it", "?"]


def test_distilbert_s_integrated_gradients_are_captum_s(data):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    found = xaibench.Explainer(model, "ig", tokenizer=tokenizer, features="token")(TEXTS[:3], 1)
    for ours, theirs in zip(found, captum(model, tokenizer, "ig", TEXTS[:3], 32), strict=True):
        assert (ours.scores - theirs).norm() < 0.01 * theirs.norm()


def test_the_data_sets_have_their_published_sizes(data):
    sizes = {"sst2": 67_349 + 872, "sst_rationales": 84, "amazon_food": 7567, "ru_reviews": 15_674}
    assert {name: len(getattr(datasets, name)(data / name)) for name in sizes} == sizes


def test_a_cnn_learns_russian_reviews_and_methods_beat_random(data, tmp_path):
    (tmp_path / "ru.yaml").write_text(
        "datasets: [ru_reviews]\nmodels: [{name: cnn, epochs: 3}]\nmethods: [ig, lrp, deep_shap]"
    )
    result = xaibench.run("ru.yaml", data=data, samples=32, metrics="fidelity", track=False)
    own, linear = (
        found["accuracy"] for found in result.manifest["boards"][0]["quality"]["classifiers"].values()
    )
    assert own > linear - 0.03 > 0.6
    board = result.leaderboard.query("metric == 'fidelity'").set_index("method")
    assert (board["low"].drop("random") > board["high"]["random"]).all()
