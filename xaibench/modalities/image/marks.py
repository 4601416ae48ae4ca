"""Boxes and masks: where in an image its class is known to be."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

import numpy as np
from PIL import ExifTags, Image, ImageOps

from xaibench.errors import InputError, describe
from xaibench.modalities.image.files import EXTENSIONS, MOST_PIXELS, image_files, name_within, spelling
from xaibench.modalities.records import SEPARATORS, delimited_rows, has_column, plain, read_records, read_utf8

Box = tuple[float, float, float, float]
"""The first column and row, and the last ones, counted from 0 in the file's stored pixels."""
Size = tuple[int, int]
VOC_BORDER = (224, 224, 192)  # the colour that Pascal VOC gives to undecided pixels
CORNERS = ["x0 y0 x1 y1", "x1 y1 x2 y2", "xmin ymin xmax ymax", "left top right bottom"]
ASPECT_WITHIN, OVERHANG = 0.02, 1.1
MOST_SHADES = 32  # a mask with more has been blurred or compressed


def box_files(source: Path) -> dict[str, Path | list[Box]]:
    """By an image's `key_of`: its XML file, or its boxes in one table."""
    if source.is_dir():
        return {
            name_within(source, path.with_suffix("")).casefold(): path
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
        (list(delimited_rows(source, content, mark)) for mark in SEPARATORS + " "),
        key=lambda rows: sum(len(cells) >= 5 for _, cells in rows),
    )
    rows, columns = list(dropwhile(lambda row: sum(map(bool, row[1])) < 4, rows)), [0, 1, 2, 3, 4]  # a title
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
    return {
        key_of(key_of(name_within(folder, path)).removesuffix("_mask")): path for path in image_files(folder)
    }


def read_marks(image: Path, truth: Any) -> Image.Image:
    """White on black, as a viewer shows the image. `truth` is boxes, an array, or a mask or XML file."""
    with Image.open(image) as file:
        size, orientation = file.size, file.getexif().get(ExifTags.Base.Orientation, 1)
    upright, canvas = size[::-1] if orientation > 4 else size, size
    if isinstance(truth, str | Path) and Path(truth).suffix.lower() == ".xml":
        truth, canvas = _xml_boxes(Path(truth), size)
    if isinstance(truth, list | tuple):
        mask = Image.fromarray(_drawn(truth, canvas))
        if _alike(canvas, size):  # or else they were drawn on the upright image
            mask.getexif()[ExifTags.Base.Orientation] = orientation
            mask = ImageOps.exif_transpose(mask)
    else:
        mask = Image.fromarray(_mask(Path(truth)) if isinstance(truth, str | Path) else np.asarray(truth) > 0)
    if not _alike(mask.size, upright):
        raise InputError(
            f"its marks are for {mask.width} x {mask.height} pixels, unlike its {upright[0]} x {upright[1]}"
        )
    return mask.resize(upright, Image.Resampling.NEAREST).convert("RGB")


def _alike(first: Size, second: Size) -> bool:
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= ASPECT_WITHIN + 1 / min(first)


def _drawn(boxes: Sequence[Box], size: Size) -> np.ndarray:
    marks, (width, height) = np.zeros(size[::-1], bool), size
    for left, top, right, bottom in np.array(boxes, float).reshape(-1, 4).clip(0).round().astype(int):
        if left >= width or top >= height or right > OVERHANG * width or bottom > OVERHANG * height:
            raise InputError(f"its box ends at ({right}, {bottom}), outside its {width} x {height} pixels")
        marks[top : bottom + 1, left : right + 1] = True
    return marks


def _columns(names: list[str], place: str) -> list[int]:
    """Of the image and its four corners."""
    for corners in map(str.split, CORNERS):
        if set(corners) <= set(names):
            others = [name for name in names if name not in corners]
            image = next((name for name in others if re.search("file|image$|imageid|path", name)), others[0])
            return [names.index(name) for name in (image, *corners)]
    raise InputError(f"{place}: the header must name the corners as {', or '.join(CORNERS)}")


def _mask(path: Path) -> np.ndarray:
    """What a viewer shows as neither black nor transparent."""
    with Image.open(path) as file:
        lossy, mask = file.format in ("JPEG", "WEBP", "AVIF"), ImageOps.exif_transpose(file)
    if mask.mode in ("1", "F") or mask.mode.startswith("I"):
        values = np.asarray(mask)
    else:
        colours = np.asarray(mask.convert("RGBA"))
        opaque, values = colours[..., 3] > 127, colours[..., :3].max(2)
        values = values * opaque * (colours[..., :3] != VOC_BORDER).any(2)
        values = values if values.any() or opaque.all() else opaque  # black on nothing
    marked = values > (values.max() / 2 if lossy or len(np.unique(values)) > MOST_SHADES else 0)
    if marked.all():
        raise InputError("its mask has no black or transparent pixel; the background must be one of the two")
    return marked


def _xml_boxes(path: Path, size: Size) -> tuple[list[Box], Size]:
    """Also the size that they are for, since the image may have been resized."""
    try:
        root = ElementTree.parse(path).getroot()
        width, height = (int(float(root.findtext(f"size/{name}") or 0)) for name in ("width", "height"))
    except (ElementTree.ParseError, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is no annotation in ILSVRC's XML ({describe(error)})") from error
    if width * height > MOST_PIXELS:
        raise InputError(f"{path} is for {width} x {height} pixels, which is beyond the limit for an image")
    corners = (
        [box.findtext(name) or "" for name in ("xmin", "ymin", "xmax", "ymax")]
        for box in root.iterfind("object/bndbox")
    )
    return [_box(own, str(path)) for own in corners], (width, height) if min(width, height) > 0 else size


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
    path = PurePosixPath(spelling(name))
    return str(path.with_suffix("") if path.suffix in EXTENSIONS else path)
