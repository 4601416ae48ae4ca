"""Turns graphs and molecules into one model's padded batches."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xaibench.core.batch import Batch
from xaibench.core.data import Classifier, Sample, Text
from xaibench.core.digest import digest
from xaibench.core.model import Model
from xaibench.core.seeds import derive_seed
from xaibench.errors import InputError, NotApplicable, describe
from xaibench.kernels.engine import Precision
from xaibench.modalities.encoder import Encoder
from xaibench.modalities.graph.checks import examine, ring
from xaibench.modalities.graph.feed import GraphFeed
from xaibench.modalities.graph.graphs import Graph, Levels, levels_of
from xaibench.modalities.graph.modality import Graphs
from xaibench.modalities.graph.molecules import Molecule, parse

SMALLEST = 32  # padded size
EDGES_PER_NODE = 4  # a denser graph counts as larger, so that its size bounds its memory
MOLECULES_SEEN = 64  # one featuriser gives all the same attributes
REAL_TRIALS, LARGEST_TRIAL = 6, 256
EXAMPLE_NODES = 31  # prime, so that no layer's width is mistaken for the nodes


class GraphEncoder(Encoder):
    def __init__(
        self, classifier: Classifier, samples: Sequence[Sample], device: torch.device, precision: Precision
    ) -> None:
        """`samples` show which features and attributes the graphs have."""
        super().__init__(Model(classifier.module, device, precision), Graphs())
        self._preprocess = classifier.preprocess
        self._graph = lru_cache(maxsize=4096)(lambda key: self._read(key.sample))
        graphs = self._readable(samples)
        self._width, self._attributes = graphs[0].x.shape[1], graphs[0].attributes
        # If the graphs have one size, an attribute with that many rows may yet be the whole graph's.
        likely, other = levels_of(graphs), levels_of(graphs, ("graph", "node", "edge"))
        try:
            self._set_up(graphs, likely)
        except InputError:
            if other == likely:
                raise
            self._set_up(graphs, other)
        self._example = Sample("example", ring(graphs[0], self.feed.levels, EXAMPLE_NODES))
        self.digest = digest(
            getattr(self._preprocess, "__name__", None), self.feed.levels, self.feed.categories
        )
        self.class_count = self.model.prepare(self.encode([self._example]))[0].class_count

    def encode(self, samples: Sequence[Sample]) -> Batch:
        graphs = [self.graph(sample) for sample in samples]
        (x, context), truth = self.tensors(graphs), None
        if any(graph.truth is not None for graph in graphs):
            marks = [torch.full([len(g)], torch.nan) if g.truth is None else g.truth for g in graphs]
            truth = _padded(marks, x.shape[1]).to(x.device)[..., None]
        lengths = list(map(len, graphs))
        return self._batch(samples, x, context=context, lengths=lengths, sources=graphs, truth=truth)

    def tensors(self, graphs: Sequence[Graph]) -> tuple[Tensor, dict[str, Tensor]]:
        size, device, dtype = max(map(_size, graphs)), self.model.device, self.model.dtype
        rows = {"node": size, "edge": EDGES_PER_NODE * size}
        context = {
            "nodes": torch.arange(size) < torch.tensor(list(map(len, graphs)))[:, None],
            "edges": _padded([graph.edges.T for graph in graphs], rows["edge"], -1),
        }
        for name, level in self.feed.levels.items():
            usual = torch.atleast_1d(self._attributes[name])
            parts = [
                g.attributes.get(name, usual[:0]).to(usual.dtype).reshape(-1, *usual.shape[1:])
                for g in graphs
            ]
            values = _padded(parts, rows.get(level, len(usual)))
            context[f"data.{name}"] = values.to(dtype) if values.is_floating_point() else values
        x = _padded([self._features(graph).to(dtype) for graph in graphs], size)
        return x.to(device), {name: value.to(device) for name, value in context.items()}

    def graph(self, sample: Sample) -> Graph:
        graph = self._graph(_Same(sample))
        if graph.x.shape[1] != self._width:
            raise NotApplicable(f"its nodes have {graph.x.shape[1]} features, and the others' {self._width}")
        for name, level in self.feed.levels.items():
            usual = torch.atleast_1d(self._attributes[name])
            rows = {"node": len(graph), "edge": graph.edges.shape[1], "graph": len(usual)}[level]
            if graph.attributes.get(name, usual[:0]).numel() != rows * usual.shape[1:].numel():
                raise NotApplicable(
                    f"its {name!r} must have the shape {[rows, *usual.shape[1:]]}, like other graphs'"
                )
        for name in filter(self.feed.may_read, graph.attributes.keys() - self._attributes.keys()):
            raise NotApplicable(f"it has the attribute {name!r}, which other graphs lack")
        for name in (graph.attributes.keys() & self.feed.names) - self.feed.levels.keys():
            raise NotApplicable(
                f"the model takes {name!r}, which is an index or has no row per node, edge or graph"
            )
        if self.feed.categories:
            self._features(graph)
        return graph

    def as_given(self, graph: Graph, attribution: Tensor) -> Tensor:
        """One sample's map, shaped like the x that it came with."""
        own = attribution[: len(graph)]
        own = self.feed.categories.by_column(own) if self.feed.categories else own
        return own[:, 0] if graph.flat else own

    def example(self, samples: Sequence[Sample]) -> Sample:
        return self._example

    def can_read(self, sample: Sample) -> bool:
        return self.size(sample) > 0

    def size(self, sample: Sample) -> int:
        try:
            return _size(self.graph(sample))
        except NotApplicable:
            return 0

    def seed_of(self, sample: Sample) -> int:
        with suppress(NotApplicable):
            graph = self.graph(sample)
            bits = graph.x.float().contiguous().numpy().view(np.int32)
            return derive_seed(int(bits.sum()), graph.edges.shape[1])  # whatever the nodes' order
        return 0

    def background(self, samples: Sequence[Sample], size: int) -> Batch:
        """Each graph's mean node, in every position: graphs have no positions in common."""
        readable = list(filter(self.can_read, samples)) or [self._example]
        means = torch.stack([self._features(self.graph(sample)).double().mean(0) for sample in readable])
        return self._batch(readable, means[:, None].expand(-1, size, -1))

    def facts(self, samples: Sequence[Sample]) -> dict[str, Any]:
        return {"most_nodes": max((len(self.graph(s)) for s in samples if self.can_read(s)), default=0)}

    def _features(self, graph: Graph) -> Tensor:
        return self.feed.categories.one_hot(graph.x) if self.feed.categories else graph.x

    def _read(self, sample: Sample) -> Graph:
        # On the command line, only the model tells a SMILES string from a text.
        data = Molecule(sample.data.text) if isinstance(sample.data, Text) else sample.data
        if isinstance(data, Graph):
            return data
        if not isinstance(data, Molecule):
            return Graph.of(self._preprocessed(data.clone()) if self._preprocess else data)
        if not self._preprocess:
            return data.graph()
        atoms, graph = parse(data.smiles).GetNumAtoms(), Graph.of(self._preprocessed(data.smiles))
        return replace(graph, smiles=data.smiles, truth=data.truth() if len(graph) == atoms else graph.truth)

    def _preprocessed(self, given: Any) -> Any:
        assert self._preprocess
        try:
            return self._preprocess(given)
        except Exception as error:
            raise NotApplicable(f"the model's preprocessing fails: {describe(error)}") from error

    def _readable(self, samples: Sequence[Sample]) -> list[Graph]:
        """First comes the template: one with all attributes, and with edges if any has."""
        graphs, reasons = [], []
        for sample in samples[:MOLECULES_SEEN] if isinstance(samples[0].data, Molecule) else samples:
            try:
                graphs.append(self._graph(_Same(sample)))
            except NotApplicable as reason:
                reasons.append(f"{sample.id}: {reason}")
        if not graphs:
            raise InputError(f"no graph can be read; sample {reasons[0]}")
        return sorted(graphs, key=lambda graph: (not graph.edges.numel(), -len(graph.attributes)))

    def _set_up(self, graphs: list[Graph], levels: Levels) -> None:
        self.feed = self.model.module.feed = GraphFeed(self.model.module.model, levels, graphs[0].flat)
        small = [graph for graph in graphs[1:] if _size(graph) <= LARGEST_TRIAL][:REAL_TRIALS]
        examine(self.model.module, self.feed, graphs[0], small, self.tensors)


class _Same:
    """A sample as a key that is equal only for that very sample."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample

    def __hash__(self) -> int:
        return id(self.sample)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.sample is self.sample


def _size(graph: Graph) -> int:
    """The model never sees padding, so a few sizes serve."""
    needed = max(len(graph), -(-graph.edges.shape[1] // EDGES_PER_NODE), SMALLEST)
    return 1 << (needed - 1).bit_length()


def _padded(parts: Sequence[Tensor], rows: int, value: int = 0) -> Tensor:
    padded = parts[0].new_full((len(parts), rows, *parts[0].shape[1:]), value)
    padded[torch.arange(rows) < torch.tensor([len(part) for part in parts])[:, None]] = torch.cat(list(parts))
    return padded
