"""Boxes and masks: where in an image its class is known to be."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

import numpy as np
from PIL import ExifTags, Image, ImageOps

from xaibench.errors import InputError, describe
from xaibench.modalities.image.files import EXTENSIONS, image_files
from xaibench.modalities.records import SEPARATORS, delimited_rows, has_column, plain, read_records, read_utf8

Box = tuple[float, float, float, float]
"""The first column and row, and the last ones, counted from 0 in the file's stored pixels."""
CORNERS = ["x0 y0 x1 y1", "x1 y1 x2 y2", "xmin ymin xmax ymax", "left top right bottom"]
ASPECT_WITHIN = 0.02


def box_files(source: Path) -> dict[str, Path | list[Box]]:
    """By an image's `key_of`: its XML file, or its boxes in one table."""
    if source.is_dir():
        return {
            path.relative_to(source).with_suffix("").as_posix().casefold(): path
            for path in sorted(source.rglob("*"))
            if path.suffix.lower() == ".xml"
        }
    if not source.is_file():
        raise InputError(f"there is no file or folder {source}")
    boxes: dict[str, Any] = defaultdict(list)
    if has_column(source, "PredictionString"):
        for line, row in read_records(source, ["ImageId", "PredictionString"], prose=False):
            words = row["PredictionString"].split()
            boxes[key_of(row["ImageId"])] += [
                _box(words[at + 1 : at + 5], f"{source}:{line}") for at in range(0, len(words), 5)
            ]
        return dict(boxes)
    content = read_utf8(source)
    rows = max(
        (
            [row for row in delimited_rows(source, content, mark) if len(row[1]) >= 5]
            for mark in SEPARATORS + " "
        ),
        key=len,
    )
    rows, columns = [(line, cells) for line, cells in rows if any(cells[1:])], [0, 1, 2, 3, 4]
    if rows and not any(cell[:1].isdigit() for cell in rows[0][1]):
        line, header = rows.pop(0)
        columns = _columns([plain(name) for name in header], f"{source}:{line}")
    for line, cells in rows:
        name, *corners = (cells[at] if at < len(cells) else "" for at in columns)
        boxes[key_of(name)].append(_box(corners, f"{source}:{line}"))
    if not boxes:
        raise InputError(f"{source} holds no boxes: expected rows of image, x0, y0, x1, y1")
    return dict(boxes)


def mask_files(folder: Path) -> dict[str, Path]:
    """Likewise. A mask's name may end in `_mask`."""
    return {key_of(str(path.relative_to(folder))).removesuffix("_mask"): path for path in image_files(folder)}


def read_marks(image: Path, truth: Any) -> Image.Image:
    """White on black, as a viewer shows the image. `truth` is boxes, an array, or a mask or XML file."""
    with Image.open(image) as file:
        size, orientation = file.size, file.getexif().get(ExifTags.Base.Orientation, 1)
    if isinstance(truth, str | Path) and Path(truth).suffix.lower() == ".xml":
        truth = _xml_boxes(Path(truth), size)
    if isinstance(truth, list | tuple):
        marks = np.zeros(size[::-1], bool)
        for left, top, right, bottom in np.array(truth, float).reshape(-1, 4).clip(0).round().astype(int):
            if left >= size[0] or top >= size[1]:
                raise InputError(
                    f"its box starts at ({left}, {top}), outside its {size[0]} x {size[1]} pixels"
                )
            marks[top : bottom + 1, left : right + 1] = True
        stored = Image.fromarray(marks)
        stored.getexif()[ExifTags.Base.Orientation] = orientation
        return ImageOps.exif_transpose(stored).convert("RGB")
    mask = Image.fromarray(_mask(Path(truth)) if isinstance(truth, str | Path) else np.asarray(truth) > 0)
    width, height = size[::-1] if orientation > 4 else size
    if abs(mask.width * height / (mask.height * width) - 1) > ASPECT_WITHIN + 1 / min(mask.size):
        raise InputError(f"its mask has {mask.width} x {mask.height} pixels, unlike its {width} x {height}")
    return mask.resize((width, height), Image.Resampling.NEAREST).convert("RGB")


def _columns(names: list[str], place: str) -> list[int]:
    """Of the image and its four corners."""
    for corners in map(str.split, CORNERS):
        if set(corners) <= set(names):
            others = [name for name in names if name not in corners]
            image = next((name for name in others if re.search("file|image$|imageid|path", name)), others[0])
            return [names.index(name) for name in (image, *corners)]
    raise InputError(f"{place}: the header must name the corners as {', or '.join(CORNERS)}")


def _mask(path: Path) -> np.ndarray:
    """What is neither black, nor a palette's first colour, nor transparent."""
    with Image.open(path) as file:
        lossy, mask = file.format in ("JPEG", "WEBP", "AVIF"), ImageOps.exif_transpose(file)
    values = np.atleast_3d(np.asarray(mask))
    if mask.mode in ("LA", "RGBA"):
        values = values[..., -1:] if np.ptp(values[..., -1]) else values[..., :-1]
    return values.max(2) > (values.max() / 2 if lossy else 0)


def _xml_boxes(path: Path, size: tuple[int, int]) -> list[Box]:
    try:
        root = ElementTree.parse(path).getroot()
        stated = [float(root.findtext(f"size/{name}") or 0) for name in ("width", "height")]
    except (ElementTree.ParseError, OSError, ValueError) as error:
        raise InputError(f"{path} is no annotation in ILSVRC's XML ({describe(error)})") from error
    across, down = (
        own / (theirs or own) for own, theirs in zip(size, stated, strict=True)
    )  # it may be resized
    corners = (
        [box.findtext(name) or "" for name in ("xmin", "ymin", "xmax", "ymax")]
        for box in root.iterfind("object/bndbox")
    )
    boxes = (_box(own, str(path)) for own in corners)
    return [(a * across, b * down, (c + 1) * across - 1, (d + 1) * down - 1) for a, b, c, d in boxes]


def _box(cells: Sequence[str], place: str) -> Box:
    try:
        left, top, right, bottom = (float(re.sub(r",(\d\d?)$", r".\1", cell)) for cell in cells)
    except ValueError:
        raise InputError(f"{place}: a box is four numbers, not {' '.join(cells)!r}") from None
    if not (left <= right and top <= bottom and 1 < max(right, bottom) < np.inf):
        raise InputError(f"{place}: a box is left, top, right and bottom in pixels, not {' '.join(cells)!r}")
    return left, top, right, bottom


def key_of(name: str) -> str:
    """An image's path, whatever its case and extension."""
    path = PurePosixPath(name.replace("\\", "/").casefold())
    return str(path.with_suffix("") if path.suffix in EXTENSIONS else path)
