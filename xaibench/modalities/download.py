"""Finds a public data set's files in the user's folder, or downloads them once."""

from collections.abc import Sequence
from pathlib import Path

from xaibench.core.caches import cache_folder
from xaibench.errors import InputError, describe


def find_file(folder: Path, name: str) -> Path | None:
    """In any letter case, and compressed or not. `name` may start with the folder that its archive has."""
    subfolder, _, file = name.rpartition("/")
    plain = file.lower().removesuffix(".gz")
    wanted = (plain, f"{plain}.gz")
    places = filter(Path.is_dir, (folder, folder / subfolder))
    return next((p for place in places for p in sorted(place.iterdir()) if p.name.lower() in wanted), None)


def locate(dataset: str, folder: Path, names: Sequence[str], url: str, login: bool = False) -> list[Path]:
    """The named files. `url` is the one file or a zip archive of them, or a page that needs a `login`."""
    cache = cache_folder() / dataset
    for place in (folder, cache):
        if len(found := [path for name in names if (path := find_file(place, name))]) == len(names):
            return found
    missing = next(name for name in names if not find_file(folder, name)).rpartition("/")[2]
    where = (
        f"put it in {folder if folder.name == dataset else folder / dataset}, or pass its folder as --data"
    )
    if login:
        raise InputError(f"{dataset} needs {missing}, which is behind a login: get it from {url} and {where}")
    import pooch

    archive = url.endswith(".zip") and not names[0].endswith(".zip")
    try:
        unzip = pooch.Unzip(list(names), extract_dir=".") if archive else None
        pooch.retrieve(url, None, url.rpartition("/")[2] if archive else names[0], cache, unzip)
    except Exception as error:
        raise InputError(
            f"{dataset} needs {missing}, and its download failed ({describe(error)}): "
            f"get it from {url} and {where}"
        ) from error
    return [cache / name for name in names]
