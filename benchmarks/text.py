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
from benchmarks.references import best_erasure, erasure_reward, sigma_by_adam
from benchmarks.speed import seconds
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


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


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
        rounds = [{name: seconds(work) / len(texts) for name, work in works.items()} for _ in range(repeats)]
        theirs, mixed, exact = (statistics.median(times[name] for times in rounds) for name in works)
        pairs = zip(maps["mixed"], maps["peer"], strict=True)
        error = max(float((ours.scores - peers).norm() / peers.norm()) for ours, peers in pairs)
        tokens = round(statistics.mean(map(len, maps["peer"])))
        times = f"{theirs * 1e3:.4g} ms ({chunk})", f"{mixed * 1e3:.4g} ms"
        row(method, tokens, *times, f"{theirs / mixed:.2f}x", f"{theirs / exact:.2f}x", f"{error:.2%}")


def erasure(model: Any, tokenizer: Any, repeats: int) -> None:
    options = {"tokenizer": tokenizer, "fill": "delete", "device": model.device}
    board, _ = Caller.of(model, **options).board(TEXTS)
    short = [at for at in range(len(TEXTS)) if board.load([at]).width <= BRUTE_FORCE_WORDS]
    best, spent, passes = {}, 0.0, 0
    for at in short:
        one = board.probe([at])

        def search(one: xaibench.Probe = one, at: int = at) -> None:
            best[at] = best_erasure(
                lambda sets: one.masked(~sets[None], "prediction")[0] != one.target, one.batch.width
            )

        spent, passes = spent + seconds(search), passes + one.passes["forward"]
    solvable = [at for at in short if best[at] is not None]
    heading(
        f"On {len(short)} texts", "Finds a set", "Finds the best", "Mean reward", "Model calls", "Seconds"
    )
    mean = statistics.mean(best[at] for at in solvable)
    row(
        "brute force",
        len(solvable),
        len(solvable),
        f"{mean:.3f}",
        passes // len(short),
        f"{spent / len(short):.2f}",
    )
    for method in ("erasure_search", "erasure_dqn"):
        rewards, spent, passes = {}, 0.0, 0
        for at in short:
            one = board.probe([at])

            def explain(
                one: xaibench.Probe = one, at: int = at, method: str = method, rewards: dict = rewards
            ) -> None:
                with contextlib.suppress(xaibench.NotApplicable):
                    rewards[at] = float(erasure_reward(REGISTRY["method", method].function(one) > 0))

            spent, passes = spent + seconds(explain), passes + one.passes["forward"]
        optimal = sum(reward >= best[at] - 1e-6 for at, reward in rewards.items())
        mean = sum(rewards.values()) / len(solvable)
        row(method, len(rewards), optimal, f"{mean:.3f}", passes // len(short), f"{spent / len(short):.2f}")


def information(model: Any, tokenizer: Any, repeats: int) -> None:
    heading("State", "Paper's 5000 steps", "xaibench", "Ratio", "Off the optimum: paper", "xaibench")
    options = {"tokenizer": tokenizer, "features": "token", "background": TEXTS[-16:], "device": model.device}
    text = ["Even the dog looks bored."]  # eight tokens, so no padding
    one = Caller.of(model, **options).board(text)[0].probe([0])
    for layer in ("distilbert.transformer.layer.2", None):
        hidden = HiddenState.of(one.anatomy, layer)
        _, deviation = standardisation(one, hidden)

        def state(words: Tensor, hidden: HiddenState = hidden, deviation: Tensor = deviation) -> Tensor:
            ends = one.x.expand(len(words), -1, -1)
            return one.state(hidden, torch.cat([ends[:, :1], words, ends[:, -1:]], dim=1)) / deviation

        found = {}
        explain = xaibench.Explainer(model, "word_information", layer=layer, scale=0.5, **options)
        explain(text)
        ours = seconds(lambda: found.update(ours=(-explain(text)[0].scores).exp()))  # noqa: B023
        theirs = seconds(lambda: found.update(paper=sigma_by_adam(state, one.x[0, 1:-1], 0.5).cpu()))  # noqa: B023
        optimum = sigma_by_adam(state, one.x[0, 1:-1], 0.5, steps=200, draws=64).cpu()
        errors = [(found[name] / optimum - 1).abs() for name in ("paper", "ours")]
        spreads = (f"mean {error.mean():.0%}, worst {error.max():.0%}" for error in errors)
        row(
            layer or "classifier input", f"{theirs:.3g} s", f"{ours:.3g} s", f"{theirs / ours:.0f}x", *spreads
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
    model, tokenizer = load(options.random_weights, device)
    print(f"{hardware(device)}; torch {torch.__version__}. Times are per text.")
    for part in options.parts.split(","):
        PARTS[part](model, tokenizer, options.repeats)


if __name__ == "__main__":
    main()
