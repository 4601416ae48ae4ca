"""Metrics against Quantus, and a whole evaluation against Captum, Zennit and Quantus glued together."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import quantus
import torch
from torch import Tensor, nn

import xaibench
from benchmarks import peers
from benchmarks.maps import inputs
from benchmarks.race import Bench, Race, Work, best_chunk
from benchmarks.timing import floor, timed
from xaibench.metrics.salient import gini

STEPS, SUBSETS, IG_STEPS = 16, 32, 32
METHODS = ["saliency", "input_x_gradient", "guided_backprop", "gradcam", "ig", "lrp"]
METRICS = ["fidelity", "faithfulness_correlation", "gini"]
QUIET: dict[str, Any] = {"disable_warnings": True, "normalise": False, "return_aggregate": False}
Scores = dict[tuple[str, str], float]


@xaibench.metric("gini", direction="higher")
def gini_alone(probe: xaibench.Probe, scores: Tensor) -> Tensor:
    """`sparsity` would also explain the runner-up class, which the peers do not."""
    return gini(scores, probe.batch.counts)


class Quantus:
    """Each metric's mean over the images, by xaibench's name for it."""

    def __init__(self, model: nn.Module, x: Tensor, chunk: int) -> None:
        with torch.no_grad():
            probabilities, self.target = torch.cat([model(part) for part in x.split(chunk)]).softmax(1).max(1)
        self.whole, self.size, self.chunk = probabilities[:, None].cpu().numpy(), x[0].numel(), chunk
        self.data = {"model": model, "x_batch": x.cpu().numpy(), "y_batch": self.target.cpu().numpy()}
        self.data |= {"batch_size": chunk, "device": x.device}

    def fidelity(self, pixels: np.ndarray) -> dict[str, float]:
        """Quantus has no insertion curve, but deleting the least relevant first gives it backwards."""
        flipping = quantus.PixelFlipping(self.size // STEPS, perturb_baseline=0.0, **QUIET)
        flipping.custom_preprocess = lambda **_: None  # its check of the step size forgets the channels
        orders = {"deletion": pixels, "insertion": pixels.max() - pixels.astype(float)}
        curves = {name: flipping(a_batch=order, softmax=True, **self.data) for name, order in orders.items()}
        return {
            name: np.trapezoid(np.hstack([self.whole, c]), dx=1 / STEPS).mean() for name, c in curves.items()
        }

    def faithfulness_correlation(self, pixels: np.ndarray) -> dict[str, float]:
        """Of other random subsets, so there is nothing to compare."""
        options = {"nr_runs": SUBSETS, "subset_size": self.size // 10, "perturb_baseline": 0.0}
        quantus.FaithfulnessCorrelation(**options, **QUIET)(a_batch=pixels, softmax=False, **self.data)
        return {}

    def gini(self, pixels: np.ndarray) -> dict[str, float]:
        return {"gini": np.mean(quantus.Sparseness(**QUIET)(a_batch=pixels / pixels.std(), **self.data))}

    def max_sensitivity(self, pixels: np.ndarray) -> dict[str, float]:
        def saliency(model: nn.Module, inputs: np.ndarray, targets: np.ndarray, **_: Any) -> np.ndarray:
            x, target = (torch.as_tensor(part, device=self.target.device) for part in (inputs, targets))
            return _pixels(peers.captum_map(model, "saliency", x.float(), target, self.chunk))

        quantus.MaxSensitivity(nr_samples=8, **QUIET)(a_batch=None, explain_func=saliency, **self.data)
        return {}


def _pixels(dense: Tensor) -> np.ndarray:
    return dense.sum(1, keepdim=True).cpu().numpy()


def glued(model: nn.Module, x: Tensor, methods: list[str], metrics: list[str], chunk: int) -> Scores:
    judge, scores = Quantus(model, x, chunk), {}
    for method in methods:
        if method == "lrp":
            with peers.zennit(model, "epsilon_plus") as lrp:
                dense = lrp(x, judge.target, chunk)
        elif method == "ig":
            dense = peers.captum_ig(model, x, judge.target, chunk, IG_STEPS)
        else:
            dense = peers.captum_map(model, method, x, judge.target, chunk)
        for metric in metrics:
            scores |= {(method, name): mean for name, mean in getattr(judge, metric)(_pixels(dense)).items()}
    return scores


def ours(model: nn.Module, x: Tensor, methods: list[str], metrics: list[str]) -> Work:
    def means() -> Scores:
        result = xaibench.compare(model, x, methods, metrics, control=False, device=x.device)
        return result.leaderboard.set_index(["method", "metric"])["mean"].to_dict()

    return means


def largest_difference(own: Scores, theirs: Scores) -> float:
    return max(abs(own[cell] - mean) for cell, mean in theirs.items())


def _racing(bench: Bench) -> Callable[..., Race]:
    original, model = peers.model_pair("resnet18", bench.pretrained)
    x, _ = inputs(bench, original, bench.pick(8, 64))
    model.to(bench.device)
    forward = torch.no_grad()(lambda chunk: [model(part) for part in x.repeat(4, 1, 1, 1).split(chunk)])
    chunk = best_chunk(
        lambda size: timed(partial(forward, size), bench.device)[1], bench.pick((2, 4, 8), (16, 32, 64))
    )

    def race(work: str, peer: str, methods: list[str], metrics: list[str], passes: int, **more: Any) -> Race:
        return Race(
            work,
            f"resnet18, {len(x)} x 224 px",
            peer,
            partial(glued, model, x, methods, metrics),
            partial(ours, model, x, methods, metrics),
            len(x),
            [chunk],
            tolerance=0.02,
            floor=floor(partial(model, x), bench.device, passes),
            cold=True,
            **more,
        )

    return race


def whole(bench: Bench) -> Iterator[Race]:
    passes = len(METHODS) * 2 * (STEPS - 1) + SUBSETS + 2 * IG_STEPS
    settings = {"distance": largest_difference, "target": bench.pick(3, 10)}
    yield _racing(bench)("Whole evaluation", "Captum, Zennit, Quantus", METHODS, METRICS, passes, **settings)


def metrics(bench: Bench) -> Iterator[Race]:
    race = _racing(bench)
    for name, passes, distance in (
        ("fidelity", 2 * STEPS, largest_difference),
        ("faithfulness_correlation", SUBSETS, None),
        ("max_sensitivity", 2 * 8, None),
        ("gini", 0, largest_difference),
    ):
        yield race(
            f"`{name}` of `saliency`", "Captum, Quantus", ["saliency"], [name], passes + 2, distance=distance
        )
