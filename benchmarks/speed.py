"""Times IG against Captum and LRP against Zennit, in turn in one process, and checks that the maps agree."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import xaibench
from benchmarks import peers
from benchmarks.timing import (
    best_chunk,
    best_rate,
    forward_flops,
    heading,
    image_parser,
    in_turn,
    row,
    seconds,
)
from xaibench.core.device import choose_device, exact_arithmetic
from xaibench.harness.environment import hardware
from xaibench.kernels.replay import CALLS_BEFORE_CAPTURE

STEPS = 32
HEADINGS = [
    "Work", "Model", "Peer, best chunk", "Peer, default", "xaibench", "Ratio", "Ratio in float32", "Worst L2",
    "Share of the floor", "Set-up", "Repaid after",
]  # fmt: skip


def race(
    peer: Callable[..., Tensor],
    ours: Callable[..., xaibench.Explainer],
    x: Tensor,
    target: Tensor,
    default_chunk: int,
    repeats: int,
) -> dict[str, float]:
    """Seconds per sample of each contestant, our set-up time, and our worst distance from the peer."""
    peer(x[:1], target[:1], chunk=4)
    chunk = best_chunk(partial(peer, x, target), (64, 128, 256) if x.is_cuda else (1, 2, 4, 8))
    default = seconds(partial(peer, x, target, chunk=default_chunk)) / len(x)

    explainers = {}

    def start() -> None:
        explainers["mixed"] = ours()
        explainers["mixed"](x[:1], target[:1])

    first = seconds(start)
    setup = first - seconds(lambda: explainers["mixed"](x[:1], target[:1]))
    explainers["float32"] = ours(precision="float32")
    works = {"peer": partial(peer, x, target, chunk=chunk)}
    works |= {name: partial(explain, x, target) for name, explain in explainers.items()}
    for _ in range(CALLS_BEFORE_CAPTURE if x.is_cuda else 0):
        for name in explainers:
            works[name]()
    maps = {name: work() for name, work in works.items()}
    medians = {
        name: time / len(x) for name, time in zip(works, in_turn(works.values(), repeats), strict=True)
    }
    error = max(float(peers.relative_l2(maps[name], maps["peer"]).max()) for name in explainers)
    return {**medians, "chunk": chunk, "default": default, "setup": setup, "error": error}


def print_row(work: str, architecture: str, figures: dict[str, float], floor: float) -> None:
    peer, ours = figures["peer"], figures["mixed"]
    cells = [
        work,
        architecture,
        f"{peer * 1e3:.5g} ms ({figures['chunk']})",
        f"{figures['default'] * 1e3:.0f} ms",
        f"{ours * 1e3:.4g} ms",
        f"{peer / ours:.2f}x",
        f"{peer / figures['float32']:.2f}x",
        f"{figures['error']:.2%}",
        f"{floor / ours:.0%}",
        f"{figures['setup']:.1f} s",
        f"{figures['setup'] / (peer - ours):.0f} images" if peer > ours else "never",
    ]
    row(*cells)


def compare_on(
    architecture: str, options: argparse.Namespace, device: torch.device, exact_rate: float, fast_rate: float
) -> bool:
    """Print one model's rows. Says whether the maps agreed."""
    saved = options.weights and next(options.weights.glob(f"{architecture}.pt"), None)
    model, twin = (m.to(device) for m in peers.model_pair(architecture, not options.random_weights, saved))
    x = peers.real_images(model, options.images or (128 if device.type == "cuda" else 8), options.data).to(
        device
    )
    with torch.no_grad():
        target = model(x).argmax(1)
    exact_pass, fast_pass = (forward_flops(model, x) / rate for rate in (exact_rate, fast_rate))
    explainer = partial(xaibench.Explainer, model, device=device)

    # By default Captum takes all steps at once, and Zennit the batch that it is given.
    few, ig = max(1, len(x) // 8), partial(explainer, "ig", steps=STEPS)
    figures = race(partial(peers.captum_ig, model), ig, x[:few], target[:few], STEPS, options.repeats)
    print_row(f"IG, {STEPS} steps / Captum", architecture, figures, STEPS * (exact_pass + fast_pass))
    agreed = figures["error"] <= 0.01
    for name, composite in (("z+", "epsilon_plus"), ("gamma", "epsilon_gamma_box")):
        lrp = partial(explainer, "lrp", composite=composite, low=peers.LOW, high=peers.HIGH)
        with peers.zennit(twin, composite) as zennit:
            figures = race(zennit, lrp, x, target, len(x), options.repeats)
        print_row(f"LRP {name} / Zennit", architecture, figures, exact_pass + 2 * fast_pass)
        agreed &= figures["error"] <= 0.02
    return agreed


@exact_arithmetic()
def main() -> int:
    parser = image_parser(__doc__, repeats=5)
    parser.add_argument("--models", default=",".join(peers.WEIGHTS))
    parser.add_argument("--weights", type=Path, help="a folder of state dicts, such as resnet18.pt, to use")
    parser.add_argument("--images", type=int, help="per call of LRP; IG gets an eighth")
    options = parser.parse_args()
    device = choose_device(options.device)
    exact_rate, fast_rate = (best_rate(device, dtype) for dtype in (torch.float32, torch.bfloat16))
    print(
        f"{hardware(device)}; torch {torch.__version__}; convolutions at best {exact_rate / 1e9:.0f} GFLOP/s"
    )
    print(f"in float32 and {fast_rate / 1e9:.0f} in bfloat16. Times are per image.")
    heading(*HEADINGS)

    agreed = [
        compare_on(architecture, options, device, exact_rate, max(exact_rate, fast_rate))
        for architecture in options.models.split(",")
    ]
    if not all(agreed):
        print("A map is further from its peer's than 1% (IG) or 2% (LRP).", file=sys.stderr)
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
