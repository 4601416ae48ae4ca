"""Fingerprints of the values that code depends on: weights, settings, and whatever a plugin has loaded."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from enum import Enum
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from xaibench.core.batch import Batch
from xaibench.core.digest import digest
from xaibench.core.model import Model
from xaibench.core.provenance import is_installed, unrepeatable

_PLAIN = bool | int | float | str | bytes | Tensor | np.ndarray | np.generic | None
_NAMED_BY_REPR = Enum | re.Pattern | torch.dtype
MOST_OBJECTS = 100_000


class _Opaque(Exception):
    """A value whose content cannot be read."""


def state_digest(function: Callable[..., Any]) -> str:
    """Covers the values that a function can reach through its closure, its module and its helpers."""
    function = inspect.unwrap(function)
    try:
        is_definition = inspect.isfunction(function) or inspect.isclass(function)
        return digest(_Reader(function.__module__ if is_definition else "xaibench").read(function))
    except _Opaque as opaque:
        return unrepeatable(f"it uses a {opaque}, whose content xaibench cannot read")


def module_digest(module: nn.Module) -> str:
    """Covers a model's weights, structure and plain settings."""
    settings = [
        {name: value for name, value in vars(part).items() if _is_setting(value) and name != "training"}
        for part in module.modules()
    ]
    return digest(
        module.state_dict(), dict(module.named_buffers()), re.sub(" at 0x\\w+", "", repr(module)), settings
    )


def weights_digest(model: Model, example: Batch) -> str:
    """An estimator has no weights to read, so its answer to the baseline stands for them."""
    weights = module_digest(model.module)
    if not model.trees:
        return weights
    return digest(weights, [f"{value:.6e}" for value in model.module(example.baseline, example.context)[0]])


def path_digest(path: Path) -> str:
    """Covers a file's bytes, or the names, sizes and times of the files in a folder."""
    if path.is_file():
        return digest(np.fromfile(path, np.uint8))
    return digest([(file, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(path.rglob("*"))])


class _Reader:
    """Follows the user's own functions, classes and modules. Libraries count by name."""

    def __init__(self, own_module: str) -> None:
        self.own_package = own_module.partition(".")[0]
        self.seen: dict[int, object] = {}  # holds the objects, so that no id is reused
        self.names: set[str] = set()  # that the code read so far mentions

    def read(self, value: Any) -> Any:
        if isinstance(value, _PLAIN | Path):
            holds_objects = isinstance(value, np.ndarray) and value.dtype == object
            return self.read(value.tolist()) if holds_objects else value  # type: ignore[union-attr]
        if isinstance(value, _NAMED_BY_REPR):
            return repr(value)
        if id(value) in self.seen and not isinstance(value, ModuleType):
            return None
        if len(self.seen) > MOST_OBJECTS:
            raise _Opaque("very large structure")
        again, self.seen[id(value)] = id(value) in self.seen, value
        if isinstance(value, ModuleType):
            used = sorted(self.names & vars(value).keys()) if self._is_own(value.__name__) else []
            members = [vars(value)[name] for name in used]
            return self.read([m for m in members if not (again and isinstance(m, ModuleType))])
        if isinstance(value, FunctionType | type) or inspect.isbuiltin(value):
            return self._definition(value)
        return self._instance(value)

    def _definition(self, value: Any) -> Any:
        closure = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
        if not self._is_own(value.__module__ or ""):
            return [value.__module__, value.__qualname__, self.read(closure)]
        if isinstance(value, type):
            members = [
                m for name, m in vars(value).items() if name[:2] != "__" or isinstance(m, FunctionType)
            ]
            return self.read([value.__bases__, [m for m in members if type(m).__name__ != "_abc_data"]])
        names = sorted(set(_names(value.__code__)))
        self.names.update(names)
        named = [value.__globals__[name] for name in names if name in value.__globals__]
        return self.read([named, closure, value.__defaults__, value.__kwdefaults__])

    def _instance(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.read(item) for item in value]
        if isinstance(value, set | frozenset):
            return self.read(sorted(value, key=repr))
        if isinstance(value, dict):
            return self.read(list(value.items()))
        if isinstance(value, nn.Module):
            return [module_digest(value), self.read(type(value))]
        if isinstance(value, property):
            return self.read(value.fget)
        if hasattr(value, "__func__"):  # a bound, static or class method
            return self.read([value.__func__, getattr(value, "__self__", None)])
        try:  # how pickle would see it: the whole state, or an error
            state = value.__reduce_ex__(4)
        except Exception:
            raise _Opaque(type(value).__name__) from None
        return (
            state
            if isinstance(state, str)
            else self.read([*state[:3], *(list(items or ()) for items in state[3:5])])
        )

    def _is_own(self, module: str) -> bool:
        package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None)
        if package == "xaibench":
            return False
        return package == self.own_package or bool(
            file and Path(file).is_file() and not is_installed(Path(file))
        )


def _is_setting(value: object) -> bool:
    return all(map(_is_setting, value)) if isinstance(value, list | tuple) else isinstance(value, _PLAIN)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
