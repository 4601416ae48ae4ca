"""Reads the forms in which a caller of the Python interface passes a model and its inputs."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset

from xaibench.core.data import Classifier, Sample, Text
from xaibench.errors import InputError
from xaibench.harness.arguments.tensors import as_tensor
from xaibench.harness.settings.validation import Place
from xaibench.modalities.content import is_graph
from xaibench.modalities.graph.collections import label_of
from xaibench.modalities.graph.graphs import is_pyg
from xaibench.modalities.joint.feed import Fixed

MOST_BYTES = 2**31  # of a data set that is read into one tensor


def as_classifier(model: Any) -> Classifier:
    if type(model).__name__.endswith("ClassificationPipeline"):  # of Hugging Face
        return Classifier(model.model, tokenizer=model.tokenizer)
    return model if isinstance(model, Classifier) else Classifier(model)


def holds_words(labels: Any) -> bool:
    is_listed = isinstance(labels, list | tuple) or getattr(labels, "ndim", 0) == 1
    return is_listed and not isinstance(labels, Tensor) and any(isinstance(label, str) for label in labels)


def unpacked(inputs: Any) -> tuple[Any, list[Any] | None]:
    """Of a PyTorch data set, or a loader's: its tensors as one, and its labels, by name if it has names."""
    source: Any = inputs.dataset if isinstance(inputs, DataLoader) else inputs
    if not isinstance(inputs, Dataset | DataLoader) or is_pyg(source):
        return source, None
    items, size = [], 0
    every = (
        iter(source) if isinstance(source, IterableDataset) else map(source.__getitem__, range(len(source)))
    )
    for item in every:
        items.append(item if isinstance(item, tuple | list) else (item,))
        if is_graph(items[0][0]):
            return [item, *every], None
        if not isinstance(first := items[-1][0], Tensor) or first.shape != items[0][0].shape:
            raise InputError("the data set must give tensors of one shape; give it the model's transform")
        if (size := size + first.nbytes) > MOST_BYTES:
            raise InputError("the data set holds more than 2 GiB; pass a Subset of it, or use a suite")
    if not items:
        raise InputError("the data set is empty")
    while isinstance(source, Subset):
        source = source.dataset
    x, *rest = zip(*items, strict=True)
    names = getattr(source, "classes", None)
    labels = [int(label) for label in rest[0]] if len(rest) == 1 and _are_indices(rest[0]) else None
    return torch.stack(x), [names[at] for at in labels] if labels and names else labels


def _are_indices(labels: tuple[Any, ...]) -> bool:
    return all(np.ndim(label) == 0 and np.asarray(label).dtype.kind in "iu" for label in labels)


def as_samples(texts: Any, name: str) -> list[Sample]:
    """From strings, pairs of strings, or `Text`s."""
    texts = texts.tolist() if hasattr(texts, "tolist") else texts  # an array or a data frame's column
    if not isinstance(texts, list | tuple) or not texts:
        raise InputError(f"{name} must be a list of texts, or of pairs of texts")
    samples = []
    for row, text in enumerate(texts):
        with Place((name, row)).blamed():
            is_pair = isinstance(text, tuple | list) and len(text) == 2
            samples.append(
                Sample(str(row), text if isinstance(text, Text) else Text(*text) if is_pair else Text(text))
            )
    return samples


def holds_several(inputs: Any) -> bool:
    """A mapping or a tuple with a batch for each argument of the model."""
    if isinstance(inputs, Mapping):
        return True
    return isinstance(inputs, tuple) and any(isinstance(part, Tensor) and part.ndim for part in inputs)


def as_several(inputs: Any, name: str, context: Mapping[str, Any] | None) -> list[Sample]:
    if not holds_several(inputs) or not inputs:
        raise InputError(f"{name} must be a dict or a tuple, with a batch for each input of the model")
    parts: dict[Any, list[Any]] = {}
    for key, part in inputs.items() if isinstance(inputs, Mapping) else enumerate(inputs):
        if isinstance(part, list | tuple) and any(isinstance(item, str | Text) for item in part):
            parts[key] = [sample.data for sample in as_samples(part, f"{name}[{key!r}]")]
            continue
        tensor = torch.atleast_1d(as_tensor(part, f"{name}[{key!r}]", torch.device("cpu")))
        if not tensor.isfinite().all():
            raise InputError(f"{name}[{key!r}] holds NaN or infinity")
        parts[key] = list(tensor)
    for key, value in (context or {}).items():
        parts[key] = list(map(Fixed, torch.atleast_1d(as_tensor(value, key, torch.device("cpu")))))
    counts = {key: len(part) for key, part in parts.items()}
    if len(set(counts.values())) > 1 or not all(counts.values()):
        raise InputError(f"each of the {name} needs one row per sample, but they have {counts}")
    return [
        Sample(str(at), dict(zip(parts, row, strict=True)))
        for at, row in enumerate(zip(*parts.values(), strict=True))
    ]


def holds_graphs(inputs: Any) -> bool:
    return is_graph(inputs) or (isinstance(inputs, list | tuple) and any(map(is_graph, inputs)))


def is_one_object(inputs: Any) -> bool:
    """A graph, or a PyG batch with one x for all its graphs."""
    return (is_graph(inputs) and not hasattr(type(inputs), "index_select")) or hasattr(inputs, "to_data_list")


def as_graphs(graphs: Any, name: str) -> list[Sample]:
    """From a graph or a molecule, a list of them, or a PyG batch or data set."""
    if isinstance(graphs, list) and graphs and isinstance(graphs[0], Sample):
        return graphs
    if hasattr(graphs, "to_data_list"):
        graphs = graphs.to_data_list()
    elif is_one_object(graphs):
        graphs = [graphs]
    if not (isinstance(graphs, list | tuple) or is_pyg(graphs)) or not len(graphs):
        raise InputError(f"{name} must be PyG Data or xaibench.Molecule objects: one, a list or a batch")
    samples = [Sample(str(row), graph) for row, graph in enumerate(graphs)]
    for sample in samples:
        if not is_graph(sample.data) or hasattr(type(sample.data), "to_data_list"):
            raise InputError(f"{name}[{sample.id}] is a {type(sample.data).__name__}, not one graph")
    return samples


def own_labels(samples: list[Sample], classes: int) -> list[int | None] | None:
    """The graphs' `y`, if each is one of the model's classes."""
    with suppress(InputError):
        labels = [label_of(sample.data) for sample in samples]
        if all(label is not None and label < classes for label in labels):
            return labels
    return None
