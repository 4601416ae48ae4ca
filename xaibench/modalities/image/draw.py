"""Pictures of images and their maps. Red speaks for the class, blue against it."""

import io

import numpy as np
from PIL import Image
from torch import Tensor

SIDE = 224
SATURATING_QUANTILE = 0.998  # a few extreme pixels would leave the rest invisible


def picture(x: Tensor) -> bytes:
    return _png(_colours(x))


def heatmap(x: Tensor, scores: Tensor) -> bytes:
    from matplotlib import colormaps

    values = scores.double().cpu().numpy()
    limit = np.quantile(np.abs(values), SATURATING_QUANTILE) or np.abs(values).max() or 1
    heat = colormaps["RdBu_r"](0.5 + 0.45 * np.clip(values / limit, -1, 1))[..., :3]
    return _png(heat * (0.72 + 0.28 * _colours(x).mean(-1, keepdims=True)))


def _colours(x: Tensor) -> np.ndarray:
    """[H, W, 3] in [0, 1]."""
    channels = x if len(x) == 3 else x.mean(0).expand(3, -1, -1)
    values = channels.permute(1, 2, 0).double().cpu().numpy()
    return (values - values.min()) / (np.ptp(values) or 1)


def _png(colours: np.ndarray) -> bytes:
    image = Image.fromarray((colours * 255).round().astype(np.uint8))
    size = [max(1, round(side * SIDE / max(image.size))) for side in image.size]
    resampling = Image.Resampling.NEAREST if max(image.size) < SIDE else Image.Resampling.BOX
    file = io.BytesIO()
    image.resize((size[0], size[1]), resampling).save(file, "PNG")
    return file.getvalue()
