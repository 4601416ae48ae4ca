"""Runs a PyTorch Geometric model on padded graphs, which it gets as one batch without the padding."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from xaibench.core.logits import Feed, scores_in
from xaibench.errors import InputError, NotApplicable
from xaibench.kernels.binding import bind
from xaibench.kernels.blocks import take
from xaibench.kernels.capture import Context, Trace
from xaibench.kernels.program import Program
from xaibench.kernels.record import Example, record
from xaibench.modalities.graph.categories import Categories

BATCH_NAMES = ("batch", "batch_index", "batch_idx", "batch_vector", "batch_vec", "batch_ids", "graph_index")
TOLERANCE = 2e-4
COUNT_NAMES = ("num_graphs", "batch_size")


def reads_graphs(module: nn.Module) -> bool:
    takes_edges = "edge_index" in inspect.signature(module.forward).parameters
    return takes_edges or any(hasattr(part, "propagate") for part in module.modules())


def rows_agree(found: Tensor, expected: Tensor) -> bool:
    sizes = expected.norm(dim=1)
    return bool(((found - expected).norm(dim=1) <= TOLERANCE * sizes.clamp(min=sizes.median()) + 1e-6).all())


class GraphFeed(Feed):
    """The context is the mask `nodes` [B, N], `edges` [B, E, 2] padded with -1, and further attributes."""

    packs = True

    def __init__(self, model: nn.Module, levels: Mapping[str, str], flat: bool) -> None:
        """`levels` says what each attribute has a row for. With `flat`, the model's x is [nodes]."""
        listed = inspect.signature(model.forward).parameters.values()
        named = [p for p in listed if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        required = [p.name for p in named if p.default is p.empty]
        self.takes_data = len(required) < 2 and all(p.name != "edge_index" for p in named)
        self.names = [] if self.takes_data else [p.name for p in named[1:]]  # after x
        self.edge_name = "edge_index" if self.takes_data or "edge_index" in self.names else self.names[0]
        self.levels = {name: level for name, level in levels.items() if self.may_read(name)}
        self.flat = flat
        self.categories: Categories | None = None
        self.examples: list[Example] = []  # to trace it on
        self.trials: list[Example] = []  # to check the trace on
        for name in set(required[1:]) - {self.edge_name, *self.levels, *BATCH_NAMES, *COUNT_NAMES, "ptr"}:
            raise InputError(f"the model's forward() needs {name!r}, which is no attribute of the graphs")
        for part in model.modules():
            if getattr(part, "cached", None) is True:  # it would use the first graph's edges for all
                part.cached = False  # type: ignore[assignment]
                vars(part).update({name: None for name in vars(part) if name.startswith("_cached")})

    def may_read(self, attribute: str) -> bool:
        return self.takes_data or attribute in self.names

    def __call__(self, model: nn.Module, x: Tensor, context: Context) -> Any:
        if self.most_rows == 1 and len(x) > 1:
            return torch.cat([self(model, x[[row]], take(context, [row])) for row in range(len(x))])
        features, arguments = self.pack(x, context)
        if self.categories:
            with self.categories.fed(model, features) as numbers:
                output = self.run(model, numbers, arguments)
        else:
            output = self.run(model, features, arguments)
        return output.reshape(1, -1) if self.most_rows == 1 else output

    def trace(self, module: nn.Module, x: Tensor, context: Context, ragged: bool) -> Trace:
        trace = record(module, self.examples)
        try:
            program = Program(trace, bind(trace, module))
            holds = all(rows_agree(program.forward(*trial), module(*trial)) for trial in self.trials)
        except (RuntimeError, IndexError):
            holds = False
        if not holds:
            raise NotApplicable(
                "the model takes another path for some graphs, such as small or edgeless ones"
            )
        return trace

    def pack(self, x: Tensor, context: Context) -> tuple[Tensor, dict[str, Any]]:
        """The features of the nodes that exist, and the other fields of their batch."""
        nodes = context["nodes"]
        numbers = (nodes.flatten().cumsum(0).view_as(nodes) - 1).masked_fill(~nodes, -1)
        ends = nn.functional.pad(numbers, (1, 0), value=-1).gather(1, context["edges"].flatten(1) + 1)
        ends = ends.reshape(-1, 2)
        kept = {
            "node": nodes.flatten().nonzero()[:, 0],
            "edge": (ends[:, 0].minimum(ends[:, 1]) >= 0).nonzero()[:, 0],
        }
        fields: dict[str, Any] = {
            "edge_index": ends.index_select(0, kept["edge"]).T.contiguous(),
            "batch": kept["node"] // nodes.shape[1],
            "ptr": nn.functional.pad(nodes.sum(1).cumsum(0), (1, 0)),
        }
        for name, level in self.levels.items():
            rows = context[f"data.{name}"].flatten(0, 1)
            fields[name] = rows if level == "graph" else rows.index_select(0, kept[level])
        return x.flatten(0, 1).index_select(0, kept["node"]), fields

    def run(self, model: nn.Module, x: Tensor, fields: dict[str, Any]) -> Tensor:
        x = x[:, 0] if self.flat else x
        if self.takes_data:
            from torch_geometric.data import Batch

            return scores_in(model(Batch(x=x, **fields)))
        offered = (
            dict.fromkeys(BATCH_NAMES, fields["batch"]) | fields | {self.edge_name: fields["edge_index"]}
        )
        offered |= dict.fromkeys(COUNT_NAMES, len(fields["ptr"]) - 1)
        named = {name: offered[name] for name in self.names if name in offered}
        return scores_in(model(x, **named))
