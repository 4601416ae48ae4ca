"""Maps side by side in one file: for each sample, the input first, then a panel per method."""

import io
import textwrap
import warnings
from itertools import chain, repeat
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from xaibench.core.batch import Picture
from xaibench.core.files import replacing
from xaibench.modalities.image.draw import SIDE
from xaibench.outputs import words
from xaibench.outputs.report import render

INCHES = 2.1
CHARACTER_INCHES, LINE_INCHES = 0.602 * words.FONT_POINTS / 72, 0.22
Rows = list[list[tuple[str, Picture | str]]]
"""Each panel has a title, and a picture or the reason why there is none."""


def write_sheet(rows: Rows, path: Path) -> None:
    if path.suffix.lower() == ".html":
        with replacing(path) as temporary:
            temporary.write_text(render("sheet.html.j2", rows=rows), encoding="utf-8")
    else:
        save_figure(text_figure(rows) if holds_texts(rows) else _image_figure(rows), path)


def holds_texts(rows: Rows) -> bool:
    return any(isinstance(content, list) for row in rows for _, content in row)


def save_figure(figure: Figure, path: Path) -> None:
    with replacing(path) as temporary, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # drawn as a box; HTML shows every script
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=110)


def text_figure(rows: Rows) -> Figure:
    lines = []
    for row in rows:
        for title, content in row:
            pieces: words.Pieces = content if isinstance(content, list) else [(str(content), None)]
            lines += [
                (" ".join(title.split()) * (at == 0), line) for at, line in enumerate(words.wrapped(pieces))
            ]
        lines.append(("", []))
    margin = max(len(title) for title, _ in lines) + 3
    figure = Figure(
        figsize=(CHARACTER_INCHES * (margin + words.LINE_CHARACTERS + 2), LINE_INCHES * len(lines))
    )
    axes = figure.add_axes((0, 0, 1, 1))
    for at, (title, line) in enumerate(lines):
        words.draw_line(axes, at, [(1 - margin, title, None), *line])
    axes.set(xlim=(-margin, words.LINE_CHARACTERS + 2), ylim=(len(lines) - 1, -1))
    axes.set_axis_off()
    return figure


def _image_figure(rows: Rows) -> Figure:
    longest = max(rows, key=len)
    images = [
        Image.open(io.BytesIO(content)) if isinstance(content, bytes) else None for _, content in longest
    ]
    # Graphs are drawn larger, and with two classes side by side.
    widths = [max(1, image.width / SIDE) if image else 1 for image in images]
    height = max([1, *(image.height / SIDE for image in images if image)])
    figure = Figure(figsize=(INCHES * sum(widths), (INCHES * height + 0.5) * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(longest), squeeze=False, width_ratios=widths)
    for line, panels in zip(grid, rows, strict=True):
        for axes, (title, content) in zip(line, chain(panels, repeat(("", ""))), strict=False):
            axes.set_axis_off()
            axes.set_title(title, fontsize=9, parse_math=False)
            if isinstance(content, bytes):
                axes.imshow(Image.open(io.BytesIO(content)))
            else:
                axes.set_aspect("equal")
                reason = textwrap.fill(str(content), 30)
                axes.text(0.5, 0.5, reason, ha="center", va="center", fontsize=8, parse_math=False)
    return figure
