"""Fingerprints of the code that a plugin runs, so that an edit is never answered from the cache."""

import ast
import inspect
import sys
import sysconfig
import uuid
from collections.abc import Callable, Iterator
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from xaibench.core.digest import digest

UNKNOWN = "unknown:"  # starts a digest that never repeats
_DECORATORS = {"method", "metric", "dataset", "model", "rule"}
_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


def unrepeatable(reason: str) -> str:
    return f"{UNKNOWN}{reason}\n{uuid.uuid4().hex}"


def source_digest(function: Callable[..., Any]) -> str:
    """Covers what the function can reach of its file, without comments, and the file's imports."""
    function = inspect.unwrap(function)
    path = Path(function.__code__.co_filename) if inspect.isfunction(function) else None
    if path is None or not path.is_file():
        return unrepeatable("it has no source file")
    tree = ast.parse(path.read_bytes())
    tree.body = _reachable(tree.body, function.__code__.co_firstlineno)
    return _code_digest(tree, path, (function.__globals__.get("__package__") or "").partition(".")[0])


def file_digest(path: Path) -> str:
    """Likewise for all of a file."""
    return _code_digest(ast.parse(path.read_bytes()), path, "")


def _code_digest(tree: ast.Module, path: Path, package: str) -> str:
    found: dict[str, object] = {"xaibench": None}  # every cache key covers xaibench itself
    _follow({*_imports(tree), package} - {""}, package, path, found)
    return digest(ast.dump(tree), found)


def is_installed(path: Path) -> bool:
    return any(map(path.is_relative_to, _INSTALLED)) or "site-packages" in path.parts


def _reachable(statements: list[ast.stmt], line: int) -> list[ast.stmt]:
    """The statement at `line`, those that may have side effects, and the definitions that they name."""
    own = next((node for node in statements if line <= (node.end_lineno or 0)), None)
    kept = {node for node in statements if node is own or not _only_defines(node)}
    while True:
        names = {name.id for node in kept for name in ast.walk(node) if isinstance(name, ast.Name)}
        dynamic = names & {"globals", "vars", "eval"}
        named = {node for node in statements if dynamic or _only_defines(node) in names}
        if named <= kept:
            return [node for node in statements if node in kept]
        kept |= named


def _only_defines(node: ast.stmt) -> str | None:
    """The name that a statement defines, if it does nothing else."""
    match node:
        case ast.FunctionDef() | ast.ClassDef():
            decorators = (ast.unparse(getattr(item, "func", item)) for item in node.decorator_list)
            return node.name if all(name.rpartition(".")[2] in _DECORATORS for name in decorators) else None
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return None if any(isinstance(part, ast.Call) for part in ast.walk(node)) else name
    return None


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
        if name != own_package and all(map(is_installed, roots)):
            found[name] = Path(spec.origin or roots[0]).stat().st_mtime_ns
            continue
        files = [file for root in roots for file in (sorted(root.rglob("*.py")) if root.is_dir() else [root])]
        read = [_outline(file.read_bytes()) for file in files if file.suffix == ".py" and file != own_file]
        found[name] = [code for code, _ in read]
        _follow({imported for _, imports in read for imported in imports}, own_package, own_file, found)


@lru_cache(maxsize=4096)
def _outline(source: bytes) -> tuple[str, frozenset[str]]:
    """A digest of the code, and its imports. Each plugin of a package would parse all of it again."""
    tree = ast.parse(source)
    return digest(ast.dump(tree)), frozenset(_imports(tree))
