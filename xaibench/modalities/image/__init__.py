"""Images: [B, C, H, W], with pixels, patches or superpixels as features."""

import math
import re

import torch
from torch import Tensor

from xaibench.core.batch import Batch, Modality, renumber
from xaibench.core.seeds import derive_seed
from xaibench.errors import InputError, unknown
from xaibench.kernels.blocks import take
from xaibench.kernels.capture import Context
from xaibench.modalities.image import convnet, datasets, shapes
from xaibench.modalities.image.draw import heatmap, picture
from xaibench.modalities.image.road import impute

__all__ = ["Images", "convnet", "datasets", "shapes"]

MOST_PERTURBED_FEATURES = 1024
COARSE_GRID = 14
ROAD_NOISE = 0.01


class Images(Modality):
    name = "image"
    default_features = "pixel"
    channel_dim = 1
    fills = ("baseline", "blur", "road")

    def segment(self, batch: Batch, features: str) -> Tensor:
        x, (kind, number) = batch.x, _parse(features)
        if kind == "slic":
            return _superpixels(x, number)
        rows, columns = (torch.arange(size, device=x.device) // number for size in x.shape[2:])
        return (rows[:, None] * math.ceil(x.shape[3] / number) + columns).expand(len(x), 1, -1, -1)

    def coarsen(self, features: str, shape: torch.Size) -> str:
        kind, number = _parse(features)
        count = number if kind == "slic" else math.prod(math.ceil(size / number) for size in shape[2:])
        return (
            features
            if count <= MOST_PERTURBED_FEATURES
            else f"patch:{math.ceil(max(shape[2:]) / COARSE_GRID)}"
        )

    def baseline(self, batch: Batch, name: str) -> Tensor:
        x = batch.x
        if name == "mean":
            return x.mean((2, 3), keepdim=True).expand_as(x).clone()
        if name == "blur":
            return _blurred(x)
        if name != "zero":
            raise InputError(unknown("image baseline", name, ["zero", "mean", "blur"]))
        return torch.zeros_like(x)

    def remove(self, batch: Batch, rows: Tensor, keep: Tensor, classes: Tensor) -> tuple[Tensor, Context]:
        if batch.fill == "baseline":
            return super().remove(batch, rows, keep, classes)
        x, (samples, which) = batch.x[rows], rows.unique(return_inverse=True)
        kept = batch.per_element(keep.to(x.dtype), rows, unowned=1).expand(-1, -1, *x.shape[2:])
        if batch.fill == "blur":
            filling = _blurred(batch.x[samples])[which]
        else:
            seeds = (derive_seed(batch.seeds[sample], "road") for sample in samples.tolist())
            noise = torch.stack(
                [torch.randn(x.shape[1:], generator=torch.Generator().manual_seed(s)) for s in seeds]
            )
            filling = impute(x, kept).where(kept.amax((2, 3), keepdim=True) > 0, batch.baseline[rows])
            filling += ROAD_NOISE * noise.to(x)[which]
        return torch.lerp(filling, x, kept), take(batch.context, rows)

    def draw(self, one: Batch, attribution: Tensor | None) -> bytes:
        return picture(one.x[0]) if attribution is None else heatmap(one.x[0], attribution.sum(0))


def _blurred(x: Tensor) -> Tensor:
    from torchvision.transforms.functional import gaussian_blur

    radius = min(x.shape[2:]) // 8
    for kernel in ([2 * radius + 1, 1], [1, 2 * radius + 1]):  # one axis at a time is many times faster
        x = gaussian_blur(x, kernel, [max(radius, 1) / 2.5] * 2)
    return x


def _parse(features: str) -> tuple[str, int]:
    if features == "pixel":
        return "patch", 1
    if match := re.fullmatch(r"(patch|slic): ?([1-9]\d*)", features):
        return match[1], int(match[2])
    raise InputError(unknown("image features", features, ["pixel", "patch:16", "slic:100"]))


def _superpixels(x: Tensor, count: int) -> Tensor:
    from skimage.segmentation import slic

    # SLIC's compactness is relative to the colour scale: 0-100 in Lab, for RGB, and 0-1 otherwise.
    compactness = 10 if x.shape[1] == 3 else 0.1
    images = x.permute(0, 2, 3, 1).double().cpu().numpy()
    segments = [
        torch.from_numpy(slic(image, count, compactness, sigma=1, channel_axis=-1)) for image in images
    ]
    return renumber(torch.stack(segments)[:, None]).to(x.device)
