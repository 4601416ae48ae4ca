"""What identifies a sample's content, for each kind of sample."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xaibench.core.data import Sample, Text
from xaibench.core.digest import digest
from xaibench.core.rows import Row
from xaibench.errors import InputError
from xaibench.modalities.graph.graphs import Graph, is_pyg
from xaibench.modalities.graph.molecules import Molecule, parse
from xaibench.modalities.image.files import image_digest
from xaibench.modalities.image.marks import read_marks
from xaibench.modalities.table.files import find_column
from xaibench.modalities.text.tokens import check_text


def content_digest(data: Any) -> str:
    """Changes with anything that could change a result. Raises for a file or text that cannot be read."""
    if isinstance(data, dict):
        return digest([(key, content_digest(getattr(part, "value", part))) for key, part in data.items()])
    if isinstance(data, Row):
        return data.table.contents[data.position]
    if isinstance(data, Text):
        check_text(data)
        return digest(data)
    if isinstance(data, Molecule):
        return digest(data)
    if is_pyg(data):
        return Graph.of(data).content
    if isinstance(data, Tensor):
        if not data.isfinite().all():
            raise ValueError("it holds NaN or infinity")
        return digest(data)
    return image_digest(Path(data))


def truth_digest(sample: Sample) -> str | None:
    """Likewise for what is known to matter."""
    data, truth = sample.data, sample.truth
    if truth is None:
        return None
    if isinstance(data, dict):
        if not isinstance(truth, dict) or truth.keys() - data.keys():
            raise InputError("its truth must be a dict with some of its inputs' names")
        return digest(
            [(key, truth_digest(Sample(sample.id, data[key], truth=own))) for key, own in truth.items()]
        )
    if isinstance(data, Path | str):
        return digest(np.asarray(read_marks(Path(data), truth)))
    if isinstance(data, Row):
        return digest(sorted(str(find_column(data.table.frame, name)) for name in truth))
    if not isinstance(data, Tensor):
        raise InputError("a text's truth is its `rationale`, and a graph's its marked nodes")
    try:
        return digest(torch.as_tensor(truth).expand_as(data))
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"its truth must be a mask that broadcasts to its shape, {list(data.shape)}"
        ) from error


def identity(sample: Sample) -> Hashable:
    """Equal for samples that a model could not tell apart."""
    data = sample.data
    if isinstance(data, dict):
        return tuple(identity(Sample(sample.id, part)) for part in data.values())
    if isinstance(data, Row):
        return data.table.identities[data.position]
    if isinstance(data, Text):
        return "".join(data.whole.casefold().split())
    if isinstance(data, Molecule):
        return data.canonical
    if is_pyg(data):
        return Graph.of(data).fingerprint
    if isinstance(data, Tensor):
        return digest(data)
    return image_digest(Path(data)) if has_files(data) else str(data)


def check_graph(data: Any) -> None:
    if not isinstance(data, Molecule):
        Graph.of(data)
    elif data.truth() is None:
        parse(data.smiles)


def has_files(data: object) -> bool:
    return any(map(has_files, data.values())) if isinstance(data, dict) else isinstance(data, Path | str)


def is_graph(data: object) -> bool:
    return isinstance(data, Molecule) or is_pyg(data)
