"""Text models see the same through our embeddings as through their token ids."""

import random

import pytest
import torch
from torch import nn

from tests.test_methods import METHODS, explainer
from tests.texts import (
    ARCHITECTURES,
    BACKGROUND,
    BUILT_IN,
    PIECES,
    TEXTS,
    logits_from_ids,
    text_model,
    tokenizer,
)
from xaibench import Classifier, Explainer, InputError, NotApplicable, Probe, Sample, Text, compare, score
from xaibench.harness.scoring.batches import Loader
from xaibench.harness.scoring.evaluate import attribute
from xaibench.harness.settings.choice import choose
from xaibench.harness.settings.validation import Place
from xaibench.modalities.text.encoder import TextEncoder

KINDS = [*ARCHITECTURES, *BUILT_IN]


def loader(module, tokenizer, texts, fill="baseline", features="word"):
    encoder = TextEncoder(Classifier(module, tokenizer=tokenizer), torch.device("cpu"), "float32")
    samples = [
        Sample(str(at), text if isinstance(text, Text) else Text(text)) for at, text in enumerate(texts)
    ]
    return Loader(encoder, samples, features, None, fill, Place())


def probe_of(load, rows=None):
    batch = load(rows or range(len(load.samples)))
    others = load.background([Sample(text, Text(text)) for text in BACKGROUND])(batch)
    return Probe.of(load.encoder.model, batch, others=others)


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_logits_equal_those_from_ids_with_every_fill(kind):
    module, pieces = text_model(kind)
    probe = probe_of(loader(module, pieces, TEXTS))
    expected = torch.stack([logits_from_ids(module, pieces, text) for text in TEXTS])
    close(probe.engine.logits(probe.x, probe.batch.context), expected)

    one = probe.take([1])
    keep = torch.ones(1, 1, one.batch.width, dtype=torch.bool)
    keep[..., [0, 5]] = False
    rest = "plot, and a {} dull cast. the end was bad"
    for fill, text in (
        ("baseline", "[MASK] [MASK] [MASK] " + rest.format("[MASK]")),
        ("delete", rest.format("")),
    ):
        close(one.filled(fill).masked(keep)[0], logits_from_ids(module, pieces, text)[one.target])
    assert kind != "gpt2" or module.config.pad_token_id is None  # the caller's model is as it was


def test_a_pair_has_its_token_types_and_both_texts_as_features():
    module, pieces = text_model("bert")
    probe = probe_of(loader(module, pieces, [Text("a good film", "but dull")]))
    close(
        probe.engine.logits(probe.x, probe.batch.context)[0],
        logits_from_ids(module, pieces, "a good film", "but dull"),
    )
    assert probe.batch.features[0, :, 0].tolist() == [-1, 0, 1, 2, -1, 3, 4, -1]
    (found,) = Explainer(module, "occlusion", tokenizer=pieces)([("a good film", "but dull")])
    assert found.words == ["a", "good", "film", "but", "dull"]


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "gpt2", *BUILT_IN])
def test_every_method_scores_a_text_alike_alone_and_padded(kind):
    load = loader(*text_model(kind), TEXTS)
    together, alone, applied = probe_of(load), probe_of(load, [0]), set()
    assert together.x.shape[1] > alone.x.shape[1]
    for name in set(METHODS) - {"captum_gradient_shap"}:  # it draws a number per element, padding included
        small = {"samples": 40} if name in ("lime", "rise", "shap_kernel", "shap_partition") else {}
        method = choose("method", {"name": name, **small}, Place())
        try:
            own, padded = (p.pool(attribute(method, p.take([0])))[0] for p in (alone, together.take([0])))
        except NotApplicable:
            continue
        torch.testing.assert_close(padded, own, atol=2e-3 * float(own.abs().max()) + 1e-6, rtol=0, msg=name)
        applied.add(name)
    assert applied >= {"ig", "lrp", "deep_shap", "gradcam", "captum_gradcam", "lime", "word_information"}


@pytest.mark.parametrize("kind", ["distilbert", "gpt2", "lstm"])
def test_one_trace_serves_every_length(kind, monkeypatch):
    from xaibench.core import logits

    traces, capture = [], logits.capture
    monkeypatch.setattr(logits, "capture", lambda *given: traces.append(1) or capture(*given))
    module, pieces = text_model(kind)
    texts = [" ".join(["good", "plot"] * count) for count in (1, 6, 20)]
    for text, found in zip(texts, Explainer(module, "deeplift", tokenizer=pieces)(texts), strict=True):
        masked = " ".join(["[MASK]"] * len(found.words))
        difference = logits_from_ids(module, pieces, text) - logits_from_ids(module, pieces, masked)
        close(found.scores.sum(), difference[found.target])
    assert len(traces) == 1


class Bag(nn.Module):
    """A user's model that takes no mask, so that padding would change its mean."""

    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(len(PIECES), 4), nn.Linear(4, 2)

    def forward(self, tokens):
        return self.head(self.words(tokens).mean(1))


class Packed(Bag):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 4, batch_first=True)

    def forward(self, tokens, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(self.words(tokens), lengths, True, enforce_sorted=False)
        return self.head(self.gru(packed)[1][0])


def test_a_model_without_a_mask_is_never_padded():
    model = Bag()
    (found,) = Explainer(model, "ig", tokenizer=tokenizer(), baseline="zero", precision="float32")(
        ["a good film"], 1
    )
    ids = [PIECES.index(word) for word in found.words]
    close(found.scores, (model.words.weight[ids] @ model.head.weight[1]).detach() / 5)
    result = compare(model, TEXTS, ["ig"], [{"name": "fidelity", "fill": "delete"}], tokenizer=tokenizer())
    assert result.scores["status"].str.contains("padding changes").all()


def test_a_model_with_packed_sequences_gets_their_lengths():
    model, ids = Packed(), torch.tensor([tokenizer().encode(TEXTS[0]).ids])
    probe = probe_of(loader(model, tokenizer(), TEXTS))
    close(probe.engine.logits(probe.x, probe.batch.context)[0], model(ids, [ids.shape[1]])[0].detach())
    assert all(text.scores.any() for text in Explainer(model, "ig", tokenizer=tokenizer())(TEXTS))


class UnmaskedMaximum(Bag):
    def forward(self, tokens):
        return self.head(self.words(tokens).amax(1))


class SkipsMasks(Bag):
    def forward(self, tokens):
        counted = (tokens > PIECES.index("[MASK]"))[..., None]
        return self.head((self.words(tokens) * counted).sum(1) / (1 + counted.sum(1)))


class SortedLengths(Packed):
    def forward(self, tokens, lengths=None):
        lengths = [tokens.shape[1]] if lengths is None else lengths
        return self.head(self.gru(nn.utils.rnn.pack_padded_sequence(self.words(tokens), lengths, True))[1][0])


@pytest.mark.parametrize("fixed_length", [None, 12])
@pytest.mark.parametrize("kind", [Bag, UnmaskedMaximum, SkipsMasks, SortedLengths])
def test_occlusion_of_users_models_is_what_their_own_ids_give(kind, fixed_length):
    model, pieces, texts = kind(), tokenizer(), ["bad", "a good film", "the plot was very dull"]
    if fixed_length and kind is not SortedLengths:
        pieces.enable_padding(length=fixed_length, pad_id=1)
    for text, found in zip(texts, Explainer(model, "occlusion", tokenizer=pieces)(texts), strict=True):
        edits = [
            text,
            *(" ".join("[MASK]" if w == word else w for w in text.split()) for word in text.split()),
        ]
        logits = torch.cat([model(torch.tensor([pieces.encode(edit).ids])) for edit in edits]).detach()
        assert found.target == logits[0].argmax()
        close(found.scores, logits[0, found.target] - logits[1:, found.target])


def test_a_model_that_reads_ids_twice_is_refused():
    class Leaky(Bag):
        def forward(self, tokens):
            return super().forward(tokens) + tokens[:, 1:2]

    with pytest.raises(InputError, match="beyond one embedding table"):
        Explainer(Leaky(), "ig", tokenizer=tokenizer())(TEXTS)


def test_the_sanity_check_randomises_the_embedding_table_too():
    probe = probe_of(loader(*text_model("bert"), TEXTS))
    layers = probe.anatomy.layers
    assert layers[0].endswith("word_embeddings")
    other = probe.model.randomised(layers, 0)
    again, table = probe.afresh(other), other.module.model.get_input_embeddings().weight
    assert torch.equal(again.x, table[probe.batch.context["input_ids"]]) and not torch.equal(again.x, probe.x)
    assert torch.equal(again.baseline[0, 1], table[PIECES.index("[MASK]")])
    assert torch.equal(again.background, table[probe.others.context["input_ids"]])


@pytest.mark.parametrize("kind", ["roberta", "gpt2"])
@pytest.mark.parametrize("fill", ["baseline", "delete"])
def test_odd_texts_get_a_result_or_a_reason(kind, fill):
    module, pieces = text_model(kind)
    texts = ["", " \n", "\u200b", "good", "👍🏽", "good [SEP] bad", "dull " * 5000, "a" * 1_000_001]
    result = compare(module, texts, ["ig", "lrp", "shap_kernel"], ["fidelity"], tokenizer=pieces, fill=fill)
    statuses = result.scores.groupby("sample")["status"].unique().map(" ".join).tolist()
    assert [status.removeprefix("not applicable: ") for status in statuses] == [
        *["the text is empty"] * 2,
        "the tokenizer finds nothing in the text",
        *["ok"] * 4,
        "the text is longer than 1,000,000 characters",
    ]
    assert result.manifest["boards"][0]["truncated"] == 1
    typed, long = Explainer(module, "ig", tokenizer=pieces)(texts[5:7])
    assert typed.words == ["good", "[", "SEP", "]", "bad"]
    assert long.truncated and len(long.words) == (62 if kind == "roberta" else 64)


def test_features_cover_the_text_without_overlap():
    draw, alphabet = (
        random.Random(0),
        ["good", "ungoodly", " ", " ", "\n", ",", "好", "é", "👍", "don't", "<b>"],
    )
    load = loader(*text_model("bert"), ["a" + "".join(draw.choices(alphabet, k=12)) for _ in range(50)])
    for setting in ("word", "token"):
        load.features = setting
        for row, sample in enumerate(load.samples):
            batch = load([row])
            pieces = batch.modality.draw(batch, batch.spread(torch.ones(1, batch.width))[0])
            assert "".join(text for text, _ in pieces) == sample.data.text
            assert not "".join(text for text, score in pieces if score is None).strip()


def test_words_sum_their_tokens():
    module, pieces = text_model("bert")
    words, tokens = (
        Explainer(module, "ig", tokenizer=pieces, features=f)(["ungoodly plot"])[0] for f in ("word", "token")
    )
    assert (words.words, tokens.words) == (["ungoodly", "plot"], ["un", "good", "ly", "plot"])
    close(words.scores, torch.stack([tokens.scores[:3].sum(), tokens.scores[3]]))


def test_scores_made_elsewhere_are_scored_like_our_own():
    module, pieces = text_model("cnn")
    maps = explainer(module, "ig", tokenizer=pieces)(TEXTS)
    own = compare(module, TEXTS, ["ig"], ["fidelity"], tokenizer=pieces).scores
    given = score(module, TEXTS, {"ig": [text.scores.tolist() for text in maps]}, tokenizer=pieces).scores
    assert given["value"].tolist() == pytest.approx(own["value"].tolist(), abs=1e-6)
    with pytest.raises(InputError, match=r"ig\[0\] has shape \[2\], but the sample has 5"):
        score(module, TEXTS, {"ig": [[1, 2]] * 3}, tokenizer=pieces)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ("one text", {}, "list of texts"),
        (["good", None], {}, r"inputs\[1\]: a text must be a string"),
        (["good", ""], {}, r"inputs\[1\]: the text is empty"),
        (["good"], {"features": "words"}, "did you mean 'word'"),
        (["good"], {"fill": "deletion"}, "did you mean 'delete'"),
        (["good"], {"tokenizer": None}, "pass the model's tokenizer"),
        (["good"], {"tokenizer": str.split}, "must be a fast one"),
    ],
)
def test_bad_arguments_are_named(inputs, options, message):
    module, pieces = text_model("cnn")
    with pytest.raises(InputError, match=message):
        Explainer(module, "occlusion", **{"tokenizer": pieces, **options})(inputs)
