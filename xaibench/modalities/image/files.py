"""Finding and reading image files."""

import hashlib
import os
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from xaibench.core.caches import cache_folder
from xaibench.core.digest import digest
from xaibench.errors import InputError
from xaibench.modalities.records import composed

EXTENSIONS = {
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".avif",
    ".heic",  # Pillow needs a plugin for it, but phones' photos should not be passed over in silence
    ".ppm",
    ".pgm",
}
MOST_PIXELS = 150_000_000
MOST_ELONGATION = 50  # resizing the short side of a longer strip takes gigabytes
MOST_PIXELS_AHEAD = 50_000_000

# Such as about damaged EXIF data. `catch_warnings` would race with the thread that reads ahead.
warnings.filterwarnings("ignore", module=r"PIL\.")


def image_files(folder: Path) -> list[Path]:
    """Images at any depth, through links, without hidden files and folders."""
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    files = []
    for entry in entries:
        if entry.suffix.lower() in EXTENSIONS:
            files.append(entry)
        elif entry.is_dir() and not folder.resolve().is_relative_to(entry.resolve()):
            files += image_files(entry)
    return files


def name_within(folder: Path, path: Path) -> str:
    """The same on every system, and valid text whatever bytes an old archive gave the name."""
    return composed(os.fsencode(path.relative_to(folder).as_posix()).decode(errors="backslashreplace"))


def spelling(name: str) -> str:
    """Of an image's path in a table, whatever its letter case and the system that it is from."""
    return composed(name).replace("\\", "/").removeprefix("./").casefold()


def image_digest(path: Path) -> str:
    """Raises if the image cannot be read. Decoding is slow, so content that once passed is remembered."""
    ledger, passed = _passed(cache_folder())
    try:
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
        if content in passed:
            return content
        Image.init()  # threads that load the formats on demand can miss one
        read_image(path)
    except Image.UnidentifiedImageError as error:
        raise InputError("it is damaged, or in a format that Pillow does not read") from error
    passed.add(content)
    with suppress(OSError):  # a full or read-only cache only costs time
        ledger.parent.mkdir(parents=True, exist_ok=True)
        with ledger.open("a") as file:
            file.write(f"{content}\n")
    return content


@cache
def _passed(folder: Path) -> tuple[Path, set[str]]:
    """The file that lists them, and the digests of the images that this very reader has read."""
    ledger = folder / "readable" / f"{digest(Image.__version__, Path(__file__).read_bytes())}.txt"
    with suppress(OSError):
        return ledger, set(ledger.read_text(errors="ignore").split())
    return ledger, set()


def read_image(path: Path) -> Image.Image:
    """The image as a viewer shows it: upright, 8-bit RGB, with white behind what is transparent."""
    with Image.open(path) as file:
        width, height = file.size
        if width * height > MOST_PIXELS or max(file.size) > MOST_ELONGATION * min(file.size):
            limits = f"{MOST_PIXELS // 10**6} megapixels and {MOST_ELONGATION}:1"
            raise ValueError(f"{width} x {height} pixels is beyond the limits of {limits}")
        image = ImageOps.exif_transpose(file)
    if image.mode == "F":
        raise ValueError("a floating-point image has no known range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit values at 255
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def read_ahead(paths: list[Path]) -> dict[Path, Image.Image]:
    """As many of the images as memory allows. A file that fails does so again when its turn comes."""
    images, pixels = {}, 0
    for path in paths:
        with suppress(Exception):
            images[path] = read_image(path)
            pixels += images[path].width * images[path].height
        if pixels > MOST_PIXELS_AHEAD:
            break
    return images
