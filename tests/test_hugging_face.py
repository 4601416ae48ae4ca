"""What a Hugging Face model's settings mean is judged by its own pipeline."""

from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image

import xaibench
from tests.conftest import edit
from tests.test_text_models import close, loader, probe_of
from tests.texts import ARCHITECTURES, SIZES, TEXTS, reviews, save_rows, tokenizer
from xaibench import Explainer, Text

PROBLEMS = [(None, 3), (None, 1), ("multi_label_classification", 3), ("regression", 1)]


def bert(problem=None, outputs=3, **reading):
    settings = SIZES | ARCHITECTURES["bert"] | {"num_labels": outputs, "problem_type": problem}
    module = transformers.BertForSequenceClassification(transformers.BertConfig(**settings)).eval()
    return module, transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer(), **reading)


def scores_of(pipeline, given, **options):
    return [own["score"] for own in sorted(pipeline(given, **options), key=lambda own: own["label"])]


@pytest.mark.parametrize(("problem", "outputs"), PROBLEMS)
def test_a_text_model_s_scores_are_its_pipeline_s(problem, outputs):
    module, pieces = bert(problem, outputs)
    probe, pipeline = probe_of(loader(module, pieces, TEXTS)), transformers.TextClassificationPipeline
    ours = probe.model.module.probabilities(probe.engine.logits(probe.x, probe.batch.context))
    theirs = [
        scores_of(pipeline(model=module, tokenizer=pieces, device="cpu"), text, top_k=None) for text in TEXTS
    ]
    close(ours[:, -outputs:], torch.tensor(theirs))


def test_an_image_model_with_several_labels_has_a_sigmoid_for_each(suite):
    sizes = {"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "num_labels": 4}
    config = transformers.ResNetConfig(**sizes, problem_type="multi_label_classification")
    transformers.ResNetForImageClassification(config).save_pretrained(suite.parent / "net")
    transformers.ConvNextImageProcessor(size={"shortest_edge": 16}).save_pretrained(suite.parent / "net")
    edit(suite, "models.py:tiny", "hf:./net")
    pipeline = transformers.pipeline("image-classification", str(suite.parent / "net"), device="cpu")
    theirs = torch.tensor(
        [max(scores_of(pipeline, Image.open(path))) for path in suite.parent.rglob("*.png")]
    )
    curves = xaibench.run(suite, methods="saliency", track=False).curves
    whole = curves.query("metric == 'deletion' and step == 0")["value"]
    assert whole.tolist() == pytest.approx([float(theirs.mean())] * 2, abs=1e-4)

    config.problem_type = "single_label_classification"  # with the same weights, and so the same logits
    config.save_pretrained(suite.parent / "net")
    assert not xaibench.run(suite, methods="saliency", track=False).curves["value"].equals(curves["value"])


def test_a_regression_of_texts_is_explained_as_a_value():
    module, pieces = bert("regression", 1)
    module.classifier.bias.data -= 50  # as a logit, this would be class 0, with every sign turned
    (found,) = Explainer(module, "occlusion", tokenizer=pieces)(["very good"])
    whole, *masked = (
        module(**pieces(text, return_tensors="pt")).logits.item()
        for text in ("very good", "[MASK] good", "very [MASK]")
    )
    close(found.scores, whole - torch.tensor(masked))

    module.save_pretrained("model")
    pieces.save_pretrained("model")
    save_rows(Path("texts.csv"), [row | {"label": at / 2} for at, row in enumerate(reviews(8))])
    Path("suite.yaml").write_text(
        "{datasets: [{name: text_file, path: texts.csv}], models: [hf:./model], methods: [ig, lrp],"
        " metrics: [fidelity, contrastivity, word_swap]}"
    )
    result = xaibench.run("suite.yaml", track=False)
    assert not result.failed and result.manifest["boards"][0]["accuracy"] is None
    assert set(result.scores.query("status == 'ok'")["metric"]) == {"fidelity", "deletion", "insertion"}
    assert "raises the output" in result.to_html()


@pytest.mark.parametrize(("side", "kept"), [("right", "the film was very"), ("left", "very good but dull")])
def test_a_long_text_is_cut_at_the_tokenizer_s_side(side, kept):
    module, pieces = bert(truncation_side=side, model_max_length=6)
    text = "the film was very good but dull"
    probe = probe_of(loader(module, pieces, [Text(text)]))
    with torch.no_grad():
        expected = module(**pieces(text, truncation=True, return_tensors="pt")).logits
    close(probe.engine.logits(probe.x, probe.batch.context), expected)
    (tokens,) = probe.batch.sources
    assert tokens.truncated and tokens.words("word") == kept.split()
    assert tokens.rewritten("word", {0: "a", 3: ""}).text == " ".join(["a", *kept.split()[1:3]])
