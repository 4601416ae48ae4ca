"""Finds a public data set's files in the user's folder, or downloads them once."""

import gzip
import io
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from xaibench.core.caches import cache_folder
from xaibench.core.files import replacing
from xaibench.core.state import path_digest
from xaibench.errors import InputError, describe

DOWNLOADS = "downloads"  # apart from the files that users put in the cache folder, which are never replaced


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
    paths = {name: cache / DOWNLOADS / name for name in names}
    try:
        if not all(map(_is_intact, paths.values())):
            _download(url, paths)
    except Exception as error:
        raise InputError(
            f"{dataset} needs {missing}, and its download failed ({describe(error)}): "
            f"get it from {url} and {where}"
        ) from error
    return list(paths.values())


def _download(url: str, paths: dict[str, Path]) -> None:
    """An archive's members are read by name, so it has no say in where anything is written."""
    import pooch

    with tempfile.TemporaryDirectory() as scratch:
        fetched = Path(pooch.retrieve(url, None, "download", scratch)).read_bytes()
    for name, path in paths.items():
        inside = url.endswith(".zip") and not name.endswith(".zip")
        content = zipfile.ZipFile(io.BytesIO(fetched)).read(name) if inside else fetched
        _check(name, content)
        with replacing(path) as temporary:
            temporary.write_bytes(content)
        _receipt(path).write_text(path_digest(path))


def _check(name: str, content: bytes) -> None:
    """A server can break off without saying so, and a proxy can answer with its login page."""
    if not content or content.lstrip().startswith(b"<"):
        raise ValueError("the server sent a web page, or nothing")
    if name.endswith(".gz"):
        gzip.decompress(content)
    if name.endswith(".zip") and (member := zipfile.ZipFile(io.BytesIO(content)).testzip()):
        raise ValueError(f"{member} is damaged")


def _is_intact(path: Path) -> bool:
    receipt = _receipt(path)
    return path.is_file() and receipt.is_file() and receipt.read_bytes() == path_digest(path).encode()


def _receipt(path: Path) -> Path:
    """Holds the digest that the file had when it arrived."""
    return path.with_name(f"{path.name}.digest")
