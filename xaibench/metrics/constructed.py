"""Networks of two features, small enough to write down, and probes of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from xaibench.core.batch import Batch, Modality
from xaibench.core.model import Model
from xaibench.core.probe import Probe

Layer = tuple[list[list[float]], list[float], str | None]
"""Weights, biases and an activation."""
Point = tuple[float, float]
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}
SIDE = 4  # of a feature's square of pixels


class Network:
    def __init__(self, *layers: Layer) -> None:
        self.layers = layers

    def __str__(self) -> str:
        values = ["x1", "x2"]
        for weights, biases, activation in self.layers:
            sums = [_sum([*row, bias], [*values, ""]) for row, bias in zip(weights, biases, strict=True)]
            values = [f"{activation}({own})" for own in sums] if activation else sums
        return values[0]

    def module(self, as_image: bool = False) -> nn.Module:
        """In an image, a feature is the mean of a square."""
        parts: list[nn.Module] = []
        if as_image:
            mean = nn.Conv2d(3, 1, SIDE, SIDE, bias=False)
            nn.init.constant_(mean.weight, 1 / mean.weight.numel())
            parts += [mean, nn.Flatten()]
        for weights, biases, activation in self.layers:
            layer = nn.Linear(len(weights[0]), len(weights))
            layer.load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor(biases)})
            parts += [layer, ACTIVATIONS[activation]()] if activation else [layer]
        return nn.Sequential(*parts)

    def plus(self, times: float, other: "Network") -> "Network":
        """Of two networks with one hidden layer."""
        (weights, biases, activation), ((out,), (bias,), _) = self.layers
        (more_weights, more_biases, _), ((more_out,), (more_bias,), _) = other.layers
        last: Layer = ([out + [times * weight for weight in more_out]], [bias + times * more_bias], None)
        return Network((weights + more_weights, biases + more_biases, activation), last)

    def shifted(self, by: float) -> "Network":
        """The same function of x - `by`."""
        (weights, biases, activation), *rest = self.layers
        moved = [bias - by * sum(row) for row, bias in zip(weights, biases, strict=True)]
        return Network((weights, moved, activation), *rest)


@dataclass(frozen=True)
class Case:
    network: Network
    x: Point
    baseline: Point = (0, 0)

    def __str__(self) -> str:
        return f"{self.network} at {self.x}" + f" from {self.baseline}" * any(self.baseline)

    @property
    def change(self) -> float:
        with torch.no_grad():
            return float(self.network.module()(torch.tensor([self.baseline, self.x]).float()).diff(dim=0))


class _Given(Modality):
    name = "table"
    default_features = "given"

    def segment(self, batch: Batch, features: str) -> Tensor:
        return batch.features


class _GivenImage(_Given):
    name = "image"
    channel_dim = 1


def probe_of(case: Case, as_image: bool, board: Probe) -> Probe:
    """The output is the logit of class 1. The baseline is the background too, so all methods share it."""
    key, device = ("constructed", str(case.network), as_image), board.x.device
    if key not in board.memo:
        board.memo[key] = Model(case.network.module(as_image), device, "float32")
    rows = [torch.tensor([own], device=device) for own in (case.x, case.baseline, (0, 1))]
    x, baseline, features = (
        [row.repeat_interleave(SIDE, 1).expand(1, 3, SIDE, -1).contiguous() for row in rows]
        if as_image
        else rows
    )
    batch = Batch(
        _GivenImage() if as_image else _Given(), ["case"], [0], x.float(), baseline.float(), features
    )
    others = replace(batch, x=batch.baseline).take([0, 0])
    return Probe(board.memo[key], batch, features.new_ones(1), board.seed, others=others, altered=True)


def _sum(factors: Sequence[float], names: Sequence[str]) -> str:
    terms = [
        f"{'-' if factor < 0 else '+'} {f'{abs(factor):g} ' * (abs(factor) != 1 or not name)}{name}".strip()
        for factor, name in zip(factors, names, strict=True)
        if factor
    ]
    text = " ".join(terms).removeprefix("+ ")
    return f"-{text[2:]}" if text.startswith("- ") else text
