"""LIME, KernelSHAP and occlusion on an image against their stock use, and ROAD against Quantus."""

import contextlib
import io
from collections.abc import Iterator
from functools import partial

import numpy as np
import shap
import torch
from captum.attr import FeatureAblation
from lime.lime_image import LimeImageExplainer
from torch import Tensor, nn

from benchmarks import peers
from benchmarks.maps import inputs
from benchmarks.race import Bench, Race, worst_l2
from benchmarks.timing import floor
from xaibench.core.seeds import seeded
from xaibench.harness.arguments.caller import Caller
from xaibench.modalities.image.road import impute

SAMPLES = 128


class Stock:
    """Each library as its manual uses it, with xaibench's features and random draws."""

    def __init__(self, model: nn.Module, x: Tensor, patch: int) -> None:
        self.model, self.x, self.patch = model, x, patch
        self.probe = Caller.of(model, features=f"patch:{patch}", device=x.device).board(x)[0].probe([0])
        self.target, self.count = int(self.probe.target), self.probe.batch.width
        self.image = x[0].permute(1, 2, 0).cpu().numpy()
        self.segments = self.probe.batch.features[0, 0].cpu().numpy()

    @torch.no_grad()
    def logits(self, images: np.ndarray) -> np.ndarray:
        return self.model(torch.from_numpy(images).permute(0, 3, 1, 2).to(self.x)).cpu().numpy()

    def lime(self, chunk: int) -> np.ndarray:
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

    def shap_kernel(self, chunk: int) -> np.ndarray:
        def game(masks: np.ndarray) -> np.ndarray:
            parts = np.split(masks.astype(np.float32), range(chunk, len(masks), chunk))
            images = (self.image * part[:, self.segments, None] for part in parts)
            return np.concatenate([self.logits(part)[:, self.target] for part in images])

        with seeded(self.probe.seeds("shap_kernel")[0]):
            explainer = shap.KernelExplainer(game, np.zeros((1, self.count)))
            return explainer.shap_values(np.ones(self.count), nsamples=SAMPLES, l1_reg=False, silent=True)

    def occlusion(self, chunk: int) -> np.ndarray:
        dense = FeatureAblation(self.model).attribute(
            self.x, target=self.target, feature_mask=self.probe.batch.features, perturbations_per_eval=chunk
        )
        return dense[0, 0, :: self.patch, :: self.patch].flatten().cpu().numpy()

    def distance(self, dense: Tensor, scores: np.ndarray) -> float:
        return worst_l2(self.probe.pool(dense), [scores])


def methods(bench: Bench) -> Iterator[Race]:
    for architecture in ("resnet18", "resnet50"):
        model = peers.model_pair(architecture, bench.pretrained)[0]
        x, target = inputs(bench, model, 1)
        for name, library, patch, default_chunk in (
            ("lime", "lime", 28, 10),
            ("shap_kernel", "shap", 56, SAMPLES),
            ("occlusion", "Captum", 28, 1),
        ):
            stock, settings = Stock(model, x, patch), {} if name == "occlusion" else {"samples": SAMPLES}
            passes = settings.get("samples", stock.count + 1)
            yield Race(
                f"`{name}`, {passes} calls",
                f"{architecture}, {stock.count} patches",
                library,
                getattr(stock, name),
                bench.explaining(model, name, x, target, features=f"patch:{patch}", **settings),
                chunks=bench.pick((2, 4, 8), (32, 64, 128)),
                default_chunk=default_chunk,
                distance=stock.distance,
                floor=floor(partial(model, x), bench.device, passes),
                target=bench.pick(2, 5),
                other="bf16" if settings else None,
            )


def road(bench: Bench) -> Iterator[Race]:
    """One deletion curve's nine imputations."""
    from quantus.functions.perturb_func import noisy_linear_imputation

    x = peers.real_images(peers.model_pair("resnet18", False)[0], 1, bench.data)
    rows, columns = torch.meshgrid(torch.arange(224), torch.arange(224), indexing="ij")
    orders = {
        "scattered pixels": torch.randperm(224 * 224),
        "one growing hole": ((rows - 100) ** 2 + (columns - 120) ** 2).flatten().argsort(),
    }

    def peer(holes: list[Tensor]) -> list[np.ndarray]:
        return [noisy_linear_imputation(x[0].numpy(), hole.numpy(), noise=0) for hole in holes]

    for name, order in orders.items():
        holes = [order[: len(order) * tenths // 10] for tenths in range(1, 10)]
        kept = torch.stack([torch.ones(len(order)).index_fill(0, hole, 0) for hole in holes])
        given = x.expand(9, -1, -1, -1).to(bench.device), kept.reshape(9, 1, 224, 224).to(bench.device)
        ours = partial(partial, impute, *given)
        yield Race(
            "ROAD, 9 imputations", name, "Quantus", partial(peer, holes), ours, target=bench.pick(5, 50)
        )
