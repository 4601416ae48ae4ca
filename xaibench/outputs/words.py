"""Coloured words as HTML, in the terminal and on a figure. Red speaks for the class, blue against."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, Self

from torch import Tensor

from xaibench.core.probe import Probe
from xaibench.modalities.canvas import shade

if TYPE_CHECKING:
    from rich.text import Text

Pieces = list[tuple[str, float | None]]
LINE_CHARACTERS, FONT_POINTS = 100, 9


@dataclass(frozen=True, eq=False)
class WordScores:
    """One text's explanation. In a notebook it shows as coloured words."""

    words: list[str]
    scores: Tensor  # one per word
    target: int
    truncated: bool
    pieces: Pieces

    @classmethod
    def of(cls, one: Probe, attribution: Tensor) -> Self:
        batch = one.batch
        pieces = batch.modality.draw(batch, attribution)
        assert batch.sources and isinstance(pieces, list)
        (tokens,), scores = batch.sources, batch.pool(attribution[None])[0].cpu()
        return cls(tokens.words(batch.setting), scores, int(one.target), tokens.truncated, pieces)

    def __repr__(self) -> str:
        pairs = ", ".join(
            f"{word!r}: {score:.3g}" for word, score in zip(self.words, self.scores, strict=True)
        )
        return f"WordScores(target={self.target}, {pairs})"

    def _repr_html_(self) -> str:
        return as_html(self.pieces)


def as_html(pieces: Pieces) -> str:
    spans = (
        escape(text)
        if colour is None
        else f'<span style="background:{colour}" title="{score:.3g}">{escape(text)}</span>'
        for text, score, colour in _coloured(pieces)
    )
    style = "white-space:pre-wrap;overflow-wrap:anywhere;color:#111;background:#fff"
    return f'<span dir="auto" style="{style}">{"".join(spans)}</span>'


def as_page(pieces: Pieces) -> bytes:
    return (
        f'<!doctype html><meta charset="utf-8"><p style="font:16px/1.6 sans-serif">{as_html(pieces)}'.encode()
    )


def for_terminal(pieces: Pieces) -> "Text":
    from rich.text import Text

    return Text.assemble(*((_printable(t), f"black on {c}" if c else "") for t, _, c in _coloured(pieces)))


def wrapped(pieces: Pieces) -> list[list[tuple[int, str, str | None]]]:
    """Lines of (column, text, colour), for a font of fixed width."""
    from rich.cells import cell_len, chop_cells

    lines: list[list[tuple[int, str, str | None]]] = [[]]
    column = 0
    for text, _, colour in _coloured(pieces):
        for part in chop_cells(_printable(text), LINE_CHARACTERS):
            if column + cell_len(part) > LINE_CHARACTERS and part.strip():
                lines, column = [*lines, []], 0
            lines[-1].append((column, part, colour))
            column += cell_len(part)
    return lines


def draw_line(axes: Any, row: float, line: list[tuple[int, str, str | None]]) -> None:
    """On axes that measure characters across and lines down."""
    from rich.cells import cell_len

    for column, text, colour in line:
        if colour:
            axes.barh(row, cell_len(text), 0.85, column, color=colour)
        axes.text(
            column, row, text, family="monospace", size=FONT_POINTS, va="center_baseline", parse_math=False
        )


def _coloured(pieces: Pieces) -> Iterator[tuple[str, float | None, str | None]]:
    limit = max((abs(score) for _, score in pieces if score), default=1)
    for text, score in pieces:
        if score is None:
            yield text, None, None
        else:
            yield text, score, f"#{bytes(shade(score / limit)).hex()}"


def _printable(text: str) -> str:
    """Without line breaks, or codes that a terminal would obey."""
    return "".join(
        " " if character < " " or "\x7f" <= character <= "\x9f" else character for character in text
    )
