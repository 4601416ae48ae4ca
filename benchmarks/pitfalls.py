"""The same calls in Captum, Zennit, Quantus and xaibench, where the right answer is known."""

import copy
import warnings
from collections.abc import Iterator

import numpy as np
import quantus
import torch
from captum import attr
from torch import Tensor, nn

import xaibench
from benchmarks.peers import model_pair, real_images, relative_l2, zennit

Row = tuple[str, str, dict[str, float]]
"""A case, its right answer, and each library's."""


class Functional(nn.Module):
    def __init__(self, layers: nn.Sequential) -> None:
        super().__init__()
        self.first, self.last = layers[0], layers[2]

    def forward(self, x: Tensor) -> Tensor:
        return self.last(nn.functional.relu(self.first(x)))


def skip_connections() -> Iterator[Row]:
    model, twin = model_pair("resnet18")
    x = real_images(model, 4)
    logits, target = model(x).detach().max(1)

    def share(maps: Tensor) -> float:
        return float((maps.detach().flatten(1).sum(1) / logits).abs().median())

    with zennit(model, "epsilon_plus") as on_timm, zennit(twin, "epsilon_plus") as on_torchvision:
        zennits = share(on_timm(x, target)), share(on_torchvision(x, target))
    ours = share(xaibench.Explainer(model, "lrp", composite="epsilon_plus")(x))
    yield (
        "LRP z+, torchvision's ResNet-18: sum / logit",
        "at most 1",
        {"Zennit": zennits[1], "xaibench": ours},
    )
    yield "The same weights in timm's ResNet-18", "the same", {"Zennit": zennits[0], "xaibench": ours}
    yield (
        "LRP epsilon, torchvision's ResNet-18: sum / logit",
        f"{share(attr.InputXGradient(twin).attribute(x, target)):.3g}, as input x gradient",
        {
            "Captum": share(attr.LRP(copy.deepcopy(twin)).attribute(x, target)),
            "xaibench": share(xaibench.Explainer(twin, "lrp", composite="epsilon")(x)),
        },
    )


def functional_activations() -> Iterator[Row]:
    layers, x = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 3)), torch.randn(64, 20)
    for name, peer in {"deeplift": attr.DeepLift, "guided_backprop": attr.GuidedBackprop}.items():
        expected = peer(layers).attribute(x, target=0).detach()
        maps = {
            "Captum": peer(Functional(layers)).attribute(x, target=0).detach(),
            "xaibench": xaibench.Explainer(Functional(layers), name)(x, 0),
        }
        distances = {library: float(relative_l2(own, expected).median()) for library, own in maps.items()}
        yield f"`{name}` with `F.relu`: distance from the map with `nn.ReLU`", "0", distances


def train_mode() -> Iterator[Row]:
    model = nn.Sequential(nn.Linear(20, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 3))
    x = torch.randn(16, 20)
    expected = attr.IntegratedGradients(copy.deepcopy(model).eval()).attribute(x, target=0, n_steps=32)
    maps = {
        "xaibench": xaibench.Explainer(model, "ig")(x, 0),
        "Captum": attr.IntegratedGradients(model).attribute(x, target=0, n_steps=32),
    }
    distances = {library: float(relative_l2(own, expected).median()) for library, own in maps.items()}
    yield "`ig` on a model left in train mode: distance from eval mode", "0", distances


def bad_maps() -> Iterator[Row]:
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 3)).eval()
    x, maps = torch.randn(8, 1, 8, 8), torch.rand(8, 1, 8, 8)
    spoilt = maps.clone()
    spoilt[0, 0, 0, 0] = torch.nan

    def theirs(metric: type, given: Tensor, **more: np.ndarray) -> np.ndarray:
        scorer = metric(disable_warnings=True)
        return np.array(
            scorer(model, x.numpy(), np.zeros(8, int), given.numpy(), device="cpu", **more), float
        )

    def ours(given: Tensor) -> np.ndarray:
        result = xaibench.score(model, x, {"given": given}, ["complexity"], control=False)
        return result.scores["value"].to_numpy()

    pairs = {
        "Quantus": [theirs(quantus.Complexity, own) for own in (maps, spoilt)],
        "xaibench": [ours(own) for own in (maps, spoilt)],
    }
    changed = {name: float((~np.isclose(*pair))[1:].sum()) for name, pair in pairs.items()}
    yield "Complexity of 8 maps, one with a NaN: other scores that change", "0", changed


def main() -> None:
    libraries = ["Captum", "Zennit", "Quantus", "xaibench"]
    print("| Case | Right answer |", " | ".join(libraries), "|\n" + "|---" * 6 + "|")
    for case in (skip_connections, functional_activations, train_mode, bad_maps):
        torch.manual_seed(0)
        with warnings.catch_warnings(action="ignore"):
            for title, right, answers in case():
                cells = [f"{answers[name]:.3g}" if name in answers else "" for name in libraries]
                print(f"| {title} | {right} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
