"""Times the text methods on DistilBERT against Captum, brute force and the paper's optimiser."""

import argparse
import contextlib
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from captum.attr import FeatureAblation, LayerIntegratedGradients
from torch import Tensor

import xaibench
from benchmarks.references import best_erasure, erasure_reward, objective, sigma_by_adam
from benchmarks.timing import heading, in_turn, row, seconds
from xaibench.core.device import choose_device, exact_arithmetic
from xaibench.core.hidden import HiddenState
from xaibench.core.registry import REGISTRY
from xaibench.harness.caller import Caller
from xaibench.harness.environment import hardware
from xaibench.methods.information import standardisation
from xaibench.modalities.text.datasets import sentences
from xaibench.modalities.text.tokens import whole_texts

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = whole_texts(sentences())
BRUTE_FORCE_WORDS = 10


def load(random_weights: bool, device: torch.device) -> tuple[Any, Any]:
    if not random_weights:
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


def against_captum(model: Any, tokenizer: Any, repeats: int) -> None:
    heading("Work", "Tokens", "Captum, best chunk", "xaibench", "Ratio", "Ratio in float32", "Worst L2")
    long = [" ".join(TEXTS[start : start + 10]) for start in range(0, 20, 10)]
    for method, texts in ((m, t) for m in ("ig", "occlusion") for t in (TEXTS[:16], long)):
        peer = partial(captum, model, tokenizer, method, texts)
        chunk = min((8, 32, 128), key=lambda size: seconds(partial(peer, size)))
        works: dict[str, Callable[[], Any]] = {"peer": partial(peer, chunk)}
        for precision in ("mixed", "float32"):
            options = {
                "tokenizer": tokenizer,
                "features": "token",
                "precision": precision,
                "device": model.device,
            }
            works[precision] = partial(xaibench.Explainer(model, method, **options), texts, 1)
        maps = {name: work() for name, work in works.items()}
        theirs, mixed, exact = (time / len(texts) for time in in_turn(works.values(), repeats))
        pairs = zip(maps["mixed"], maps["peer"], strict=True)
        error = max(float((ours.scores - peers).norm() / peers.norm()) for ours, peers in pairs)
        tokens = round(statistics.mean(map(len, maps["peer"])))
        times = f"{theirs * 1e3:.4g} ms ({chunk})", f"{mixed * 1e3:.4g} ms"
        row(method, tokens, *times, f"{theirs / mixed:.2f}x", f"{theirs / exact:.2f}x", f"{error:.2%}")


def timed[T](work: Callable[[], T]) -> tuple[T, float]:
    results = []
    spent = seconds(lambda: results.append(work()))
    return results[0], spent


def erasure(model: Any, tokenizer: Any, repeats: int) -> None:
    board, _ = Caller.of(model, tokenizer=tokenizer, fill="delete", device=model.device).board(TEXTS)
    short = [at for at in range(len(TEXTS)) if board.load([at]).width <= BRUTE_FORCE_WORDS]

    def reward(method: str, one: xaibench.Probe) -> float | None:
        if method == "brute force":
            return best_erasure(
                lambda sets: one.masked(~sets[None], "prediction")[0] != one.target, one.batch.width
            )
        with contextlib.suppress(xaibench.NotApplicable):
            return float(erasure_reward(REGISTRY["method", method].function(one) > 0))

    heading(f"On {len(short)} texts", "Finds a set", "Finds the best", "Model calls", "Seconds")
    best = None
    for method in ("brute force", "erasure_search", "erasure_dqn"):
        probes = [board.probe([at]) for at in short]
        rewards, times = zip(*(timed(partial(reward, method, one)) for one in probes), strict=True)
        best = best or rewards
        optimal = [own >= top - 1e-6 for own, top in zip(rewards, best, strict=True) if own is not None]
        calls = statistics.mean(one.passes["forward"] for one in probes)
        row(method, len(optimal), sum(optimal), round(calls), f"{statistics.mean(times):.2f}")


def information(model: Any, tokenizer: Any, repeats: int) -> None:
    heading("State", "Optimiser", "Seconds", "Objective", "Sigma off the paper's: mean", "worst")
    options = {"tokenizer": tokenizer, "features": "token", "background": TEXTS[-16:], "device": model.device}
    text = ["Even the dog looks bored."]  # eight tokens, so no padding
    one = Caller.of(model, **options).board(text)[0].probe([0])
    x = one.x[0, 1:-1]

    def standardised(hidden: HiddenState, deviation: Tensor, words: Tensor) -> Tensor:
        ends = one.x.expand(len(words), -1, -1)
        return one.state(hidden, torch.cat([ends[:, :1], words, ends[:, -1:]], dim=1)) / deviation

    for layer in ("distilbert.transformer.layer.2", None):
        hidden = HiddenState.of(one.anatomy, layer)
        state = partial(standardised, hidden, standardisation(one, hidden)[1])
        explain = partial(
            xaibench.Explainer(model, "word_information", layer=layer, scale=0.5, **options), text
        )
        explain()
        (ours,), spent = timed(explain)
        found = {
            "the paper's 5,000 steps": timed(partial(sigma_by_adam, state, x, 0.5)),
            "xaibench": ((-ours.scores).exp().to(x), spent),
        }
        papers, _ = found["the paper's 5,000 steps"]
        for name, (sigma, spent) in found.items():
            value, error = (
                objective(state, x, sigma, 512, torch.Generator().manual_seed(1)),
                (sigma / papers - 1).abs(),
            )
            row(
                layer or "classifier input",
                name,
                f"{spent:.3g}",
                f"{value:.3f}",
                f"{error.mean():.0%}",
                f"{error.max():.0%}",
            )


PARTS = {"captum": against_captum, "erasure": erasure, "information": information}


@exact_arithmetic()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default=",".join(PARTS))
    parser.add_argument("--random-weights", action="store_true", help="for a machine without network")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device")
    options = parser.parse_args()
    device = choose_device(options.device)
    torch.manual_seed(0)
    model, tokenizer = load(options.random_weights, device)
    print(f"{hardware(device)}; torch {torch.__version__}. Times are per text.")
    for part in options.parts.split(","):
        PARTS[part](model, tokenizer, options.repeats)


if __name__ == "__main__":
    main()
