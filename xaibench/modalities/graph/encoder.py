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
from xaibench.modalities.graph.graphs import Graph
from xaibench.modalities.graph.modality import Graphs
from xaibench.modalities.graph.molecules import Molecule, parse

SMALLEST = 32  # padded size
EDGES_PER_NODE = 4  # a denser graph counts as larger, so that its size bounds its memory
TEMPLATES = 64
EXAMPLE_NODES = 31  # prime, so that no layer's width is mistaken for the nodes


class GraphEncoder(Encoder):
    def __init__(
        self, classifier: Classifier, samples: Sequence[Sample], device: torch.device, precision: Precision
    ) -> None:
        """`samples` show which features and attributes the graphs have."""
        super().__init__(Model(classifier.module, device, precision), Graphs())
        self._preprocess = classifier.preprocess
        self._graph = lru_cache(maxsize=4096)(lambda key: self._read(key.sample))
        template, levels = self._template(samples[:TEMPLATES])
        self._example = Sample("example", ring(template, EXAMPLE_NODES))
        self._width, self._attributes = template.x.shape[1], template.attributes
        self.feed = self.model.module.feed = GraphFeed(self.model.module.model, levels, template.flat)
        examine(self.model.module, self.feed, template, self.tensors)
        self.digest = digest(
            getattr(self._preprocess, "__name__", None), self.feed.levels, self.feed.categories
        )
        self.model.prepare(self.encode([self._example]))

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
        rows = {"node": size, "edge": EDGES_PER_NODE * size, "graph": 1}
        context = {
            "nodes": torch.arange(size) < torch.tensor(list(map(len, graphs)))[:, None],
            "edges": _padded([graph.edges.T for graph in graphs], rows["edge"], -1),
        }
        for name, level in self.feed.levels.items():
            shape = self._attributes[name].shape[1:]
            values = _padded([g.attributes[name].reshape(-1, *shape) for g in graphs], rows[level])
            context[f"data.{name}"] = values.to(dtype) if values.is_floating_point() else values
        x = _padded([self._features(graph).to(dtype) for graph in graphs], size)
        return x.to(device), {name: value.to(device) for name, value in context.items()}

    def graph(self, sample: Sample) -> Graph:
        graph = self._graph(_Same(sample))
        if graph.x.shape[1] != self._width:
            raise NotApplicable(f"its nodes have {graph.x.shape[1]} features, and the others' {self._width}")
        for name, level in self.feed.levels.items():
            rows = {"node": len(graph), "edge": graph.edges.shape[1], "graph": 1}[level]
            value, expected = graph.attributes.get(name), rows * self._attributes[name].shape[1:].numel()
            if value is None or value.numel() != expected:
                raise NotApplicable(f"it needs a row of {name!r} for each {level}, as the other graphs have")
        if self.feed.categories:
            self._features(graph)
        return graph

    def as_given(self, graph: Graph, attribution: Tensor) -> Tensor:
        """One sample's map, shaped like the x that it came with."""
        own = attribution[: len(graph)]
        own = self.feed.categories.by_column(own) if self.feed.categories else own
        return own[:, 0] if graph.flat else own

    def example(self, first: Sample) -> Sample:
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
        return replace(graph, smiles=data.smiles, truth=data.truth()) if len(graph) == atoms else graph

    def _preprocessed(self, given: Any) -> Any:
        assert self._preprocess
        try:
            return self._preprocess(given)
        except Exception as error:
            raise NotApplicable(f"the model's preprocessing fails: {describe(error)}") from error

    def _template(self, samples: Sequence[Sample]) -> tuple[Graph, dict[str, str]]:
        """A graph in which nodes and edges can be told apart by their counts, and the attributes of all."""
        graphs, reasons = [], []
        for sample in samples:
            try:
                graphs.append(self._graph(_Same(sample)))
            except NotApplicable as reason:
                reasons.append(f"{sample.id}: {reason}")
        if not graphs:
            raise InputError(f"no graph can be read; sample {reasons[0]}")
        template = max(graphs, key=lambda graph: len({0, 1, len(graph), graph.edges.shape[1]}))
        levels = {name: template.level_of(name) for name in template.attributes}
        common = [name for name in levels if all(name in graph.attributes for graph in graphs)]
        return template, {name: level for name in common if (level := levels[name])}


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
