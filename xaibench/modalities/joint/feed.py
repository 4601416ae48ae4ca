"""Cuts x into a model's inputs again, and calls the model on them."""

import inspect
import math
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from xaibench.errors import InputError, describe, unknown
from xaibench.kernels.capture import Context
from xaibench.modalities.text.feed import TokenFeed

Key = str | int
"""An argument's name or position."""


@dataclass(frozen=True)
class Fixed:
    """An input that the model gets, but that is not explained."""

    value: Tensor


class JointFeed(TokenFeed):
    """The context holds the token ids as `input_ids`, and the fixed inputs."""

    def __init__(
        self, model: nn.Module, example: dict[Key, Tensor], fixed: set[Key], words: Key | None, masks: bool
    ) -> None:
        """`example` has a batch of each input, and `words` names the one of token ids.

        With `masks`, the model gets an attention mask if it takes one and has none among its inputs.
        """
        names = argument_names(model, example)
        self.keys, self.words = list(example), words
        self.fixed = {
            key: f"fixed_{names[key]}" for key in example if key in fixed
        }  # their names in the context
        wanted = {"attention_mask"} & inspect.signature(model.forward).parameters.keys()
        self.accepted = wanted - set(names.values()) if masks else set()
        self.shapes = {key: value.shape[1:] for key, value in example.items() if key not in fixed}
        self.tables: list[str] = []
        self._width, self._time_first = 0, False  # of a token's embedding
        if words is not None:
            self._find_table(model, example, example[words])

    def __call__(self, model: nn.Module, x: Tensor, context: Context) -> Any:
        inputs = {key: part.clone() for key, part in self.split(x, context).items()}
        with ExitStack() as hooks:
            if self.words is not None:
                embedded, inputs[self.words] = inputs[self.words], context["input_ids"]
                embedded = embedded.transpose(0, 1) if self._time_first else embedded
                hooks.enter_context(
                    self.table(model).register_forward_hook(lambda *_: embedded, prepend=True)
                )
            given = {key: context[self.fixed[key]] if key in self.fixed else inputs[key] for key in self.keys}
            return _call(model, given | {name: context[name] for name in self.accepted})

    def split(self, x: Tensor, context: Context) -> dict[Key, Tensor]:
        """Of anything shaped like x."""
        parts, start = {}, 0
        for key, own in self.shapes.items():
            shape = (context["input_ids"].shape[1], self._width) if key == self.words else own
            parts[key] = x[:, start : (start := start + math.prod(shape))].reshape(-1, *shape)
        return parts

    def _find_table(self, model: nn.Module, example: dict[Key, Tensor], ids: Tensor) -> None:
        calls: list[tuple[str, Tensor]] = []
        with ExitStack() as hooks:
            for name, part in model.named_modules():
                if isinstance(part, nn.Embedding):
                    hooks.enter_context(
                        part.register_forward_pre_hook(
                            lambda _, given, name=name: calls.append((name, given[0]))
                        )
                    )
            try:
                _call(model, example | {name: torch.ones_like(ids) for name in self.accepted})
            except Exception as error:
                raise InputError(f"the model fails on its inputs: {describe(error)}") from error
        readers = [(name, given) for name, given in calls if any(map(given.equal, (ids, ids.T)))]
        if not readers or [name for name, _ in calls].count(readers[0][0]) > 1:
            raise InputError(
                f"the input {self.words!r} holds integers, which must go unchanged into an nn.Embedding "
                "that runs once; pass an input that is not to be explained as `context`"
            )
        self.tables, self._time_first = [readers[0][0]], not readers[0][1].equal(ids)
        self._width = self.table(model).embedding_dim


def argument_names(model: nn.Module, keys: Iterable[Key]) -> dict[Key, str]:
    parameters = inspect.signature(model.forward).parameters
    named = [
        name for name, parameter in parameters.items() if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    ]
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in (key for key in keys if isinstance(key, str) and key not in parameters):
            raise InputError(
                f"the model's forward has no such argument: {unknown('input', name, parameters)}"
            )
    return {key: named[key] if isinstance(key, int) and key < len(named) else str(key) for key in keys}


def _call(model: nn.Module, inputs: dict[Key, Tensor]) -> Any:
    positional = [value for key, value in inputs.items() if isinstance(key, int)]
    return model(*positional, **{key: value for key, value in inputs.items() if isinstance(key, str)})
