"""One picture of maps side by side: a row per sample, the input first, then a column per method."""

import io
import textwrap
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from xaibench.harness.shelf import replacing

INCHES = 2.1


def write_sheet(rows: list[list[tuple[str, bytes | str]]], path: Path) -> None:
    """Each panel has a title, and a PNG or the reason why there is none."""
    figure = Figure(figsize=(INCHES * len(rows[0]), (INCHES + 0.5) * len(rows)), layout="constrained")
    for line, panels in zip(figure.subplots(len(rows), len(rows[0]), squeeze=False), rows, strict=True):
        for axes, (title, content) in zip(line, panels, strict=True):
            axes.set_axis_off()
            axes.set_title(title, fontsize=9, parse_math=False)
            if isinstance(content, bytes):
                axes.imshow(Image.open(io.BytesIO(content)))
            else:
                axes.set_aspect("equal")
                axes.text(
                    0.5,
                    0.5,
                    textwrap.fill(content, 30),
                    ha="center",
                    va="center",
                    fontsize=8,
                    parse_math=False,
                )
    with replacing(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=110)
