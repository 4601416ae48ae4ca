"""What xaibench ships, read without importing PyTorch, so that `xaibench list` answers at once."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

PACKAGE = Path(__file__).parents[2]


class Listing(NamedTuple):
    kind: str
    name: str
    parameters: str
    summary: str


def suites() -> dict[str, Path]:
    """They lie inside the package in a wheel, and beside it in a checkout."""
    folder = PACKAGE / "suites" if (PACKAGE / "suites").is_dir() else PACKAGE.parent / "suites"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def listings() -> Iterator[Listing]:
    for name, path in suites().items():
        yield Listing("suite", name, "", path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# "))
    for file in sorted(
        file for part in ("methods", "metrics", "modalities") for file in (PACKAGE / part).rglob("*.py")
    ):
        for function in ast.parse(file.read_bytes()).body:
            if isinstance(function, ast.FunctionDef):
                yield from _registrations(function)


def _registrations(function: ast.FunctionDef) -> Iterator[Listing]:
    defaults = zip(function.args.kwonlyargs, function.args.kw_defaults, strict=True)
    parameters = " ".join(f"{name.arg}={ast.unparse(value)}" for name, value in defaults if value)
    summary = (ast.get_docstring(function) or "").partition("\n")[0]
    for decorator in function.decorator_list:
        match decorator:
            case ast.Call(func=ast.Name(id="method" | "metric" | "dataset" | "model" as kind), args=[name]):
                yield Listing(kind, ast.literal_eval(name), parameters, summary)
