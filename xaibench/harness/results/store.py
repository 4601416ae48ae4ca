"""Replaces a folder's result without losing the one before, whenever the process dies or another writes."""

import json
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from xaibench.core.digest import digest

MANIFEST, EARLIER = "manifest.json", "earlier"
TABLES = ("scores", "leaderboard", "residuals", "curves", "predictions", "pictures")
VIEWS = ("report.html", "leaderboard.md", "leaderboard.tex")
FILES = (MANIFEST, *(f"{name}.parquet" for name in TABLES), "leaderboard.csv", "judgement.csv", *VIEWS)


def locked(folder: Path) -> AbstractContextManager[Any]:
    """Against other processes. The system frees it if this one dies."""
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder.resolve() / ".lock", is_singleton=True)


def replace_result(folder: Path, write: Callable[[Path], None]) -> Path | None:
    """`write` fills an empty folder. Returns where the result before has gone, if it differs."""
    with locked(folder):
        shutil.rmtree(staging := folder / ".staging", ignore_errors=True)
        try:
            (new := staging / "new").mkdir(parents=True)
            write(new)
            differs = (folder / MANIFEST).exists() and _identity(folder) != _identity(new)
            kept = _keep(folder, staging / "old") if differs else None
            # A folder is a result only while it has a manifest, so that goes first and comes last.
            for name in FILES:
                (folder / name).unlink(missing_ok=True)
            for name in (name for name in reversed(FILES) if (new / name).exists()):
                (new / name).rename(folder / name)
            return kept
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def out_of(folder: Path) -> Path:
    """The `--out` that a result's folder belongs to."""
    folder = folder.resolve()
    is_earlier = folder.parent.name == EARLIER and (folder.parents[1] / ".lock").exists()
    return folder.parents[2] if is_earlier else folder.parent


def _keep(folder: Path, copy: Path) -> Path:
    saved = datetime.fromtimestamp((folder / MANIFEST).stat().st_mtime, UTC)
    suffix = _identity(folder)[:8]
    if same := next(folder.glob(f"{EARLIER}/*-{suffix}"), None):
        return same
    copy.mkdir()
    for name in (name for name in FILES if (folder / name).exists()):
        shutil.copy2(folder / name, copy)
    (folder / EARLIER).mkdir(exist_ok=True)
    return copy.rename(folder / EARLIER / f"{saved:%Y%m%d-%H%M%S}-{suffix}")


def _identity(folder: Path) -> str:
    """Equal for the same settings and figures, however and whenever they were computed."""
    text = (folder / MANIFEST).read_bytes()
    with suppress(OSError, ValueError, KeyError, TypeError):
        manifest = json.loads(text)
        boards = [board | {"computed": None} for board in manifest["boards"]]
        figures = pd.read_parquet(folder / "leaderboard.parquet").to_csv()
        return digest(manifest | {"created": None, "command": None, "boards": boards}, figures)
    return digest(text)  # damaged, or of a later format
