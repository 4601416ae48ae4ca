"""Suites, trained models, pictures and analyses of texts, from end to end."""

import json
import math
from pathlib import Path

import pandas as pd
import pytest
import torch

import xaibench
from tests.conftest import edit
from tests.test_text_methods import Lexicon
from tests.texts import BAD, FILLER, GOOD, logits_from_ids, reviews, save_rows, text_model, tokenizer
from xaibench import Classifier, InputError

SUITE = """\
samples: 12
datasets: [{name: text_file, path: reviews.csv}]
models: [cnn]
methods: [ig, lrp, shap_kernel]
metrics: [fidelity, word_swap]
"""
HOSTILE = "<script>alert(1)</script> good $x^$ [bold]\x1b[31m"


@pytest.fixture
def project(tmp_path):
    save_rows(tmp_path / "reviews.csv", reviews())
    (tmp_path / "words.yaml").write_text(SUITE)
    return tmp_path / "words.yaml"


@pytest.fixture
def lexicon():
    worth = dict(zip([*GOOD, *BAD], [2, 3, 1, -2, -1, -3], strict=True))
    return Classifier(Lexicon(**worth), classes=["bad", "good"], tokenizer=tokenizer())


def test_built_in_models_learn_once_and_report_their_quality(project, command, tmp_path):
    status, output = command("run", project, "--no-track", "--models", "lstm,cnn,transformer")
    assert status == 0 and output.count("Training") == 3
    result = xaibench.Result.load("results/words")
    for facts, board in result.boards():
        quality = facts["quality"]
        assert quality["train"] + quality["test"] + quality["repeats"] == 400
        for figures in quality["classifiers"].values():
            confusion = torch.tensor(figures["confusion"])
            assert (
                figures["accuracy"] == pytest.approx(float(confusion.trace() / quality["test"]))
                and figures["accuracy"] > 0.9
            )
            assert figures["recall"] == pytest.approx((confusion.diag() / confusion.sum(1)).tolist())
        means = board.leaderboard.query("metric == 'fidelity'").set_index("method")["mean"]
        assert (means.drop("random") > means["random"] + 0.1).all()
    assert "bag of words: accuracy" in (result.folder / "report.html").read_text()

    assert "Training" not in command("run", project, "--no-track")[1]
    (weights,) = (tmp_path / "cache").rglob("cnn-*.safetensors")
    weights.write_bytes(weights.read_bytes()[:100])
    output = command("run", project, "--no-track")[1]
    assert "Training cnn" in output and "Computed: nothing" in output  # the same weights again


def test_texts_to_explain_are_all_shown_and_do_not_change_the_model(project, command):
    outputs = [
        command("explain", "cnn", *texts, "--dataset", "reviews.csv", "--methods", "ig", "--target", "Good")[
            1
        ]
        for texts in (["10/10"], [reviews()[0]["text"], reviews()[1]["text"], "Good film", "good  FILM"])
    ]
    assert "Training" in outputs[0] and "Training" not in outputs[1] and "input 4 good" in outputs[1]


def test_labels_unlike_the_training_set_s_are_refused(project, tmp_path):
    save_rows(tmp_path / "other.csv", [{"text": "so good", "label": 1}])
    edit(project, "reviews.csv}", "other.csv, train: {name: text_file, path: reviews.csv}}")
    with pytest.raises(InputError, match="such as '1', are none of its training samples'"):
        xaibench.run(project, track=False)


def test_training_starts_from_given_vectors(project, tmp_path):
    from safetensors.torch import load_file

    (tmp_path / "a.vec").write_text("2 3\ngood 1 2 2\nbad -1 -2 -2\n")
    edit(project, "[cnn]", "[{name: lstm, vectors: a.vec, epochs: 1}]")
    assert not xaibench.run(project, methods="ig", track=False).failed
    table = load_file(next((tmp_path / "cache").rglob("lstm-*")))["0/embedding.weight"]
    given = 0.1 * torch.tensor([1.0, 2, 2]) / 3**0.5
    assert torch.isclose(table, given).all(1).sum() == torch.isclose(table, -given).all(1).sum() == 1


def test_a_hugging_face_folder_runs_and_hostile_text_stays_text(project, command, tmp_path):
    from transformers import PreTrainedTokenizerFast

    module, pieces = text_model("distilbert")
    module.save_pretrained(tmp_path / "model")
    PreTrainedTokenizerFast(tokenizer_object=pieces, mask_token="[MASK]").save_pretrained(tmp_path / "model")
    save_rows(
        tmp_path / "reviews.csv",
        [{"id": at, "text": text} for at, text in enumerate([HOSTILE, "", "dull " * 40])],
    )
    edit(project, "[cnn]", "[{name: 'hf:./model', max_tokens: 32}]")
    status, output = command("run", project)
    assert (
        status == 0
        and "Left out sample 2: the text is empty" in output
        and "1 of 2 samples were cut at 32" in output
    )
    status, output = command("explain", "hf:./model", HOSTILE, "--methods", "ig,edges")
    assert status == 0 and "[bold] [31m" in output and "not applicable" in output
    assert (
        command("explain", "hf:./model", HOSTILE, "--out", "a.png")[0] == 0 and (tmp_path / "a.png").exists()
    )
    pages = [tmp_path / "explanation.html", *(tmp_path / "results").rglob("*.html")]
    assert len(pages) == 3 + 4 * 2 * 2  # the report twice, and per run, two inputs and two maps
    assert all(page.read_text().count("<script") == (page.stem == "report") for page in pages)
    assert all("&lt;" in page.read_text() for page in pages if page.stem in ("explanation", "report"))


def test_vocabulary_recovers_a_lexicon(lexicon, project):
    path, options = project.with_name("reviews.csv"), {"method": "ig", "samples": 100}
    table = xaibench.vocabulary(lexicon, path, position_correction=False, **options).table.query(
        "`class` == 'good'"
    )
    found = table.set_index("word")["importance"]
    assert found[[*GOOD, *BAD]].tolist() == pytest.approx([2, 3, 1, -2, -1, -3]) and not found[FILLER].any()
    assert table.set_index("word")["polarity"][["good", "bad"]].tolist() == [1, -1]

    corrected = xaibench.vocabulary(lexicon, ["good great", "good awful", "fine"], method="ig", min_count=1)
    weights = [(2 + 2 + 1) / 6, (3 + 3) / 4]  # the mean over both classes, of which one scores 0
    assert corrected.more["positions"]["weight"].tolist() == pytest.approx(weights)
    found = corrected.table.query("`class` == 'good'").set_index("word")["importance"]
    assert found[["good", "awful"]].tolist() == pytest.approx([2 / weights[0], -3 / weights[1]])


def test_swapped_and_erased_texts_really_flip(lexicon, project):
    def predicted(text):
        return lexicon.classes[logits_from_ids(lexicon.module, lexicon.tokenizer, text).argmax()]

    swaps = xaibench.word_swaps(lexicon, project.with_name("reviews.csv"), samples=60)
    flipped = swaps.table.dropna()
    assert (flipped["after"].map(predicted) == flipped["class_after"]).all()
    assert (flipped["class_after"] != flipped["before"].map(predicted)).all()
    guided, at_random = swaps.summary["flipped by 1"]
    assert guided > at_random + 0.2

    erased = xaibench.minimal_erasures(lexicon, ["a good great plot, but dull", "=bad"])
    assert erased.table["phrases"][0] == "good great" and erased.table["after"][0] == "a plot, but dull"
    assert erased.table["status"][1].startswith("not applicable: found no erasure")
    assert pd.read_csv(erased.save("out")[0])["before"][1] == "'=bad"


def test_information_follows_a_recurrent_model_through_time(project):
    path = project.with_name("reviews.csv")
    found = xaibench.information("lstm", path, across="time", texts=["the good plot"])
    sigma, occlusion = (
        found.table.pivot(index="state", columns="position", values=v).to_numpy()
        for v in ("sigma", "occlusion")
    )
    assert (
        sigma[0, 1] == sigma[0, 2] == sigma[1, 2] == sigma.max() > 3 * sigma.diagonal().max()
    )  # nothing of later words
    assert abs(occlusion[0, 1:]).max() < 1e-5 < abs(occlusion[0, 0])
    assert found.table["discarded"].tolist() == pytest.approx(
        [64 * math.log(s) + 32 * math.log(2 * math.pi * math.e) for s in found.table["sigma"]]
    )
    assert found.more["texts"]["discarded"].sum() == pytest.approx(found.table["discarded"].sum())
    epochs = xaibench.information({"name": "cnn", "epochs": 1}, path, across="checkpoints", samples=1)
    assert epochs.summary["state"].tolist() == ["epoch 0", "epoch 1"] and epochs.table["lrp"].notna().all()


def test_concept_attributes_by_formula():
    module, pieces = text_model("bert")
    model = Classifier(module, tokenizer=pieces)
    found = xaibench.concept_attributes(model, ["a good plot", "the dull end"], concepts={"praise": GOOD})
    assert found.table["state"].tolist() == [
        "bert.encoder.layer.0",
        "bert.encoder.layer.1",
        "classifier input",
    ]
    table, row = module.get_input_embeddings().weight.detach(), found.table.iloc[0]
    density = torch.distributions.Normal(table[pieces.token_to_id("good")], row["sigma"])

    def log_p(words):
        return float(density.log_prob(table[list(map(pieces.token_to_id, words))]).sum(1).mean())

    anything = log_p([word for word in [*GOOD, *BAD, *FILLER, "un"] if len(word) > 1])
    expected = [log_p(["good"]) - anything, log_p(GOOD) - anything, log_p(["good"]) - log_p(GOOD)]
    assert row[["word_attribute", "concept_attribute", "beyond_concept"]].tolist() == pytest.approx(
        expected, rel=1e-3
    )


@pytest.mark.parametrize("analysis", ["vocabulary", "swaps", "erasures", "information", "concepts"])
def test_each_analysis_is_one_command(analysis, project, command, tmp_path):
    save_rows(tmp_path / "lists.csv", [{"concept": "$a^$", "word": word} for word in GOOD + BAD])
    options = ["--concepts", "lists.csv"] * (analysis == "concepts")
    samples = 30 if analysis in ("vocabulary", "swaps") else 2
    status, output = command(
        "analyse", analysis, "{name: cnn, epochs: 2}", "reviews.csv", "--samples", samples, *options
    )
    assert status == 0, output
    folder = tmp_path / "results" / "analyses"
    assert len(pd.read_csv(folder / f"{analysis}.csv")) and (folder / f"{analysis}.png").stat().st_size > 2000


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "samples: 12",
            "fill: deleted",
            "words.yaml:1: fill: unknown text fill 'deleted'; did you mean 'delete'",
        ),
        ("samples: 12", "baseline: blur", "unknown text baseline"),
        ("reviews.csv}", "reviews.csv, labels: false}", "needs labelled samples to train on"),
        ("reviews.csv}", "reviews.csv, label_column: text}", "classes with several samples each"),
        ("[cnn]", "[{name: cnn, checkpoint: 9}]", "training has 6 epochs"),
        ("[cnn]", "[{name: 'timm:resnet10t', pretrained: false}]", "need a model with a tokenizer"),
    ],
)
def test_bad_text_suites_are_refused(old, new, message, project):
    edit(project, old, new)
    with pytest.raises(InputError, match=message):
        xaibench.run(project, track=False)


def test_a_result_in_format_2_opens_whole(tmp_path):
    result = xaibench.Result.load(Path(__file__).parent / "stored" / "format-2")
    row = result.pictures.query("method == 'ig'").iloc[0]
    assert result.picture("ig", row["sample"]) == list(map(tuple, json.loads(row["words"])))
    result.write_views(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "bag of words: accuracy" in page and f'title="{json.loads(row["words"])[0][1]:.3g}"' in page
