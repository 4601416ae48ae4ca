"""Times LIME, KernelSHAP and occlusion on an image against their stock use, and ROAD against Quantus."""

import argparse
import contextlib
import io
import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import shap
import torch
from captum.attr import FeatureAblation
from lime.lime_image import LimeImageExplainer
from torch import Tensor, nn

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
from xaibench.core.seeds import seeded
from xaibench.harness.caller import Caller
from xaibench.harness.environment import hardware
from xaibench.modalities.image.road import impute

SAMPLES, PATCH = 200, 28
MOST_DISTANCE = 0.01


class Stock:
    """Each library as its manual uses it, with xaibench's features and random draws."""

    def __init__(self, model: nn.Module, x: Tensor) -> None:
        self.model, self.x = model, x
        self.probe = Caller.of(model, features=f"patch:{PATCH}", device=x.device).board(x)[0].probe([0])
        self.target, self.count = int(self.probe.target), self.probe.batch.width
        self.image = x[0].permute(1, 2, 0).cpu().numpy()
        self.segments = self.probe.batch.features[0, 0].cpu().numpy()

    @torch.no_grad()
    def logits(self, images: np.ndarray) -> np.ndarray:
        return self.model(torch.from_numpy(images).permute(0, 3, 1, 2).to(self.x)).cpu().numpy()

    def lime(self, chunk: int = 10) -> np.ndarray:
        explainer = LimeImageExplainer(feature_selection="none", random_state=self.probe.seeds("lime")[0])
        with contextlib.redirect_stderr(io.StringIO()):  # its progress bar
            explanation = explainer.explain_instance(
                self.image,
                self.logits,
                labels=[self.target],
                top_labels=None,
                hide_color=0,
                num_samples=SAMPLES,
                batch_size=chunk,
                segmentation_fn=lambda _: self.segments,
                random_seed=0,
            )
        return np.array([weight for _, weight in sorted(explanation.local_exp[self.target])])

    def shap_kernel(self, chunk: int = SAMPLES) -> np.ndarray:
        def game(masks: np.ndarray) -> np.ndarray:
            parts = np.split(masks.astype(np.float32), range(chunk, len(masks), chunk))
            images = (self.image * part[:, self.segments, None] for part in parts)
            return np.concatenate([self.logits(part)[:, self.target] for part in images])

        with seeded(self.probe.seeds("shap_kernel")[0]):
            explainer = shap.KernelExplainer(game, np.zeros((1, self.count)))
            return explainer.shap_values(np.ones(self.count), nsamples=SAMPLES, l1_reg=False, silent=True)

    def occlusion(self, chunk: int = 1) -> np.ndarray:
        dense = FeatureAblation(self.model).attribute(
            self.x, target=self.target, feature_mask=self.probe.batch.features, perturbations_per_eval=chunk
        )
        return dense[0, 0, ::PATCH, ::PATCH].flatten().cpu().numpy()


def methods(architecture: str, options: argparse.Namespace, device: torch.device) -> list[float]:
    model = peers.model_pair(architecture, not options.random_weights)[0].to(device)
    x = peers.real_images(model, 1, options.data).to(device)
    stock, one_pass, distances = Stock(model, x), forward_flops(model, x) / best_rate(device), []
    for name, passes in (("lime", SAMPLES), ("shap_kernel", SAMPLES + 2), ("occlusion", stock.count + 1)):
        peer: Callable[..., np.ndarray] = getattr(stock, name)
        settings = {} if name == "occlusion" else {"samples": SAMPLES}
        explainer = partial(
            xaibench.Explainer, model, name, features=f"patch:{PATCH}", device=device, **settings
        )
        ours, rough = (partial(explainer(precision=own), x, stock.target) for own in ("mixed", "bf16"))
        chunk = best_chunk(peer, (32, 64, 256) if x.is_cuda else (2, 4, 8), tries=1)
        expected = x.new_tensor(peer(chunk))[None]
        distance, rough_distance = (
            float(peers.relative_l2(stock.probe.pool(f()), expected)) for f in (ours, rough)
        )
        distances.append(distance)
        theirs, own, fast = in_turn([partial(peer, chunk), ours, rough], options.repeats)
        times = f"{theirs:.3g} s ({chunk})", f"{seconds(peer):.3g} s", f"{own:.3g} s", f"{theirs / own:.2f}x"
        with_bf16 = f"{theirs / fast:.2f}x, L2 {rough_distance:.1%}"
        row(name, architecture, *times, f"{passes * one_pass / own:.0%}", f"{distance:.3%}", with_bf16)
    return distances


def road(options: argparse.Namespace, device: torch.device) -> list[float]:
    """One deletion curve's nine imputations, for scattered pixels and for one growing hole."""
    from quantus.functions.perturb_func import noisy_linear_imputation

    x, distances = peers.real_images(peers.model_pair("resnet18", False)[0], 1, options.data), []
    rows, columns = torch.meshgrid(torch.arange(224), torch.arange(224), indexing="ij")
    orders = {
        "scattered": torch.randperm(224 * 224, generator=torch.Generator().manual_seed(0)),
        "one hole": ((rows - 100) ** 2 + (columns - 120) ** 2).flatten().argsort(),
    }
    for name, order in orders.items():
        holes = [order[: len(order) * tenths // 10] for tenths in range(1, 10)]
        kept = torch.stack([torch.ones(len(order)).index_fill(0, hole, 0) for hole in holes])
        inputs = x.expand(9, -1, -1, -1).to(device), kept.reshape(9, 1, 224, 224).to(device)

        def peer(holes: list[Tensor] = holes) -> Tensor:
            filled = [noisy_linear_imputation(x[0].numpy(), hole.numpy(), noise=0) for hole in holes]
            return torch.from_numpy(np.stack(filled))

        theirs, own = in_turn([peer, partial(impute, *inputs)], options.repeats)
        distances.append(float(peers.relative_l2(impute(*inputs).cpu(), peer()).max()))
        times = f"{theirs:.3g} s", "", f"{own:.3g} s", f"{theirs / own:.2f}x"
        row("ROAD", name, *times, "", f"{distances[-1]:.3%}", "")
    return distances


@exact_arithmetic()
def main() -> int:
    parser = image_parser(__doc__)
    parser.add_argument("--models", default="resnet18,resnet50", help=f"any of {','.join(peers.WEIGHTS)}")
    options = parser.parse_args()
    device = choose_device(options.device)
    print(f"{hardware(device)}; torch {torch.__version__}. Times are per image.")
    heading(
        "Work",
        "On",
        "Peer, best chunk",
        "Peer, default",
        "xaibench",
        "Ratio",
        "Share of the floor",
        "L2",
        "With bf16",
    )
    names = filter(None, options.models.split(","))
    distances = [d for name in names for d in methods(name, options, device)] + road(options, device)
    return int(max(distances) > MOST_DISTANCE)


if __name__ == "__main__":
    sys.exit(main())
