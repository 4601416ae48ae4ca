"""Image data sets."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from xaibench.core.data import Sample
from xaibench.core.registry import dataset
from xaibench.errors import InputError
from xaibench.modalities.cells import NO_VALUE
from xaibench.modalities.image.files import image_files, name_within, spelling
from xaibench.modalities.image.marks import box_files, key_of, mask_files
from xaibench.modalities.records import composed, read_pairs

WNID = re.compile(r"n\d{8}", re.IGNORECASE)
WHOLE_NUMBER = re.compile(r"\d+([.,]00?)?|\d([.,]\d+)?[eE]\+?0?\d")  # as spreadsheets write them
SOLUTION = "LOC_val_solution.csv"
VALIDATION_FOLDERS = ["val", "validation", "ILSVRC/Data/CLS-LOC/val", "ILSVRC2012_img_val", "."]
BOXES = ["localization.txt", SOLUTION, "ILSVRC/Annotations/CLS-LOC/val", "Annotations/CLS-LOC/val"]
HELD_OUT = ("val", "valid", "validation", "test", "testing")  # a test folder often lacks labels
SPLITS = {"train", "training", *HELD_OUT}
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
            return [Sample(name_within(images, path), path, wnid) for path, wnid in paths]
        if any(entry.name.upper().startswith("ILSVRC2012_VAL_") and entry.suffix for entry in entries):
            return _flat_imagenet(images)
    raise InputError(
        f"{folder} holds no ImageNet: expected folders such as val/n01440764/, "
        f"or ILSVRC2012_val_*.JPEG files with Kaggle's {SOLUTION}"
    )


@dataset("imagenet_loc")
def imagenet_loc(folder: Path, *, boxes: Path | None = None) -> list[Sample]:
    """ImageNet with its boxes as known truth: ILSVRC's XML files, Kaggle's CSV or a localization.txt."""
    samples = imagenet(folder)
    places = (place / name for place in [folder, *folder.resolve().parents][:5] for name in BOXES)
    source = boxes or next(filter(Path.exists, places), None)
    if source is None:
        raise InputError(
            f"{folder} has no boxes: name their file or folder as `boxes`, or add one of {', '.join(BOXES)}"
        )
    return _marked(samples, source, box_files(source))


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
    boxes: Path | None = None,
    masks: Path | None = None,
) -> list[Sample]:
    """Any images. Labels are the names of their subfolders, a CSV file's column, or `false` for none."""
    if boxes and masks:
        raise InputError("give either `boxes` or `masks`")
    if masks and (not masks.is_dir() or folder.resolve().is_relative_to(masks)):
        raise InputError(f"masks must be a folder of their own, and {masks} is none")
    paths = [path for path in image_files(folder) if not (masks and path.resolve().is_relative_to(masks))]
    if not paths:
        raise InputError(f"{folder} holds no images")
    samples = _labelled(paths, folder, labels, file_column, label_column, first_label)
    if masks:
        return _marked(samples, masks, mask_files(masks))
    return _marked(samples, boxes, box_files(boxes)) if boxes else samples


def splits_among(folders: Collection[Path]) -> list[Path]:
    """One folder of images named `train` or `valid`, beside `bus` or `invalid`, is a class."""
    named = sorted(folder for folder in folders if folder.name.casefold() in SPLITS)
    is_class = len(named) == 1 and len(folders) > 1 and not any(named[0].glob("[!.]*/"))
    return [] if is_class else named


def _marked(samples: list[Sample], source: Path, marks: Mapping[str, Any]) -> list[Sample]:
    """An image finds its marks by as much of its path as they name. One without any has no truth."""
    by_name = defaultdict(list)
    for name in marks:
        by_name[name.rpartition("/")[2]].append(name)
    owners: dict[str, Sample] = {}
    namesakes = Counter(key_of(sample.data.name) for sample in samples)
    for sample in samples:
        own, stem = key_of(sample.id), key_of(sample.data.name)
        named = by_name[stem]
        fitting = [name for name in named if f"/{own}".endswith(f"/{name}") or name.endswith(f"/{own}")]
        found = [own] if own in marks else fitting or named * (namesakes[stem] == 1)
        if len(found) > 1 or (found and owners.setdefault(found[0], sample) is not sample):
            raise InputError(
                f"{source}: it is not clear which image {found[0]!r} is for; give it the image's folder too"
            )
    if not owners:
        raise InputError(
            f"{source} marks none of the images, such as {samples[0].id}; it must use their names"
        )
    truths = {sample.id: marks[name] for name, sample in owners.items()}
    return [replace(sample, truth=truths.get(sample.id)) for sample in samples]


def _labelled(
    paths: list[Path],
    folder: Path,
    labels: Path | bool,
    file_column: str,
    label_column: str,
    first_label: int | None,
) -> list[Sample]:
    ids = {path: name_within(folder, path) for path in paths}
    if isinstance(labels, Path):
        named = _labels_of(list(ids), folder, labels, file_column, label_column)
        values = _as_classes({ids[path]: label for path, label in named.items()}, first_label, labels)
        return [Sample(ids[path], path, value) for path, value in zip(named, values, strict=True)]
    classes = {path: name.partition("/")[0] for path, name in ids.items() if labels and "/" in name}
    if splits := splits_among([folder / name for name in set(classes.values())]):
        raise InputError(
            f"{splits[-1]} is a split, not a class: use it as the folder, or set `labels: false`"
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
    pairs = read_pairs(table, key, value, spelling)
    rows = {name: composed(label) for name, label in pairs.items() if not NO_VALUE.fullmatch(label)}
    owners: dict[str, Path] = {}
    for path in paths:
        relative = PurePosixPath(name_within(folder, path))
        names = (
            path.resolve().as_posix(),
            f"{folder.name}/{relative}",
            relative,
            relative.with_suffix(""),
            relative.name,
            relative.stem,
        )
        row = next((name for name in map(spelling, map(str, names)) if name in rows), None)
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


def _as_classes(by_image: dict[str, str], first: int | None, table: Path) -> Sequence[str | int]:
    """Indices from 0, or names, each in its commonest letter case."""
    labels = list(by_image.values())
    named = [image for image, label in by_image.items() if not WHOLE_NUMBER.fullmatch(label)]
    if len(named) == len(labels):
        commonest = {label.casefold(): label for label, _ in reversed(Counter(labels).most_common())}
        return [commonest[label.casefold()] for label in labels]
    if named:
        raise InputError(f"{table} mixes class numbers with {by_image[named[0]]!r}, the label of {named[0]}")
    indices = [round(float(label.replace(",", "."))) for label in labels]
    if first is None and min(indices) > 0:
        raise InputError(
            f"{table}: do the labels count from 0 or from 1? Set `first_label: 0` or `first_label: 1`"
        )
    if first == 1 and min(indices) == 0:
        raise InputError(f"{table} has the label 0, so its labels cannot count from `first_label: 1`")
    return [index - (first or 0) for index in indices]
