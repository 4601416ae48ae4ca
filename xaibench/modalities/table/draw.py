"""Bars for one row, and a beeswarm for many. Red speaks for the class, and blue against it."""

from collections import Counter
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from xaibench.modalities.canvas import AGAINST, FOR, INK, LINE, RULE, Canvas

MOST_COLUMNS, MOST_CLASSES = 12, 3
NAMES, BARS, FIGURES, SWARM = 200, 140, 62, 220  # widths, in pixels
SWARM_LINE, DOT = 26, 2
NO_NUMBER = (150, 150, 150)


def bars(names: Sequence[str], values: np.ndarray, scores: np.ndarray | None) -> bytes:
    """The largest scores beside their columns' values, or without scores, the first columns."""
    order = np.arange(len(names)) if scores is None else np.argsort(-np.abs(scores), kind="stable")
    shown, rest = np.split(order, [MOST_COLUMNS - (len(order) > MOST_COLUMNS)])
    labels = [f"{_cut(names[at])} = {_written(values[at])}" for at in shown.tolist()]
    labels += [f"{len(rest)} other columns"] * bool(len(rest))
    canvas = Canvas(NAMES + (BARS + FIGURES) * (scores is not None) + 8, LINE * len(labels) + 4)
    heights = 2 + LINE * (np.arange(len(labels)) + 0.5)
    for y, label in zip(heights, labels, strict=True):
        canvas.write(NAMES, y, label, "r", NAMES)
    if scores is not None:
        lengths = np.append(scores[shown], scores[rest].sum())
        zero, *ends = NAMES + 8 + BARS * _along(np.append(0, lengths))
        for y, end, length in zip(heights, ends, lengths, strict=False):
            canvas.pen.rectangle(
                (min(zero, end), y - 6, max(zero, end), y + 6), FOR if length > 0 else AGAINST
            )
            canvas.write(
                canvas.image.width - 1,
                y,
                f"{length:+z.2e}" if 0 < abs(length) < 1e-3 else f"{length:+z.3g}",
                "r",
            )
        canvas.pen.line((zero, 0, zero, canvas.image.height), INK)
    return canvas.png()


def beeswarm(names: Sequence[str], values: np.ndarray, scores: np.ndarray, classes: Sequence[str]) -> bytes:
    """A dot per row and column, in a panel per explained class. The colour is the rank of the row's value."""
    from matplotlib import colormaps

    shown = np.argsort(-np.abs(scores).mean(0), kind="stable")[:MOST_COLUMNS]
    panels = sorted(name for name, _ in Counter(classes).most_common(MOST_CLASSES))
    margin, bottom = NAMES - 50, LINE + SWARM_LINE * len(shown)
    canvas = Canvas(margin + (SWARM + 24) * len(panels), bottom + 2 * LINE)
    for line, column in enumerate(shown):
        canvas.write(margin, LINE + SWARM_LINE * (line + 0.5), names[column], "r", margin)
    ranks = np.stack([_ranks(values[:, column]) for column in shown], axis=1)
    colours = np.where(
        np.isnan(ranks)[..., None], NO_NUMBER, colormaps["viridis"](0.92 * ranks, bytes=True)[..., :3]
    )
    for left, panel in zip(range(margin + 14, canvas.image.width, SWARM + 24), panels, strict=True):
        own = np.array(classes) == panel
        extent = np.append(0, scores[own][:, shown].T)
        places = left + SWARM * _along(extent)
        canvas.write(left + SWARM / 2, LINE / 2, f"{panel} ({own.sum()} rows)", "m", SWARM)
        canvas.pen.line((places[0], LINE, places[0], bottom), RULE)
        canvas.write(left, bottom + LINE / 2, f"{extent.min():z.3g}")
        canvas.write(left + SWARM, bottom + LINE / 2, f"{extent.max():z.3g}", "r")
        for line, xs in enumerate(places[1:].reshape(len(shown), -1)):
            ys = LINE + SWARM_LINE * (line + 0.5) + _apart(xs)
            for x, y, colour in zip(xs.tolist(), ys.tolist(), colours[own, line].tolist(), strict=True):
                canvas.pen.circle((x, y), DOT, tuple(colour))
    canvas.write(
        canvas.image.width - 8, bottom + 1.5 * LINE, "value: purple low, yellow high, grey no number", "r"
    )
    return canvas.png()


def _along(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / (np.ptp(values) or 1)


def _apart(xs: np.ndarray) -> np.ndarray:
    """Heights at which dots in one place spread above and below their line."""
    taken: Counter[int] = Counter()
    layers = []
    for place in (xs // (2 * DOT)).astype(int).tolist():
        taken[place] += 1
        layers.append(taken[place] // 2 * (-1) ** taken[place])
    return np.array(layers) * min(2 * DOT, (SWARM_LINE / 2 - DOT - 1) / max(1, *map(abs, layers)))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Between 0 and 1; NaN for what is no number."""
    import pandas as pd

    numbers = pd.Series([value if isinstance(value, Real) else None for value in values], dtype=float)
    return ((numbers.rank() - 0.5) / numbers.count()).to_numpy()


def _written(value: Any) -> str:
    import pandas as pd

    if pd.isna(value):
        return "missing"
    if isinstance(value, float | np.floating):
        return f"{value:z.0f}" if 1000 <= abs(float(value)) < 1e9 else f"{value:z.3g}"
    return str(value).removesuffix(" 00:00:00")


def _cut(name: str) -> str:
    """So that the value has room too."""
    return name if len(name) <= 22 else f"{name[:21]}…"
