"""What identifies a sample's content, for each kind of sample."""

import hashlib
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from torch import Tensor

from xaibench.core.data import Sample, Text
from xaibench.core.digest import digest
from xaibench.modalities.graph.graphs import Graph, is_pyg
from xaibench.modalities.graph.molecules import Molecule, parse
from xaibench.modalities.image.files import read_image
from xaibench.modalities.text.tokens import check_text


def content_digest(data: Any) -> str:
    """Changes with anything that could change a result. Raises for a file or text that cannot be read."""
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
    read_image(Path(data))
    return hashlib.sha256(Path(data).read_bytes()).hexdigest()


def identity(sample: Sample) -> Hashable:
    """Equal for samples that a model could not tell apart."""
    data = sample.data
    if isinstance(data, Text):
        return "".join(data.whole.casefold().split())
    if isinstance(data, Molecule):
        return data.canonical
    if is_pyg(data):
        return Graph.of(data).fingerprint
    return digest(data) if isinstance(data, Tensor) else str(data)


def check_graph(data: Any) -> None:
    if not isinstance(data, Molecule):
        Graph.of(data)
    elif data.truth() is None:
        parse(data.smiles)


def is_graph(data: object) -> bool:
    return isinstance(data, Molecule) or is_pyg(data)
