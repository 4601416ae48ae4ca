"""Where the marks of the report's charts lie, in pixels. The templates draw them as SVG."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xaibench.harness.results.result import Result
from xaibench.harness.results.verdict import Verdict
from xaibench.outputs.numbers import number, seconds

FRONT_WIDTH, FRONT_HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 720, 340, 56, 130, 14, 44
CURVE_WIDTH, CURVE_HEIGHT = 150, 84
LETTER, LINE = 6.6, 13


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: Any) -> Any:
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5 + 0 * value
        return np.round(self.start + share * (self.end - self.start), 1)


def cost_front(verdict: Verdict | None) -> dict[str, Any] | None:
    """Each method's mean against its seconds, on a logarithmic axis."""
    from matplotlib.ticker import MaxNLocator

    if verdict is None:
        return None
    rows = verdict.standing.join(verdict.seconds[verdict.seconds > 0].rename("seconds"), how="inner")
    if len(rows) < 2:
        return None
    rows = rows.fillna({"low": rows["mean"], "high": rows["mean"]})
    powers, levels = (
        np.log10(rows["seconds"]),
        MaxNLocator(5).tick_values(rows["low"].min(), rows["high"].max()),
    )
    x = Scale(math.floor(powers.min()), math.ceil(powers.max()), LEFT, FRONT_WIDTH - RIGHT)
    y = Scale(levels[0], levels[-1], FRONT_HEIGHT - BOTTOM, TOP)
    points = pd.DataFrame(
        {"x": x(powers), "y": y(rows["mean"]), "low": y(rows["low"]), "high": y(rows["high"])}
    )
    points["title"] = [
        f"{name}: {number(row['mean'])} in {seconds(row['seconds'])}" for name, row in rows.iterrows()
    ]
    points = points.assign(label=_label_heights(points), on_front=points.index.isin(verdict.front))
    return {
        "size": (FRONT_WIDTH, FRONT_HEIGHT),
        "box": (LEFT, TOP, FRONT_WIDTH - RIGHT, FRONT_HEIGHT - BOTTOM),
        "across": [(x(power), seconds(10.0**power)) for power in range(int(x.low), int(x.high) + 1)],
        "up": [(y(level), f"{level:z.4g}") for level in levels],
        "points": points.to_dict("index"),
        "front": _path(
            points.loc[[name for name in verdict.front if name in points.index], ["x", "y"]].to_numpy()
        ),
    }


def curves(board: Result) -> list[dict[str, Any]]:
    """A group of small charts for each metric with curves. Deletion and insertion share theirs."""
    groups: dict[str, list[str]] = {}
    for name in board.curves["metric"].unique():
        groups.setdefault(name.replace("insertion", "deletion"), []).append(name)
    found = []
    for names in groups.values():
        rows = board.curves[board.curves["metric"].isin(names)].dropna(subset="value")
        if rows.empty:
            continue
        low, high = min(0, rows["value"].min()), max(1, rows["value"].max())
        x, y = Scale(0, rows["step"].max(), 2, CURVE_WIDTH - 2), Scale(low, high, CURVE_HEIGHT - 2, 2)
        paths: dict[str, list[str]] = {}
        for (method, _), own in rows.groupby(["method", "metric"], sort=False):
            paths.setdefault(method, []).append(_path(np.c_[x(own["step"]), y(own["value"])]))
        found.append(
            {
                "names": names,
                "range": (number(low), number(high)),
                "paths": paths,
                "size": (CURVE_WIDTH, CURVE_HEIGHT),
            }
        )
    return found


def _path(points: np.ndarray) -> str:
    """A lone point is repeated, so that its round end shows."""
    return " ".join(f"{x:g},{y:g}" for x, y in points.repeat(1 + (len(points) == 1), axis=0))


def _label_heights(points: pd.DataFrame) -> pd.Series:
    """Beside each point, and further down where that place is taken."""
    taken: list[tuple[float, float, float]] = [(x - 4, x + 4, y) for x, y in points[["x", "y"]].to_numpy()]
    heights = {}
    for name, point in points.sort_values("y").iterrows():
        left, y = point["x"] + 8, point["y"]
        right = left + LETTER * len(name)
        while any(start < right and left < end and abs(other - y) < LINE - 1 for start, end, other in taken):
            y += 1
        heights[name] = y
        taken.append((left, right, y))
    return pd.Series(heights)
