"""Finding and reading image files."""

import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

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
