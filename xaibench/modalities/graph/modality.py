"""How graphs are segmented, thinned out and drawn."""

from collections.abc import Sequence

import torch
from torch import Tensor

from xaibench.core.batch import Batch, Modality
from xaibench.errors import InputError, unknown
from xaibench.kernels.capture import Context
from xaibench.modalities.graph import draw
from xaibench.modalities.graph.graphs import Graph
from xaibench.modalities.graph.layout import coordinates


class Graphs(Modality):
    name = "graph"
    default_features = "node"
    channel_dim = 2
    fills = ("baseline", "delete")
    ordered = False
    draws_rival = True

    def segment(self, batch: Batch, features: str) -> Tensor:
        if features != "node":
            raise InputError(unknown("graph features", features, ["node"]))
        nodes = batch.context["nodes"]
        return torch.arange(nodes.shape[1], device=nodes.device).where(nodes, -1)[..., None]

    def baseline(self, batch: Batch, name: str) -> Tensor:
        if name not in ("zero", "mean"):
            raise InputError(unknown("graph baseline", name, ["zero", "mean"]))
        if name == "zero":
            return torch.zeros_like(batch.x)
        return (batch.x.sum(1) / batch.context["nodes"].sum(1, keepdim=True))[:, None].expand_as(batch.x)

    def remove(self, batch: Batch, rows: Tensor, keep: Tensor, classes: Tensor) -> tuple[Tensor, Context]:
        x, context = super().remove(batch, rows, keep, classes)
        if batch.fill == "delete":
            nodes = batch.per_element(keep, rows)[..., 0]
            empty = ~nodes.any(1)  # a model needs a node: this one has the baseline's features, and no edge
            nodes[:, 0] |= empty
            context |= {"nodes": nodes, "edges": context["edges"].masked_fill(empty[:, None, None], -1)}
        return x, context

    def places(self, batch: Batch) -> list[Tensor]:
        return [graph.places for graph in batch.sources or []]

    def centres(self, one: Batch) -> Tensor:
        return torch.from_numpy(coordinates(graph_of(one)))

    def draw(self, one: Batch, attribution: Tensor | None) -> bytes:
        return self.draw_classes(one, [("", attribution)])

    def draw_classes(self, one: Batch, maps: Sequence[tuple[str, Tensor | None]]) -> bytes:
        panels = [
            (name, None if m is None else one.pool(m[None])[0].double().cpu().numpy()) for name, m in maps
        ]
        return draw.side_by_side(graph_of(one), panels)


def graph_of(one: Batch) -> Graph:
    assert one.sources
    return one.sources[0]
