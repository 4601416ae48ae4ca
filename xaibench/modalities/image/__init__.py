"""Images: [B, C, H, W], with pixels, patches or superpixels as features."""

import math
import re

import torch
from torch import Tensor

from xaibench.core.batch import Batch, Modality, renumber
from xaibench.errors import InputError, unknown
from xaibench.modalities.image import datasets
from xaibench.modalities.image.draw import heatmap, picture

__all__ = ["Images", "datasets"]

MOST_PERTURBED_FEATURES = 1024
COARSE_GRID = 14


class Images(Modality):
    name = "image"
    default_features = "pixel"
    channel_dim = 1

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
            from torchvision.transforms.functional import gaussian_blur

            radius = min(x.shape[2:]) // 8
            return gaussian_blur(x, [2 * radius + 1] * 2, [max(radius, 1) / 2.5] * 2)
        if name != "zero":
            raise InputError(unknown("image baseline", name, ["zero", "mean", "blur"]))
        return torch.zeros_like(x)

    def draw(self, one: Batch, attribution: Tensor | None) -> bytes:
        return picture(one.x[0]) if attribution is None else heatmap(one.x[0], attribution.sum(0))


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
