"""Data sets of general graphs: TUDataset archives, and those of PyTorch Geometric."""

import glob
import inspect
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor

from xaibench.core.caches import cache_folder
from xaibench.core.data import Sample
from xaibench.core.digest import digest
from xaibench.core.registry import dataset
from xaibench.errors import InputError, describe, unknown
from xaibench.modalities.download import DOWNLOADS, locate
from xaibench.modalities.records import read_utf8

MUTAGENICITY = "https://www.chrsmrrs.com/graphkerneldatasets/Mutagenicity.zip"
MUTAGENICITY_ATOMS = ("C", "O", "Cl", "H", "N", "F", "Br", "S", "P", "I", "Na", "K", "Li", "Ca")


@dataset("tu_dataset")
def tu_dataset(
    *,
    path: Path,
    attributes: bool = False,
    node_names: list[str] | None = None,
    truth_class: int | None = None,
    labels: bool = True,
) -> list[Sample]:
    """Your zip archive or folder at `path`, in the TUDataset format."""
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    with tempfile.TemporaryDirectory() as unpacked, tempfile.TemporaryDirectory() as tidy:
        if path.is_file():
            try:
                shutil.unpack_archive(path, unpacked, "zip")
            except (shutil.ReadError, BadZipFile) as error:
                raise InputError(
                    f"{path} is no whole zip archive; pass one, or the folder of its files"
                ) from error
        found = [p for p in Path(unpacked if path.is_file() else path).rglob("*_A.txt") if p.name[0] != "."]
        if len(found) != 1:
            raise InputError(f"{path} must hold one NAME_A.txt, the edges of a TUDataset, not {len(found)}")
        try:
            edge_file = _tidied(found[0], Path(tidy))
            return as_samples(_read_tu(edge_file, attributes, node_names, truth_class), labels=labels)
        except (OSError, ValueError, RuntimeError, IndexError) as error:
            raise InputError(f"{path} is not in the TUDataset format ({describe(error)})") from error


@dataset("mutagenicity", locates=True)
def mutagenicity(folder: Path) -> list[Sample]:
    """4,337 molecular graphs, mutagens or not. With Mutagenicity_edge_gt.txt, NO2 and NH2 are the truth."""
    unpacked = any(folder.glob("Mutagenicity_A.txt")) or any(
        folder.glob("Mutagenicity/**/Mutagenicity_A.txt")
    )
    (path,) = [folder] if unpacked else locate("mutagenicity", folder, ["Mutagenicity.zip"], MUTAGENICITY)
    samples = tu_dataset(path=path, node_names=list(MUTAGENICITY_ATOMS), truth_class=0)
    return [replace(sample, label="nonmutagen" if sample.label else "mutagen") for sample in samples]


@dataset("pyg", locates=True)
def pyg(
    folder: Path,
    *,
    dataset: str,
    arguments: dict[str, Any] = {},  # noqa: B006
    task: int | None = None,
    labels: bool = True,
) -> list[Sample]:
    """A class of torch_geometric.datasets, with its `arguments`. `task` picks one column of its labels."""
    from torch_geometric import datasets

    if dataset not in datasets.__all__:
        raise InputError(unknown("PyG data set", dataset, datasets.__all__))
    build = getattr(datasets, dataset)
    downloaded = folder / DOWNLOADS / f"{dataset}-{digest(arguments)}"
    if folder != cache_folder() / "pyg":
        graphs = _pyg_graphs(build, folder, arguments)
    elif root := next(filter(Path.is_dir, (folder / dataset, downloaded)), None):
        graphs = _pyg_graphs(build, root, arguments)
    else:  # PyG would take half a download for a whole one, so it gets its place once it has been read
        downloaded.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=downloaded.parent) as scratch:
            graphs = _pyg_graphs(build, Path(scratch, dataset), arguments)
            with suppress(OSError):  # it needs no files, or another run was quicker
                Path(scratch, dataset).rename(downloaded)
    samples = as_samples(graphs, task, labels)
    for sample in (sample for sample in samples if getattr(sample.data, "x", 0) is None):
        sample.data.x = torch.ones(sample.data.num_nodes, 1)  # as `tu_dataset` does
    return samples


def _pyg_graphs(build: type, root: Path, arguments: dict[str, Any]) -> list[Any]:
    """From the raw files each time: PyG's cache of processed graphs is a pickle."""
    rooted = {"root": str(root)} if "root" in inspect.signature(build).parameters else {}
    with tempfile.TemporaryDirectory() as processed:
        return list(type(build.__name__, (build,), {"processed_dir": processed})(**rooted | arguments))


def as_samples(graphs: Iterable[Any], task: int | None = None, labels: bool = True) -> list[Sample]:
    """Numbered from 0, as PyG numbers them, and labelled by their `y`."""
    return [Sample(str(at), data, label_of(data, task) if labels else None) for at, data in enumerate(graphs)]


def label_of(data: Any, task: int | None = None) -> int | None:
    if (y := getattr(data, "y", None)) is None:
        return None
    values = torch.as_tensor(y).flatten().tolist()
    if (task is None and len(values) != 1) or not 0 <= (task or 0) < len(values):
        raise InputError(
            f"each graph's y holds {len(values)} values, not one class: pick one with `task`, from 0, "
            "or set `labels: false`"
        )
    if np.isnan(value := values[task or 0]):
        return None
    if value != int(value) or value < 0:
        raise InputError(
            f"y must be a class index, not {value:g}; to run without labels, set `labels: false`"
        )
    return int(value)


def _tidied(edge_file: Path, folder: Path) -> Path:
    """Copies for PyG, which loses a last line without an end, and takes a path for a pattern."""
    prefix = edge_file.name.removesuffix("A.txt")
    for file in edge_file.parent.glob(f"{glob.escape(prefix)}*.txt"):
        lines = (f"{line}\n" for line in read_utf8(file).splitlines() if line.strip())
        (folder / f"TU_{file.name.removeprefix(prefix)}").write_text("".join(lines), encoding="utf-8")
    return folder / "TU_A.txt"


def _read_tu(
    edge_file: Path, attributes: bool, names: Sequence[str] | None, truth_class: int | None
) -> list[Any]:
    """With the features that PyG's TUDataset gives, so that a model trained on that fits."""
    from torch_geometric.data import Data
    from torch_geometric.io import read_tu_data

    prefix = edge_file.name.removesuffix("_A.txt")
    whole, slices, sizes = read_tu_data(str(edge_file.parent), prefix)
    nodes = torch.tensor(whole._num_nodes) if whole.x is None else slices["x"].diff()
    # Its slices stop short if the last graphs have no edges.
    edges = torch.nn.functional.pad(
        slices["edge_index"].diff(), (0, len(nodes) + 1 - len(slices["edge_index"]))
    )
    if whole.y is not None and len(whole.y) != len(nodes):
        raise ValueError(f"it has {len(whole.y)} labels for {len(nodes)} graphs")
    if truth_class is not None and (whole.y is None or truth_class not in whole.y):
        raise InputError(
            f"truth_class: no graph has the class {truth_class}; classes count from 0, as in PyG"
        )
    x = torch.ones(int(nodes.sum()), 1) if whole.x is None else whole.x
    kinds = x[:, sizes["num_node_attributes"] :] if sizes["num_node_labels"] else None
    if names and (kinds is None or len(names) < kinds.shape[1]):
        raise InputError(
            f"node_names lists {len(names)}, and the data have {sizes['num_node_labels']} labels"
        )
    by_node = {"x": x if attributes or kinds is None else kinds, "node_mask": _truth(edge_file, len(x))}
    by_edge = {"edge_attr": whole.edge_attr}
    if not attributes and sizes["num_edge_labels"]:
        by_edge = {"edge_attr": whole.edge_attr[:, sizes["num_edge_attributes"] :]}
    parts = {
        name: values.split(counts.tolist())
        for counts, fields in ((nodes, by_node), (edges, by_edge))
        for name, values in fields.items()
        if values is not None
    }
    parts["edge_index"] = whole.edge_index.split(edges.tolist(), dim=1)
    graphs = [Data(**dict(zip(parts, own, strict=True))) for own in zip(*parts.values(), strict=True)]
    for at, graph in enumerate(graphs):
        graph.y = None if whole.y is None else whole.y[[at]]
        if truth_class is None or graph.y != truth_class:
            graph.node_mask = None
        if names:
            graph.node_names = [names[k] for k in graph.x[:, -sizes["num_node_labels"] :].argmax(1).tolist()]
    return graphs


def _truth(edge_file: Path, nodes: int) -> Tensor | None:
    """The ends of the edges that NAME_edge_gt.txt marks."""
    marks = edge_file.with_name(edge_file.name.replace("_A.txt", "_edge_gt.txt"))
    if not marks.exists():
        return None
    ends = np.loadtxt(edge_file, int, delimiter=",", ndmin=2)[np.loadtxt(marks, ndmin=1) > 0] - 1
    return torch.zeros(nodes).index_fill_(0, torch.from_numpy(ends).flatten(), 1)
