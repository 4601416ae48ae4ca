"""Loads the built-ins, installed plugins and plugin files."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from xaibench.core.digest import digest
from xaibench.core.registry import REGISTRY
from xaibench.errors import InputError, describe


@cache
def load_installed() -> None:
    for package in ("methods", "metrics", "modalities"):
        import_module(f"xaibench.{package}")
    for point in entry_points(group="xaibench.plugins"):
        try:
            point.load()
        except Exception as error:
            raise InputError(
                f"the installed plugin {point.value!r} fails to load: {describe(error)}"
            ) from error


class PluginFiles:
    """Runs the user's files afresh, once each, with their folders importable."""

    def __init__(self) -> None:
        self.modules: dict[Path, ModuleType] = {}
        self.folders: list[str] = []
        self._before = set(sys.modules)

    def own_modules(self) -> dict[str, ModuleType]:
        """The files, and what they have imported from their folders."""
        own = {module.__name__ for module in self.modules.values()}
        own |= {
            name for name in sys.modules.keys() - self._before if _lies_in(sys.modules[name], self.folders)
        }
        return {name: module for name, module in list(sys.modules.items()) if name.partition(".")[0] in own}

    def load(self, path: Path) -> ModuleType:
        if not path.is_file():
            raise InputError(f"there is no file {path}")
        if path not in self.modules:
            module = ModuleType(f"{path.stem}_{digest(str(path))[:8]}")
            module.__file__ = str(path)
            sys.modules[module.__name__] = self.modules[path] = module
            self.folders.append(str(path.parent))
            sys.path.append(str(path.parent))
            try:
                exec(compile(path.read_bytes(), path, "exec"), vars(module))  # not from stale bytecode
            except Exception as error:
                lines = [
                    f":{f.lineno}"
                    for f in traceback.extract_tb(error.__traceback__)
                    if f.filename == str(path)
                ]
                raise InputError(f"{path}{lines[-1] if lines else ''}: {describe(error)}") from error
        return self.modules[path]


@contextmanager
def plugin_scope() -> Iterator[PluginFiles]:
    """What one suite's files register and import is forgotten afterwards, so the next run sees edits."""
    load_installed()
    registered, files = dict(REGISTRY), PluginFiles()
    try:
        yield files
    finally:
        for name in files.own_modules():
            del sys.modules[name]
        for folder in files.folders:
            sys.path.remove(folder)
        kept = {k: e for k, e in REGISTRY.items() if e.source and e.function.__module__ in sys.modules}
        REGISTRY.clear()
        REGISTRY.update(kept | registered)


def _lies_in(module: ModuleType, folders: list[str]) -> bool:
    file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
    return str(file.parent.parent if file.name == "__init__.py" else file.parent) in folders
