"""Times a whole evaluation against Captum, Zennit and Quantus glued together, and compares the scores."""

import sys
import warnings
from functools import partial
from typing import Any

import numpy as np
import quantus
import torch
from captum import attr
from torch import Tensor, nn

import xaibench
from benchmarks import peers
from benchmarks.timing import best_chunk, best_rate, forward_flops, heading, image_parser, in_turn, row
from xaibench.core.device import choose_device, exact_arithmetic
from xaibench.harness.environment import hardware
from xaibench.metrics.salient import gini

STEPS, SUBSETS, IG_STEPS = 16, 32, 32
METHODS = ["saliency", "input_x_gradient", "guided_backprop", "gradcam", "ig", "lrp"]
METRICS = ["fidelity", "faithfulness_correlation", "gini"]
MOST_DIFFERENCE = 0.02
Scores = dict[tuple[str, str], float]


@xaibench.metric("gini", direction="higher")
def gini_alone(probe: xaibench.Probe, scores: Tensor) -> Tensor:
    """`sparsity` would also explain the runner-up class, which the peers do not."""
    return gini(scores, probe.batch.counts)


def glued_maps(model: nn.Module, x: Tensor, target: Tensor, chunk: int) -> dict[str, Tensor]:
    def gradcam(part: Tensor, target: Tensor) -> Tensor:
        coarse = attr.LayerGradCam(model, model.layer4).attribute(part, target, relu_attributions=True)
        return attr.LayerAttribution.interpolate(coarse, x.shape[2:], "bilinear")

    explainers = {
        "saliency": attr.Saliency(model).attribute,
        "input_x_gradient": attr.InputXGradient(model).attribute,
        "guided_backprop": attr.GuidedBackprop(model).attribute,
        "gradcam": gradcam,
    }
    parts = list(zip(x.split(chunk), target.split(chunk), strict=True))
    maps = {name: torch.cat([explain(*part) for part in parts]) for name, explain in explainers.items()}
    maps["ig"] = peers.captum_ig(model, x, target, chunk, IG_STEPS)
    with peers.zennit(model, "epsilon_plus") as lrp:
        maps["lrp"] = lrp(x, target, chunk)
    return maps


def glued(model: nn.Module, x: Tensor, chunk: int) -> Scores:
    """Quantus has no insertion curve, but deleting the least relevant first gives it backwards."""
    with torch.no_grad():
        ends, target = model(torch.cat([x, torch.zeros_like(x[:1])])).softmax(1), model(x).argmax(1)
    whole = ends[:-1].gather(1, target[:, None]).cpu().numpy()
    quiet: dict[str, Any] = {"disable_warnings": True, "normalise": False, "return_aggregate": False}
    flipping = quantus.PixelFlipping(x[0].numel() // STEPS, perturb_baseline=0.0, **quiet)
    flipping.custom_preprocess = lambda **_: None  # its check of the step size forgets the channels
    correlation = quantus.FaithfulnessCorrelation(
        nr_runs=SUBSETS, subset_size=x[0].numel() // 10, perturb_baseline=0.0, **quiet
    )
    data = {"model": model, "x_batch": x.cpu().numpy(), "y_batch": target.cpu().numpy()}
    data |= {"batch_size": chunk, "device": x.device}
    scores = {}
    for method, dense in glued_maps(model, x, target, chunk).items():
        pixels = dense.detach().sum(1, keepdim=True).cpu().numpy()
        for name, order in (("deletion", pixels), ("insertion", pixels.max() - pixels.astype(float))):
            curves = np.hstack([whole, flipping(a_batch=order, softmax=True, **data)])
            scores[method, name] = np.trapezoid(curves, dx=1 / STEPS).mean()
        correlation(a_batch=pixels, softmax=False, **data)  # of other random subsets, so not compared
        scores[method, "gini"] = np.mean(quantus.Sparseness(**quiet)(a_batch=pixels / pixels.std(), **data))
    return scores


def ours(model: nn.Module, x: Tensor, **settings: Any) -> Scores:
    result = xaibench.compare(model, x, METHODS, METRICS, control=False, device=x.device, **settings)
    return result.leaderboard.set_index(["method", "metric"])["mean"].to_dict()


@exact_arithmetic()
def main() -> int:
    parser = image_parser(__doc__)
    parser.add_argument("--model", default="resnet18", choices=["resnet18", "resnet50"])
    parser.add_argument("--images", type=int, default=8)
    options = parser.parse_args()
    device = choose_device(options.device)
    warnings.simplefilter("ignore")
    original, model = (m.to(device) for m in peers.model_pair(options.model, not options.random_weights))
    x = peers.real_images(original, options.images, options.data).to(device)
    forward = torch.no_grad()(lambda chunk: [model(part) for part in x.repeat(4, 1, 1, 1).split(chunk)])
    chunk = best_chunk(forward, (64, 128, 256) if x.is_cuda else (2, 4, 8))
    found: dict[str, Scores] = {}
    works = {"peer": partial(glued, model, x, chunk), "ours": partial(ours, model, x)}
    works["bf16"] = partial(ours, model, x, precision="bf16")
    theirs, own, rough = in_turn(
        [lambda side=side: found.update({side: works[side]()}) for side in works], options.repeats
    )
    difference = {cell: abs(found["ours"][cell] - value) for cell, value in found["peer"].items()}
    passes = len(METHODS) * 2 * (STEPS - 1) + SUBSETS + 2 * IG_STEPS
    floor = len(x) * passes * forward_flops(model, x) / best_rate(device)
    print(f"{hardware(device)}; torch {torch.__version__}. Seconds per image, with all set-up.")
    heading(
        "Model",
        "Images",
        "Glued",
        "xaibench",
        "Ratio",
        "Ratio with bf16",
        "Share of the floor",
        "Largest difference",
    )
    times = (
        f"{theirs / len(x):.3g} ({chunk})",
        f"{own / len(x):.3g}",
        f"{theirs / own:.2f}x",
        f"{theirs / rough:.2f}x",
    )
    worst = max(difference, key=difference.__getitem__)
    row(options.model, len(x), *times, f"{floor / own:.0%}", f"{difference[worst]:.4f} ({', '.join(worst)})")
    return int(difference[worst] > MOST_DIFFERENCE)


if __name__ == "__main__":
    sys.exit(main())
