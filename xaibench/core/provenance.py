"""Fingerprints of the code that a plugin runs, so that an edit is never answered from the cache."""

import ast
import inspect
import sys
import sysconfig
import uuid
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

from xaibench.core.digest import digest

_DECORATORS = {"method", "metric", "dataset", "model"}
_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


def source_digest(function: Callable[..., Any]) -> str:
    """Covers the function's file, without comments and without the other plugins in it, and its imports.

    Without a file, as in a notebook, nothing is known and the digest never repeats.
    """
    function = inspect.unwrap(function)
    path = Path(function.__code__.co_filename) if inspect.isfunction(function) else None
    if path is None or not path.is_file():
        return uuid.uuid4().hex
    tree = ast.parse(path.read_bytes())
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} | {function.__name__}
    tree.body = [node for node in tree.body if not _is_unused_plugin(node, used)]
    package = (function.__globals__.get("__package__") or "").partition(".")[0]
    found: dict[str, object] = {"xaibench": None}  # every cache key covers xaibench itself
    _follow({*_imports(tree), package} - {""}, package, path, found)
    return digest(ast.dump(tree), found)


def state_digest(function: Callable[..., Any]) -> str:
    """Covers the values that the function reads from its closure and its module, such as loaded weights."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function):
        return ""
    names = set(_names(function.__code__)) & function.__globals__.keys()
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    values = [_state(function.__globals__[name], in_source=True) for name in sorted(names)]
    return digest(values, [_state(value, in_source=False) for value in closure])


def module_digest(module: nn.Module) -> str:
    """Covers a model's weights, structure and plain settings."""
    settings = [
        {name: value for name, value in vars(part).items() if _is_plain(value) and name != "training"}
        for part in module.modules()
    ]
    return digest(module.state_dict(), dict(module.named_buffers()), repr(module), settings)


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    return isinstance(value, bool | int | float | str | Path | Tensor | np.ndarray | np.generic | None)


def _state(value: object, in_source: bool) -> object:
    if isinstance(value, nn.Module):
        return module_digest(value)
    if _is_plain(value):
        return value
    if isinstance(value, ModuleType) or (in_source and (inspect.isroutine(value) or inspect.isclass(value))):
        return None
    return uuid.uuid4().hex  # it could hold anything


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_unused_plugin(node: ast.stmt, used: set[str]) -> bool:
    if not isinstance(node, ast.FunctionDef) or node.name in used:
        return False
    calls = [ast.unparse(call.func) for call in node.decorator_list if isinstance(call, ast.Call)]
    return any(call.rpartition(".")[2] in _DECORATORS for call in calls)


def _imports(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _follow(names: set[str], own_package: str, own_file: Path, found: dict[str, object]) -> None:
    """Record the source of the user's own modules, and the installation time of libraries."""
    for name in sorted(names - sys.stdlib_module_names - {"__main__"}):
        if name in found or (spec := find_spec(name)) is None:
            continue
        roots = [Path(root) for root in spec.submodule_search_locations or [spec.origin or ""]]
        if name != own_package and all(_is_installed(root) for root in roots):
            found[name] = Path(spec.origin or roots[0]).stat().st_mtime_ns
            continue
        files = [file for root in roots for file in (sorted(root.rglob("*.py")) if root.is_dir() else [root])]
        trees = [ast.parse(file.read_bytes()) for file in files if file.suffix == ".py" and file != own_file]
        found[name] = [ast.dump(tree) for tree in trees]
        _follow({imported for tree in trees for imported in _imports(tree)}, own_package, own_file, found)


def _is_installed(path: Path) -> bool:
    return any(map(path.is_relative_to, _INSTALLED)) or "site-packages" in path.parts
