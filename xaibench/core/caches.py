"""Where things are cached, how large they are, and dropping what is no longer used."""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from xaibench.core.files import replacing
from xaibench.errors import InputError

RESULTS = ".cache"
DAY = 86_400


def cache_folder() -> Path:
    """Holds downloaded data sets and trained weights."""
    return platformdirs.user_cache_path("xaibench")


def open_cache(out: Path) -> Path:
    """Of per-sample results. All suites in `out` share it."""
    try:
        with replacing(out / RESULTS / ".gitignore") as temporary:
            temporary.write_text("*\n")
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from error
    return out / RESULTS


@dataclass(frozen=True)
class Cached:
    folder: Path
    size: int  # in bytes
    idle_days: float


def contents(root: Path) -> Iterator[Cached]:
    for folder in sorted(path for path in root.glob("*") if path.is_dir()):
        with suppress(FileNotFoundError):  # a run or another command is at work on it
            size = sum(file.lstat().st_size for file in folder.rglob("*") if file.is_file())
            yield Cached(folder, size, (time.time() - folder.stat().st_mtime) / DAY)


def prune(out: Path, days: float) -> int:
    """Delete the results that no run has used for that long. Returns their bytes."""
    idle = [cached for cached in contents(out / RESULTS) if cached.idle_days >= days]
    for cached in idle:
        shutil.rmtree(cached.folder)
    return sum(cached.size for cached in idle)
