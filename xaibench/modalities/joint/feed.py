"""Cuts x into a model's inputs again, and calls the model on them."""

import inspect
import math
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

    def __init__(self, model: nn.Module, example: dict[Key, Any], words: Key | None) -> None:
        """`example` has a batch of each input, in order, and `words` names the one of token ids."""
        parameters = inspect.signature(model.forward).parameters
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
            for name in (key for key in example if isinstance(key, str) and key not in parameters):
                raise InputError(
                    f"the model's forward has no such argument: {unknown('input', name, parameters)}"
                )
        self.keys, self.words = list(example), words
        self.accepted = {"attention_mask"} & parameters.keys() - example.keys()
        self.shapes = {key: value.shape[1:] for key, value in example.items() if not isinstance(value, Fixed)}
        self.tables: list[str] = []
        self._width = 0  # of a token's embedding
        if words is not None:
            self._find_table(model, {key: getattr(value, "value", value) for key, value in example.items()})

    def __call__(self, model: nn.Module, x: Tensor, context: Context) -> Any:
        inputs = {key: part.clone() for key, part in self.split(x, context).items()}
        with ExitStack() as hooks:
            if self.words is not None:
                embedded, inputs[self.words] = inputs[self.words], context["input_ids"]
                hooks.enter_context(
                    self.table(model).register_forward_hook(lambda *_: embedded, prepend=True)
                )
            given = {key: inputs[key] if key in inputs else context[fixed_name(key)] for key in self.keys}
            return _call(model, given | {name: context[name] for name in self.accepted if name in context})

    def split(self, x: Tensor, context: Context) -> dict[Key, Tensor]:
        """Of anything shaped like x."""
        parts, start = {}, 0
        for key, own in self.shapes.items():
            shape = (context["input_ids"].shape[1], self._width) if key == self.words else own
            parts[key] = x[:, start : (start := start + math.prod(shape))].reshape(-1, *shape)
        return parts

    def _find_table(self, model: nn.Module, example: dict[Key, Tensor]) -> None:
        ids, calls = example[self.words or 0], []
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
        self.tables = [name for name, given in calls if given.shape == ids.shape and torch.equal(given, ids)][
            :1
        ]
        if not self.tables or [name for name, _ in calls].count(self.tables[0]) > 1:
            raise InputError(
                f"the input {self.words!r} holds integers, which must go unchanged into an nn.Embedding "
                "that runs once; pass an input that is not to be explained as `context`"
            )
        self._width = self.table(model).embedding_dim


def fixed_name(key: Key) -> str:
    return f"fixed_{key}"


def _call(model: nn.Module, inputs: dict[Key, Tensor]) -> Any:
    positional = [value for key, value in inputs.items() if isinstance(key, int)]
    return model(*positional, **{key: value for key, value in inputs.items() if isinstance(key, str)})
