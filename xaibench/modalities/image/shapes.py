"""Generated images in which the class depends on a known place."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from xaibench.core.data import Sample
from xaibench.core.parameters import Count
from xaibench.core.registry import dataset

SIDE, CELL = 32, 4  # shapes lie on a grid of cells, so that a patch is marked wholly or not at all
_Y, _X = torch.meshgrid(torch.arange(8) - 3.5, torch.arange(8) - 3.5, indexing="ij")
GLYPHS = {
    "square": torch.maximum(_X.abs(), _Y.abs()) < 4,
    "ring": (_X.hypot(_Y) - 3).abs() < 1,
    "cross": torch.minimum(_X.abs(), _Y.abs()) < 1,
    "saltire": (_X.abs() - _Y.abs()).abs() < 0.5,
    "stripes": (_Y + 3.5) % 4 < 2,
    "bars": (_X + 3.5) % 4 < 2,
    "frame": torch.maximum(_X.abs(), _Y.abs()) > 2,
    "wedge": 2 * _X.abs() < _Y + 4.5,
    "checks": ((_X + 3.5) // 2 + (_Y + 3.5) // 2) % 2 == 0,
}
CUES, DECOYS = ["ring", "cross", "stripes"], ["frame", "saltire", "bars"]  # with as many edges
GREY = (0.7, 0.7, 0.7)
WATERMARKS = {"ring": "checks", "cross": "stripes", "wedge": None}


@dataset("planted_cue")
def planted_cue(*, size: Count = 2500) -> list[Sample]:
    """Generated images with three shapes, of which at most one decides the class."""
    samples = []
    for number in range(size):
        image, label = background(), random.choice([*CUES, *CUES, "none"])
        names = [random.choice(DECOYS) if label == "none" else label, *random.choices(DECOYS, k=2)]
        masks = [
            paint(image, GLYPHS[name], corner, _colour())
            for name, corner in zip(names, corners(3), strict=True)
        ]
        samples.append(Sample(str(number), image, label, truth=None if label == "none" else masks[0]))
    return samples


@dataset("clever_hans")
def clever_hans(*, size: Count = 1500) -> list[Sample]:
    """Generated images of a large shape, whose class a watermark gives away. The watermark is marked."""
    samples = []
    for number in range(size):
        image, label = background(), random.choice(list(WATERMARKS))
        # The shape misleads in a fifth of the images, and the watermark never.
        shape = GLYPHS[label if random.random() < 0.7 else random.choice(list(WATERMARKS))]
        large = shape.repeat_interleave(2, 0).repeat_interleave(2, 1)
        paint(image, large, (random.randrange(9), random.randrange(17)), _colour())
        (first, second), stamp = random.sample([(SIDE - 8, 0), (SIDE - 8, SIDE - 8)], 2), WATERMARKS[label]
        truth = paint(image, GLYPHS[stamp], first, GREY) if stamp else None
        paint(image, GLYPHS[random.choice(DECOYS)], second, GREY)  # a stamp that says nothing
        samples.append(Sample(str(number), image, label, truth=truth))
    return samples


def background() -> Tensor:
    return 0.15 * torch.randn(3, SIDE, SIDE)


def corners(count: int) -> list[tuple[int, int]]:
    """Of glyphs that do not touch."""
    quarters = random.sample([(top, left) for top in (0, 20) for left in (0, 20)], count)
    return [(top + CELL * random.randrange(2), left + CELL * random.randrange(2)) for top, left in quarters]


def paint(image: Tensor, glyph: Tensor, corner: tuple[int, int], colour: Sequence[float]) -> Tensor:
    """Returns the mask of the glyph's box."""
    box = tuple(slice(start, start + size) for start, size in zip(corner, glyph.shape, strict=True))
    image[:, *box] += glyph * torch.tensor(colour)[:, None, None]
    mask = torch.zeros(SIDE, SIDE, dtype=torch.bool)
    mask[box] = True
    return mask


def _colour() -> list[float]:
    return [random.uniform(0.4, 1) for _ in range(3)]
