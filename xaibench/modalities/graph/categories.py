"""Integer node features that a model looks up in embedding tables, as those of OGB and ZINC are.

They are explained as one-hot vectors, which the tables multiply: zeros are then a node without features.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from xaibench.errors import NotApplicable


@dataclass(frozen=True)
class Categories:
    columns: dict[str, int | None]  # that each table reads, by its name; None for all
    sizes: list[int]  # of each column's one-hot vector

    @classmethod
    def find(cls, model: nn.Module, x: Tensor, run: Callable[[Tensor], object]) -> Self | None:
        """Watch which tables read which columns of x in `run(x)`."""
        columns: dict[str, int | None] = {}
        tables = {name: part for name, part in model.named_modules() if isinstance(part, nn.Embedding)}

        def watch(name: str, table: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            if inputs[0].untyped_storage().data_ptr() == x.untyped_storage().data_ptr():
                columns[name] = int(inputs[0].storage_offset()) if inputs[0].numel() == len(x) else None

        with ExitStack() as hooks:
            for name, table in tables.items():
                hooks.enter_context(table.register_forward_pre_hook(partial(watch, name)))
            run(x)
        sizes = [
            min((tables[name].num_embeddings for name in columns if columns[name] in (at, None)), default=0)
            for at in range(x.shape[1])
        ]
        return cls(columns, sizes) if columns else None

    def one_hot(self, x: Tensor) -> Tensor:
        for column, size in enumerate(self.sizes):
            if size and not 0 <= x[:, column].min() <= x[:, column].max() < size:
                raise NotApplicable(f"the model knows the values 0 to {size - 1} in column {column} of its x")
        return torch.cat([x[:, [at]] == torch.arange(size) for at, size in enumerate(self.sizes)], dim=1)

    def by_column(self, attribution: Tensor) -> Tensor:
        return torch.stack([part.sum(1) for part in attribution.split(self.sizes, dim=1)], dim=1)

    @contextmanager
    def fed(self, model: nn.Module, one_hot: Tensor) -> Iterator[Tensor]:
        """Yields zeros for the model to look up. Its tables answer for `one_hot` instead."""
        parts = one_hot.split(self.sizes, dim=1)

        def substitute(column: int | None, table: Any, inputs: object, own: Tensor) -> Tensor:
            read = parts if column is None else [parts[column]]
            vectors = [part @ table.weight[: part.shape[1]] for part in read]
            return torch.stack(vectors, dim=1).reshape(own.shape)

        with ExitStack() as hooks:
            for name, column in self.columns.items():
                hooks.enter_context(
                    model.get_submodule(name).register_forward_hook(partial(substitute, column))
                )
            yield torch.zeros(len(one_hot), len(self.sizes), dtype=torch.long, device=one_hot.device)
