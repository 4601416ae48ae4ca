"""Small pictures with text, drawn by Pillow in a fiftieth of the time that a Matplotlib figure takes."""

import io
from functools import cache, lru_cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, ...]
FOR, AGAINST = (214, 96, 77), (67, 147, 195)
INK, RULE = "#1b1f24", "#9aa4ae"
LINE = 18  # pixels


def shade(share: float) -> Colour:
    """From blue at -1 through white to red at 1."""
    return tuple(round(255 + (full - 255) * abs(share)) for full in (FOR if share > 0 else AGAINST))


class Canvas:
    def __init__(self, width: int, height: int) -> None:
        self.image = Image.new("RGB", (width, height), "white")
        self.pen = ImageDraw.Draw(self.image)

    def write(self, x: float, y: float, text: str, align: str = "l", room: float = 1000) -> None:
        """One line around the height `y`, cut to fit `room`. `align` is l, m or r."""
        text = " ".join(text[:200].split())
        while text[1:] and (width := text_width(text)) > room:
            text = text[: min(len(text) - 2, int(len(text) * room / width))] + "…"
        letters, left, top = _letters(text, align)
        self.image.paste(INK, (round(x) + left, round(y) + top), letters)

    def png(self) -> bytes:
        file = io.BytesIO()
        self.image.save(file, "PNG", compress_level=1)
        return file.getvalue()


@lru_cache(maxsize=4096)
def text_width(text: str) -> float:
    return _font().getlength(text)


@lru_cache(maxsize=4096)
def _letters(text: str, align: str) -> tuple[Image.Image, int, int]:
    """As a mask, with its offset. Every method's picture of a sample repeats its labels."""
    left, top, right, bottom = map(int, _font().getbbox(text, anchor=f"{align}m"))
    mask = Image.new("L", (right - left, bottom - top))
    ImageDraw.Draw(mask).text((-left, -top), text, 255, _font(), f"{align}m")
    return mask, left, top


@cache
def _font() -> ImageFont.FreeTypeFont:
    from matplotlib import get_data_path

    path = Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    return ImageFont.truetype(path, 12, layout_engine=ImageFont.Layout.BASIC)
