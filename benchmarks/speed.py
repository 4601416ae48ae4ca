"""Times IG against Captum and LRP against Zennit, in turn in one process, and checks that the maps agree."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

import xaibench
from benchmarks import peers
from xaibench.core.device import choose_device, exact_arithmetic
from xaibench.harness.environment import hardware

STEPS = 32
HEADINGS = [
    "Work", "Model", "Peer, best chunk", "Peer, default", "xaibench", "Ratio", "Ratio in float32", "Worst L2",
    "Floor", "Set-up", "Repaid after",
]  # fmt: skip


def seconds(work: Callable[[], object]) -> float:
    synchronise = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    synchronise()
    started = time.perf_counter()
    work()
    synchronise()
    return time.perf_counter() - started


def best_rate(device: torch.device, dtype: torch.dtype) -> float:
    """FLOP/s of a convolution that suits the hardware."""
    rows = 256 if device.type == "cuda" else 16
    x, weight = (
        torch.randn(shape, device=device, dtype=dtype).contiguous(memory_format=torch.channels_last)
        for shape in ((rows, 256, 28, 28), (256, 256, 3, 3))
    )
    fastest = min(seconds(lambda: torch.conv2d(x, weight, padding=1)) for _ in range(10))
    return 2 * x.numel() * 256 * 9 / fastest


def forward_flops(model: nn.Module, x: Tensor) -> int:
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model(x[:1])
    return counter.get_total_flops()


def race(
    peer: Callable[..., Tensor],
    ours: Callable[..., xaibench.Explainer],
    x: Tensor,
    target: Tensor,
    repeats: int,
) -> dict[str, float]:
    """Seconds per sample of each contestant, our set-up time, and our worst distance from the peer."""
    on_gpu = x.is_cuda
    few = len(x) if on_gpu else 1 if peer.func is peers.captum_ig else 8  # type: ignore[attr-defined]
    peer(x[:1], target[:1], chunk=4)
    trials = {
        chunk: min(seconds(partial(peer, x[:few], target[:few], chunk=chunk)) for _ in range(2))
        for chunk in ((16, 32, 64, 128, 256) if on_gpu else (1, 2, 4, 8))
    }
    chunk = min(trials, key=trials.__getitem__)
    # Captum's default takes all steps at once, and Zennit the batch that it is given.
    default = seconds(partial(peer, x, target, chunk=STEPS if few == 1 else len(x))) / len(x)

    explainers = {}

    def start() -> None:
        explainers["mixed"] = ours()
        explainers["mixed"](x[:1], target[:1])

    first = seconds(start)
    setup = first - seconds(lambda: explainers["mixed"](x[:1], target[:1]))
    explainers["float32"] = ours(precision="float32")
    works = {"peer": partial(peer, x, target, chunk=chunk)}
    works |= {name: partial(explain, x, target) for name, explain in explainers.items()}
    maps = {name: work() for name, work in works.items()}
    rounds = [{name: seconds(work) / len(x) for name, work in works.items()} for _ in range(repeats)]
    medians = {name: statistics.median(times[name] for times in rounds) for name in works}
    error = max(float(peers.relative_l2(maps[name], maps["peer"]).max()) for name in explainers)
    return {**medians, "chunk": chunk, "default": default, "setup": setup, "error": error}


def table_row(work: str, architecture: str, figures: dict[str, float], floor: float) -> list[str]:
    peer, ours = figures["peer"], figures["mixed"]
    return [
        work,
        architecture,
        f"{peer * 1e3:.4g} ms ({figures['chunk']})",
        f"{figures['default'] * 1e3:.0f} ms",
        f"{ours * 1e3:.4g} ms",
        f"{peer / ours:.2f}x",
        f"{peer / figures['float32']:.2f}x",
        f"{figures['error']:.2%}",
        f"{floor * 1e3:.3g} ms",
        f"{figures['setup']:.1f} s",
        f"{figures['setup'] / (peer - ours):.0f} images" if peer > ours else "never",
    ]


@exact_arithmetic()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default="resnet18,resnet50", help=f"any of {','.join(peers.WEIGHTS)}")
    parser.add_argument("--data", type=Path, default=os.environ.get("XAIBENCH_DATA"), help="holds imagenet/")
    parser.add_argument("--random-weights", action="store_true", help="for a machine without network")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--device")
    options = parser.parse_args()
    device = choose_device(options.device)
    exact_rate, fast_rate = (best_rate(device, dtype) for dtype in (torch.float32, torch.bfloat16))
    print(
        f"{hardware(device)}; torch {torch.__version__}; convolutions at best {exact_rate / 1e9:.0f} GFLOP/s"
    )
    print(f"in float32 and {fast_rate / 1e9:.0f} in bfloat16. Times are per image.\n")
    print("|", " | ".join(HEADINGS), "|\n|" + "---|" * len(HEADINGS))

    agreed = True
    for architecture in options.models.split(","):
        model, twin = (m.to(device) for m in peers.model_pair(architecture, not options.random_weights))
        x = peers.real_images(model, 256 if device.type == "cuda" else 8, options.data).to(device)
        with torch.no_grad():
            target = model(x).argmax(1)
        flops = forward_flops(model, x)
        exact_pass, fast_pass = flops / exact_rate, flops / max(exact_rate, fast_rate)
        explainer = partial(xaibench.Explainer, model, device=device)
        ig = partial(peers.captum_ig, model), partial(explainer, "ig", steps=STEPS)
        races = [("IG, 32 steps / Captum", *ig, len(x) // 4, 0.01, STEPS * (exact_pass + fast_pass))]
        for name, composite in (("z+", "epsilon_plus"), ("gamma", "epsilon_gamma_box")):
            zennit = partial(peers.zennit_lrp, twin, composite=composite, exact=True)
            lrp = partial(explainer, "lrp", composite=composite, low=peers.LOW, high=peers.HIGH)
            races.append((f"LRP {name} / Zennit", zennit, lrp, len(x), 0.02, exact_pass + 2 * fast_pass))
        for work, peer, ours, count, tolerance, floor in races:
            figures = race(peer, ours, x[:count], target[:count], options.repeats)
            print("|", " | ".join(table_row(work, architecture, figures, floor)), "|", flush=True)
            agreed &= figures["error"] <= tolerance
    if not agreed:
        print("A map is further from its peer's than 1% (IG) or 2% (LRP).", file=sys.stderr)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
