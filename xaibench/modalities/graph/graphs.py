"""One graph, checked: what xaibench keeps of a PyTorch Geometric `Data` object."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from xaibench.core.digest import digest
from xaibench.errors import NotApplicable
from xaibench.modalities.graph import symmetry

Levels = dict[str, str]
"""For each attribute, whether it has a row per "node" or per "edge", or is the whole "graph"'s."""
_OWN = {"x", "edge_index", "y", "node_mask", "edge_mask", "batch", "ptr", "num_nodes"}
MOST_NODES, MOST_EDGES = 100_000, 2_000_000


def is_pyg(value: object) -> bool:
    """A graph, a batch of them or a data set. Without importing the library, which takes seconds."""
    library = sys.modules.get("torch_geometric.data")
    return library is not None and isinstance(value, library.Data | library.HeteroData | library.Dataset)


@dataclass(frozen=True, eq=False)
class Graph:
    x: Tensor  # [nodes, channels]
    edges: Tensor  # [2, edges]
    attributes: dict[str, Tensor] = field(default_factory=dict)  # further ones, which a model may read
    truth: Tensor | None = None  # 1 for each node that is known to matter
    names: list[str] | None = None
    smiles: str | None = None
    flat: bool = False  # x came as [nodes]

    @classmethod
    def of(cls, data: Any) -> Self:
        if not is_pyg(data) or not hasattr(type(data), "edge_index"):
            raise NotApplicable(f"it is a {type(data).__name__}, not a Data object with one type of node")
        given = data.to_dict()
        x, edges = given.get("x"), given.get("edge_index")
        if not isinstance(x, Tensor) or x.layout != torch.strided or x.ndim not in (1, 2):
            raise NotApplicable("its `x` must be a dense tensor of node features, [nodes, channels]")
        if not x.numel():
            raise NotApplicable("it has no nodes" if not len(x) else "its nodes have no features")
        if len(x) > MOST_NODES or (isinstance(edges, Tensor) and edges.numel() > 2 * MOST_EDGES):
            raise NotApplicable(
                f"it is beyond the limits of {MOST_NODES:,} nodes and {MOST_EDGES:,} edges: "
                f"it has {len(x):,} and {data.num_edges:,}"
            )
        if not x.isfinite().all():
            raise NotApplicable("it holds NaN or infinity")
        if edges is None and given.keys() & {"adj", "adj_t"}:
            raise NotApplicable("its edges must be an `edge_index`, not a matrix")
        if isinstance(graphs := given.get("batch"), Tensor) and len(graphs.unique()) > 1:
            raise NotApplicable(
                "its `batch` names several graphs: pass a list, or Batch.from_data_list of it"
            )
        others = {
            name: torch.as_tensor(value).detach().cpu()
            for name, value in given.items()
            if name not in _OWN and isinstance(value, Tensor | int | float)
        }
        truth, names, smiles = map(given.get, ("node_mask", "node_names", "smiles"))
        if truth is not None and (truth := torch.as_tensor(truth)).shape[:1] != x.shape[:1]:
            raise NotApplicable(f"its node_mask has shape {list(truth.shape)}, for {len(x)} nodes")
        return cls(
            x.detach().cpu().reshape(len(x), -1),
            _checked(edges, len(x)),
            others,
            None if truth is None else truth.cpu().reshape(len(x), -1).any(1).float(),
            list(map(str, names)) if isinstance(names, list | tuple) and len(names) == len(x) else None,
            smiles if isinstance(smiles, str) else None,
            flat=x.ndim == 1,
        )

    def __len__(self) -> int:
        return len(self.x)

    @property
    def has_integers(self) -> bool:
        return not self.x.is_floating_point() and self.x.dtype != torch.bool

    def rows_of(self, name: str) -> int:
        return len(torch.atleast_1d(self.attributes[name]))

    def rewired(self, nodes: int, links: list[tuple[int, int]], levels: Levels) -> Self:
        """Another graph of this kind, with edges both ways. Its features and attributes repeat these."""
        edges = (
            torch.tensor(sorted({*links, *(link[::-1] for link in links)}), dtype=torch.long).reshape(-1, 2).T
        )

        def repeated(values: Tensor, level: str) -> Tensor:
            count = {"node": nodes, "edge": edges.shape[1]}.get(level)
            if count is None:
                return values
            if not len(values):
                return values.new_ones(count, *values.shape[1:])
            return values[torch.arange(nodes, nodes + count) % len(values)]

        attributes = {name: repeated(self.attributes[name], level) for name, level in levels.items()}
        return replace(
            self, x=repeated(self.x, "node"), edges=edges, attributes=attributes, truth=None, names=None
        )

    @property
    def content(self) -> str:
        return digest(self.x, self.edges, self.attributes, self.truth, self.names, self.smiles)

    @property
    def fingerprint(self) -> str:
        """The same under any numbering of the nodes."""
        return symmetry.fingerprint(*self._tables())

    @cached_property
    def places(self) -> Tensor:
        return symmetry.places(*self._tables())

    def _tables(self) -> tuple[Tensor, Tensor, Tensor]:
        """All values by node, the edges, and all values by edge."""
        levels = levels_of([self])

        def table(level: str, first: Tensor) -> Tensor:
            parts = [first, *(self.attributes[name] for name in levels if levels[name] == level)]
            return torch.cat([torch.atleast_1d(part)[..., None].flatten(1).double() for part in parts], dim=1)

        return table("node", self.x), self.edges, table("edge", self.edges.T[:, :0])


def levels_of(graphs: Sequence[Graph], order: Sequence[str] = ("node", "edge", "graph")) -> Levels:
    """What the first graph's attributes have a row for: the first level in `order` that fits all graphs."""
    levels = {}
    # PyG renumbers an attribute named as an index, by rules of each Data class's own.
    for name in sorted(name for name in graphs[0].attributes if "index" not in name):
        own = [(g.rows_of(name), len(g), g.edges.shape[1]) for g in graphs if name in g.attributes]
        fits = {
            "node": all(rows == nodes for rows, nodes, _ in own),
            "edge": all(rows == edges for rows, _, edges in own),
            "graph": all(rows == own[0][0] for rows, *_ in own),
        }
        # A graph whose edge attribute does not fit is found out when it is encoded.
        fitting = ["edge"] if name.startswith("edge_") else [level for level in order if fits[level]]
        if fitting:
            levels[name] = fitting[0]
    return levels


def _checked(edges: Any, nodes: int) -> Tensor:
    if edges is None or (isinstance(edges, Tensor) and not edges.numel()):
        return torch.zeros(2, 0, dtype=torch.long)
    plain = isinstance(edges, Tensor) and edges.layout == torch.strided and not edges.is_floating_point()
    if not plain or edges.ndim != 2 or len(edges) != 2:
        raise NotApplicable("its edge_index must be a tensor of integers, [2, edges]")
    edges = getattr(edges, "as_tensor", lambda: edges)().cpu().long()  # PyG's EdgeIndex wraps one
    lowest, highest = map(int, edges.aminmax())
    if lowest < 0 or highest >= nodes:
        raise NotApplicable(
            f"an edge names node {lowest if lowest < 0 else highest}, but its nodes are 0 to {nodes - 1}"
        )
    return edges
