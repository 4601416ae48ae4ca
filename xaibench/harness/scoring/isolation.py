"""Keeps what a plugin does to its inputs, the model and PyTorch's settings out of all other cells."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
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


class Isolation:
    def __init__(self, model: Model) -> None:
        self._model = model

    def run[T](self, at_work: list[Choice], probe: Probe, work: Callable[[Probe], T]) -> T:
        """`probe` has its own batch already. Built-ins are trusted."""
        plugins = [choice.label for choice in at_work if choice.entry.source]
        if not plugins:
            return work(probe)
        # What it asks about an altered input must not answer anyone else's question.
        others = probe.others and probe.others.take(range(len(probe.others)))
        own = replace(probe, memo=dict(probe.memo), others=others)
        try:
            with self._model_kept(" or ".join(plugins)), _settings_kept():
                return work(own)
        finally:
            for borrower in ("", *plugins):
                self._model.renew(borrower)

    @cached_property
    def _originals(self) -> list[tuple[Tensor, Tensor]]:
        module = self._model.module
        return [(own, own.detach().clone()) for own in (*module.parameters(), *module.buffers())]

    @contextmanager
    def _model_kept(self, suspect: str) -> Iterator[None]:
        originals, states = self._originals, {part: _state(part) for part in self._model.module.modules()}
        try:
            yield
        finally:
            changed = [(own, original) for own, original in originals if not _same(own, original)]
            rebuilt = [part for part, state in states.items() if _structure(vars(part)) != _structure(state)]
            for own, original in changed:
                own.data = original.clone()
            for part in rebuilt:
                part.__dict__ = states[part]
            reweighted = any(isinstance(own, nn.Parameter) for own, _ in changed)
            if reweighted or rebuilt:
                self._model.prepare_again()
        if reweighted:  # so its later samples saw another model
            raise RuntimeError(f"{suspect} changes the model's weights")


@contextmanager
def _settings_kept() -> Iterator[None]:
    before = [read() for read, _ in _SETTINGS]
    try:
        yield
    finally:
        for (read, write), value in zip(_SETTINGS, before, strict=True):
            if read() != value:
                write(value)


def _state(part: nn.Module) -> dict[str, Any]:
    return {name: value.copy() if isinstance(value, dict) else value for name, value in vars(part).items()}


def _structure(state: dict[str, Any]) -> list[list[int]]:
    parts = (state.get(name) for name in _STRUCTURE)
    return [list(map(id, part.values() if isinstance(part, dict) else [part])) for part in parts]


def _same(now: Tensor, before: Tensor) -> bool:
    if (now.dtype, now.device, now.shape) != (before.dtype, before.device, before.shape):
        return False
    return now.is_sparse or now.equal(before) or now.allclose(before, 0, 0, equal_nan=True)
