"""Image data sets."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Literal

from xaibench.core.data import Sample
from xaibench.core.registry import dataset
from xaibench.errors import InputError
from xaibench.modalities.image.files import image_files
from xaibench.modalities.records import read_pairs

WNID = re.compile(r"n\d{8}", re.IGNORECASE)
WHOLE_NUMBER = re.compile(r"\d+([.,]00?)?|\d([.,]\d+)?[eE]\+?0?\d")  # as spreadsheets write them
SOLUTION = "LOC_val_solution.csv"
VALIDATION_FOLDERS = ["val", "validation", "ILSVRC/Data/CLS-LOC/val", "ILSVRC2012_img_val", "."]
SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
PHOTOS = {
    "skimage.data": "chelsea.png coffee.png rocket.jpg astronaut.png motorcycle_left.png camera.png",
    "sklearn.datasets.images": "china.jpg flower.jpg",
}


@dataset("imagenet")
def imagenet(folder: Path) -> list[Sample]:
    """ImageNet: wnid folders (any subset), or the flat validation folder with LOC_val_solution.csv."""
    for images in filter(Path.is_dir, (folder / name for name in VALIDATION_FOLDERS)):
        entries = sorted(images.iterdir())
        classes = [entry for entry in entries if WNID.fullmatch(entry.name) and entry.is_dir()]
        paths = [(path, wnid.name.lower()) for wnid in classes for path in image_files(wnid)]
        if paths:
            return [Sample(path.relative_to(images).as_posix(), path, wnid) for path, wnid in paths]
        if any(entry.name.upper().startswith("ILSVRC2012_VAL_") and entry.suffix for entry in entries):
            return _flat_imagenet(images)
    raise InputError(
        f"{folder} holds no ImageNet: expected folders such as val/n01440764/, "
        f"or ILSVRC2012_val_*.JPEG files with Kaggle's {SOLUTION}"
    )


def _flat_imagenet(images: Path) -> list[Sample]:
    # Kaggle's archive keeps the file four folders above the images.
    solutions = (folder / SOLUTION for folder in [images, *images.resolve().parents][:5])
    solution = next(filter(Path.is_file, solutions), None)
    if solution is None:
        raise InputError(
            f"{images} has no class folders, and its labels, Kaggle's {SOLUTION}, are not beside it"
        )
    labels = _labels_of(image_files(images), images, solution, "ImageId", "PredictionString")
    return [Sample(path.name, path, boxes.split()[0].lower()) for path, boxes in labels.items()]


@dataset("image_folder")
def image_folder(
    folder: Path,
    *,
    labels: Path | bool = True,
    file_column: str = "file",
    label_column: str = "label",
    first_label: Literal[0, 1] | None = None,
) -> list[Sample]:
    """Any images. Labels are the names of their subfolders, a CSV file's column, or `false` for none."""
    ids = {path: path.relative_to(folder).as_posix() for path in image_files(folder)}
    if not ids:
        raise InputError(f"{folder} holds no images")
    if isinstance(labels, Path):
        named = _labels_of(list(ids), folder, labels, file_column, label_column)
        values = _as_indices(list(named.values()), first_label, labels)
        return [Sample(ids[path], path, value) for path, value in zip(named, values, strict=True)]
    classes = {path: name.partition("/")[0] for path, name in ids.items() if labels and "/" in name}
    if splits := sorted({name for name in classes.values() if name.casefold() in SPLITS}):
        raise InputError(
            f"{folder / splits[-1]} is a split, not a class: use it as the folder, or set `labels: false`"
        )
    if classes and len(classes) < len(ids):
        loose = next(name for path, name in ids.items() if path not in classes)
        raise InputError(
            f"{folder} has class folders, but {loose} is in none; move it, or set `labels: false`"
        )
    return [Sample(name, path, classes.get(path)) for path, name in ids.items()]


@dataset("photos")
def photos() -> list[Sample]:
    """Eight unlabelled photos that scikit-image and scikit-learn ship."""
    paths = [Path(str(files(package) / name)) for package, names in PHOTOS.items() for name in names.split()]
    return [Sample(path.stem, path) for path in paths]


def _labels_of(paths: list[Path], folder: Path, table: Path, key: str, value: str) -> dict[Path, str]:
    """Each image's label. The table names an image by its path or its name, with or without extension."""
    rows = {
        name.replace("\\", "/").removeprefix("./").casefold(): label
        for name, label in read_pairs(table, key, value).items()
    }
    owners: dict[str, Path] = {}
    for path in paths:
        relative = PurePosixPath(path.relative_to(folder).as_posix())
        spellings = (
            path.resolve().as_posix(),
            f"{folder.name}/{relative}",
            relative,
            relative.with_suffix(""),
            path.name,
            path.stem,
        )
        row = next((name for spelling in spellings if (name := str(spelling).casefold()) in rows), None)
        if row is None:
            nearest = "".join(
                f"; the nearest is {name!r}" for name in get_close_matches(str(relative), rows, 1, 0.3)
            )
            raise InputError(
                f"{table}: every image needs a label, but no row gives a label for {relative}{nearest}"
            )
        if owners.setdefault(row, path) != path:
            raise InputError(f"{table}: {row!r} could mean {path} or {owners[row]}; write the whole path")
    return {path: rows[row] for row, path in owners.items()}


def _as_indices(labels: list[str], first: int | None, table: Path) -> Sequence[str | int]:
    numbers = [WHOLE_NUMBER.fullmatch(label) for label in labels]
    if not any(numbers):
        return labels
    if not all(numbers):
        raise InputError(f"{table} mixes class numbers with {labels[numbers.index(None)]!r}")
    indices = [round(float(label.replace(",", "."))) for label in labels]
    if first is None and min(indices) > 0:
        raise InputError(
            f"{table}: do the labels count from 0 or from 1? Set `first_label: 0` or `first_label: 1`"
        )
    if first == 1 and min(indices) == 0:
        raise InputError(f"{table} has the label 0, so its labels cannot count from `first_label: 1`")
    return [index - (first or 0) for index in indices]
