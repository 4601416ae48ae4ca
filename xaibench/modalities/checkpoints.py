"""Puts the weights of a user's checkpoint into their model."""

import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from xaibench.errors import InputError


class _Skipped:
    """Stands in for whatever else a training loop saved, such as its arguments or a NumPy number."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


def load_checkpoint(module: nn.Module, path: Path) -> Any:
    """All of the model's weights, and no others. Returns any class names that are saved beside them."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if isinstance(saved := _read(path), _Skipped):
        raise InputError(f"{path} holds more than weights: a whole model. Save its `state_dict()` instead")
    wanted = module.state_dict().keys()
    found = {name: _without_prefix(state, wanted) for name, state in _states(saved).items()}
    fitting = [name for name, state in found.items() if state.keys() & wanted]
    if len(fitting) > 1:
        raise InputError(
            f"{path} holds several sets of weights ({', '.join(fitting)}); save the one to use alone"
        )
    if not fitting:
        raise InputError(f"{path} holds none of the model's weights, such as {next(iter(wanted), 'any')!r}")
    try:
        module.load_state_dict(found[fitting[0]])
    except RuntimeError as error:
        cause = str(error).partition("\n")[2].strip().partition("\n")[0][:300]
        raise InputError(
            f"{path} does not fit the model; check the parameters in its entry. {cause}"
        ) from error
    names = saved.get("class_to_idx") or saved.get("classes")
    return names if isinstance(names, dict | list) and all(isinstance(name, str) for name in names) else None


def _read(path: Path) -> Any:
    """Nothing that the file names is imported or run."""
    if path.suffix.lower() == ".safetensors":
        return load_file(path)
    others = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zipfile(path) else []
    with torch.serialization.safe_globals([(_Skipped, name) for name in others]):
        return torch.load(path, "cpu", weights_only=True)


def is_bad_checkpoint(error: Exception) -> bool:
    """torch.load has no error of its own for that, and its messages rarely say it."""
    callers = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
    is_clear = isinstance(error, FileNotFoundError | ImportError) or "map_location" in str(error)
    return isinstance(error, SafetensorError) or (torch.load.__code__ in callers and not is_clear)


def _states(saved: Any) -> dict[str, Mapping[str, Tensor]]:
    """Training loops save the weights alone, or beside an optimiser and an epoch."""
    parts = {"": saved, **saved} if isinstance(saved, Mapping) else {}
    return {
        str(name): part
        for name, part in parts.items()
        if isinstance(part, Mapping) and any(isinstance(value, Tensor) for value in part.values())
    }


def _without_prefix(state: Mapping[str, Tensor], wanted: Any) -> Mapping[str, Tensor]:
    """DataParallel, torch.compile and Lightning each put a name before the model's own."""
    heads = {str(key).partition(".")[0] for key in state}
    if state.keys() & wanted or len(heads) != 1 or not all("." in str(key) for key in state):
        return state
    return _without_prefix({key.partition(".")[2]: value for key, value in state.items()}, wanted)
