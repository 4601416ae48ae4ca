"""Keeps what a plugin does to its inputs, the model and PyTorch's settings out of all other cells."""

from collections import ChainMap
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, wraps
from typing import Any

import torch
from torch import Tensor, nn

from xaibench.core.model import Model
from xaibench.core.probe import Probe
from xaibench.harness.settings.choice import Choice

_SETTINGS: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (torch.is_grad_enabled, torch.set_grad_enabled),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_default_device, torch.set_default_device),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    (lambda: torch.backends.cudnn.allow_tf32, lambda on: setattr(torch.backends.cudnn, "allow_tf32", on)),
]
_STRUCTURE = [
    "training",
    "_parameters",
    "_modules",
    "_forward_hooks",
    "_forward_pre_hooks",
    "_backward_hooks",
    "forward",
]


def with_own_memo(choice: Choice) -> Choice:
    """What a plugin asks about an input that it has altered must not answer anyone else's question."""

    @wraps(choice.entry.function)
    def call(probe: Probe, *arguments: Any, **parameters: Any) -> Any:
        own: Any = ChainMap({}, probe.memo)
        return choice.entry.function(replace(probe, memo=own), *arguments, **parameters)

    return replace(choice, entry=replace(choice.entry, function=call)) if choice.entry.source else choice


class Isolation:
    def __init__(self, model: Model) -> None:
        self._model = model

    def run[T](self, at_work: list[Choice], probe: Probe, work: Callable[[Probe], T]) -> T:
        """`probe` has its own batch already. Built-ins are trusted."""
        plugins = [choice.label for choice in at_work if choice.entry.source]
        if not plugins:
            return work(probe)
        others = probe.others and probe.others.take(range(len(probe.others)))
        own, weights = replace(probe, memo=dict(probe.memo), others=others), self._weights
        states = {part: _state(part) for part in self._model.module.modules()}
        settings = [read() for read, _ in _SETTINGS]
        try:
            result = work(own)
        finally:
            reset, rebuilt = _restore_settings(settings), _restore_structure(states)
            restored = _restore_weights(weights)
            # Buffers do not count: some models change them in every forward pass.
            reweighted = any(isinstance(tensor, nn.Parameter) for tensor in restored)
            if rebuilt or reweighted:
                self._model.prepare_again()
            for borrower in ("", *plugins):
                self._model.renew(borrower)
        if reweighted:  # so its later samples saw another model
            raise RuntimeError(f"{' or '.join(plugins)} changes the model's weights")
        if not (reset or rebuilt or restored):
            probe.memo.update(own.memo)
        return result

    @cached_property
    def _weights(self) -> list[tuple[Tensor, Tensor]]:
        """Each with a copy."""
        module = self._model.module
        return [(own, own.detach().clone()) for own in (*module.parameters(), *module.buffers())]


def _restore_settings(before: list[Any]) -> list[Any]:
    changed = [
        (write, value) for (read, write), value in zip(_SETTINGS, before, strict=True) if read() != value
    ]
    for write, value in changed:
        write(value)
    return changed


def _restore_structure(states: dict[nn.Module, dict[str, Any]]) -> list[Any]:
    changed = [part for part, state in states.items() if _structure(vars(part)) != _structure(state)]
    for part in changed:
        part.__dict__ = states[part]
    return changed


def _restore_weights(weights: list[tuple[Tensor, Tensor]]) -> list[Any]:
    changed = [(own, original) for own, original in weights if not _same(own, original)]
    for own, original in changed:
        own.data = original.clone()
    return [own for own, _ in changed]


def _state(part: nn.Module) -> dict[str, Any]:
    return {name: value.copy() if isinstance(value, dict) else value for name, value in vars(part).items()}


def _structure(state: dict[str, Any]) -> list[list[int]]:
    parts = (state.get(name) for name in _STRUCTURE)
    return [list(map(id, part.values() if isinstance(part, dict) else [part])) for part in parts]


def _same(now: Tensor, before: Tensor) -> bool:
    if (now.dtype, now.device, now.shape) != (before.dtype, before.device, before.shape):
        return False
    return now.is_sparse or now.equal(before) or now.allclose(before, 0, 0, equal_nan=True)
