"""Text methods on DistilBERT, against Captum and the optimiser of word information's paper."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import transformers
from captum.attr import FeatureAblation, LayerIntegratedGradients
from torch import Tensor

from benchmarks.race import Bench, Race, worst_l2
from benchmarks.references import sigma_by_adam
from benchmarks.timing import floor
from xaibench.core.hidden import HiddenState
from xaibench.harness.arguments.caller import Caller
from xaibench.methods.information import standardisation
from xaibench.modalities.text.datasets import sentences
from xaibench.modalities.text.tokens import whole_texts

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = whole_texts(sentences())


def load(pretrained: bool, device: torch.device) -> tuple[Any, Any]:
    if pretrained:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL)
        return model.eval().to(device), transformers.AutoTokenizer.from_pretrained(MODEL)
    words = sorted(
        {word for text in TEXTS for word in text.lower().replace(",", " ").replace(".", " ").split()}
    )
    vocabulary = {
        word: at for at, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ",", ".", *words])
    }
    model = transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig())
    return model.eval().to(device), transformers.DistilBertTokenizer(vocab=vocabulary)


def captum(model: Any, tokenizer: Any, method: str, texts: list[str], chunk: int) -> list[Tensor]:
    """Text by text, without padding, as Captum's tutorials do."""
    maps = []
    for text in texts:
        ids = tokenizer(text, return_tensors="pt")["input_ids"].to(model.device)
        masked = ids.clone()
        masked[:, 1:-1] = tokenizer.mask_token_id
        if method == "ig":
            algorithm = LayerIntegratedGradients(lambda i: model(i).logits, model.get_input_embeddings())
            scores = algorithm.attribute(ids, masked, 1, n_steps=32, internal_batch_size=chunk).sum(2)
        else:
            scores = FeatureAblation(lambda i: model(i).logits).attribute(
                ids, masked, 1, perturbations_per_eval=chunk
            )
        maps.append(scores[0, 1:-1].detach().cpu())
    return maps


def methods(bench: Bench) -> Iterator[Race]:
    model, tokenizer = load(bench.pretrained, bench.device)
    for method in ("ig", "occlusion"):
        for texts in (TEXTS[:8], [" ".join(TEXTS[:10])]):
            ids = [tokenizer(text, return_tensors="pt")["input_ids"].to(bench.device) for text in texts]
            passes = [(32, 32) if method == "ig" else (own.shape[1] - 1, 0) for own in ids]
            yield Race(
                f"`{method}`",
                f"DistilBERT, {len(texts)} x {round(sum(own.shape[1] - 2 for own in ids) / len(ids))} tokens",
                "Captum",
                partial(captum, model, tokenizer, method, texts),
                bench.explaining(model, method, texts, 1, tokenizer=tokenizer, features="token"),
                len(texts),
                (8, 32, 128),
                distance=lambda ours, theirs: worst_l2([text.scores for text in ours], theirs),
                floor=sum(
                    floor(partial(model, own), bench.device, *n) for own, n in zip(ids, passes, strict=True)
                ),
                target=bench.pick(2, 2.5) if method == "ig" else None,
                other="float32" if method == "ig" else None,
            )


def information(bench: Bench) -> Iterator[Race]:
    """The distance is the mean relative one between the sigmas."""
    model, tokenizer = load(bench.pretrained, bench.device)
    options = {"tokenizer": tokenizer, "features": "token", "background": TEXTS[-16:]}
    text = ["Even the dog looks bored."]  # eight tokens, so no padding
    one = Caller.of(model, device=bench.device, **options).board(text)[0].probe([0])

    def standardised(hidden: HiddenState, deviation: Tensor, words: Tensor) -> Tensor:
        ends = one.x.expand(len(words), -1, -1)
        return one.state(hidden, torch.cat([ends[:, :1], words, ends[:, -1:]], dim=1)) / deviation

    for name, layer in {"third block": "distilbert.transformer.layer.2", "classifier's input": None}.items():
        hidden = HiddenState.of(one.anatomy, layer)
        state = partial(standardised, hidden, standardisation(one, hidden)[1])
        yield Race(
            "`word_information`",
            f"DistilBERT's {name}, 6 tokens",
            "the paper's 5,000 steps",
            partial(sigma_by_adam, state, one.x[0, 1:-1], 0.5),
            bench.explaining(model, "word_information", text, layer=layer, scale=0.5, **options),
            distance=lambda ours, sigma: float(((-ours[0].scores).exp().to(sigma) / sigma - 1).abs().mean()),
            tolerance=0.1,
            target=bench.pick(10, 50),
            most_repeats=1,
        )
