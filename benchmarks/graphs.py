"""Integrated Gradients on 500 molecules against PyTorch Geometric's Captum explainer."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch_geometric import nn as geometric
from torch_geometric.data import Batch
from torch_geometric.explain import CaptumExplainer, Explainer

import xaibench
from benchmarks.race import Bench, Race
from benchmarks.timing import floor
from xaibench.modalities.graph.molecule_sets import benzene
from xaibench.modalities.graph.molecules import WIDTH
from xaibench.modalities.graph.networks import GCN

STEPS, MOLECULES = 32, 500


class Pooled(nn.Module):
    def __init__(self, kind: type[nn.Module], **options: Any) -> None:
        super().__init__()
        self.body, self.head = kind(WIDTH, 64, 3, **options), nn.Linear(64, 2)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor | None = None) -> Tensor:
        return self.head(geometric.global_mean_pool(self.body(x, edge_index).relu(), batch))


MODELS: dict[str, Callable[[], nn.Module]] = {
    "gcn": partial(GCN, WIDTH, [128, 256, 512], 2),
    "GCN": partial(Pooled, geometric.GCN),
    "GIN": partial(Pooled, geometric.GIN),
    "GraphSAGE": partial(Pooled, geometric.GraphSAGE),
    "GAT": partial(Pooled, geometric.GAT, heads=4),
}


def pyg_ig(model: nn.Module, graphs: list[Any], chunk: int = 1, steps: int = STEPS) -> list[Tensor]:
    """For class 1. PyG gives Captum one step at a time, for one graph or a batch of them."""
    explainer = Explainer(
        model,
        CaptumExplainer("IntegratedGradients", n_steps=steps),
        explanation_type="phenomenon",
        model_config={"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"},
        node_mask_type="attributes",
    )
    maps: list[Tensor] = []
    for start in range(0, len(graphs), chunk):
        data = Batch.from_data_list(graphs[start : start + chunk]).to(next(model.parameters()).device)
        target = data.batch.new_ones(data.num_graphs)
        whole = explainer(data.x, data.edge_index, target=target, batch=data.batch).node_mask
        maps += whole.detach().float().cpu().split(data.ptr.diff().tolist())
    return maps


def ig(bench: Bench) -> Iterator[Race]:
    molecules = [sample.data for sample in benzene() if isinstance(sample, xaibench.Sample)]
    chosen = [molecule.to_data() for molecule in molecules[:: len(molecules) // MOLECULES][:MOLECULES]]
    for name, graphs in [*((name, chosen) for name in MODELS), ("gcn", chosen[:1])]:
        model = MODELS[name]().eval().requires_grad_(False).to(bench.device)
        whole = Batch.from_data_list(graphs).to(bench.device)
        yield Race(
            f"`ig`, {STEPS} steps",
            f"{name}, {len(graphs)} molecule{'s' * (len(graphs) > 1)}",
            "PyG with Captum",
            partial(pyg_ig, model, graphs),
            bench.explaining(model, "ig", graphs, 1),
            len(graphs),
            (32, 128, 512) if len(graphs) > 1 else (1,),
            default_chunk=1,
            floor=floor(partial(model, whole.x, whole.edge_index, whole.batch), bench.device, 2 * STEPS),
            target=bench.pick(10, 50) if len(graphs) > 1 else None,
        )
