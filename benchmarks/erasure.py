"""Compares the searches for a minimal erasure with brute force, on DistilBERT."""

import contextlib
import statistics
from functools import partial

import xaibench
from benchmarks.references import best_erasure, erasure_reward
from benchmarks.text import TEXTS, load
from benchmarks.timing import CPU, heading, row, timed
from xaibench.core.registry import REGISTRY
from xaibench.harness.arguments.caller import Caller

BRUTE_FORCE_WORDS = 10


def main() -> None:
    model, tokenizer = load(pretrained=True, device=CPU)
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


if __name__ == "__main__":
    main()
