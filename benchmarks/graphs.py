"""Times Integrated Gradients on 500 molecules against PyTorch Geometric's Captum explainer."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric import nn as geometric
from torch_geometric.data import Batch
from torch_geometric.explain import CaptumExplainer, Explainer

import xaibench
from benchmarks.timing import heading, in_turn, row, seconds
from xaibench.core.device import choose_device, exact_arithmetic
from xaibench.harness.environment import hardware
from xaibench.modalities.graph.molecule_sets import benzene
from xaibench.modalities.graph.molecules import WIDTH
from xaibench.modalities.graph.networks import GCN

STEPS = 32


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


def pyg_ig(model: nn.Module, graphs: list[Any], at_once: int = 1, steps: int = STEPS) -> list[Tensor]:
    """For class 1. PyG gives Captum one step at a time, for one graph or a batch of them."""
    explainer = Explainer(
        model,
        CaptumExplainer("IntegratedGradients", n_steps=steps),
        explanation_type="phenomenon",
        model_config={"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"},
        node_mask_type="attributes",
    )
    maps: list[Tensor] = []
    for start in range(0, len(graphs), at_once):
        data = Batch.from_data_list(graphs[start : start + at_once]).to(next(model.parameters()).device)
        target = data.batch.new_ones(data.num_graphs)
        whole = explainer(data.x, data.edge_index, target=target, batch=data.batch).node_mask
        maps += whole.detach().float().cpu().split(data.ptr.diff().tolist())
    return maps


@exact_arithmetic()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--molecules", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device")
    options = parser.parse_args()
    device = choose_device(options.device)
    molecules = [sample.data for sample in benzene() if isinstance(sample, xaibench.Sample)]
    graphs = [molecule.to_data() for molecule in molecules[:: len(molecules) // options.molecules]]
    graphs = graphs[: options.molecules]
    print(f"{hardware(device)}; torch {torch.__version__}. Seconds for {len(graphs)} molecules.")
    heading(
        "Model",
        "PyG, one by one",
        "PyG, best batch",
        "xaibench",
        "Ratio",
        "At best batch",
        "Worst L2",
        "Set-up",
    )
    for name in options.models.split(","):
        torch.manual_seed(0)
        model = MODELS[name]().eval().requires_grad_(False).to(device)
        peer, explain = partial(pyg_ig, model, graphs), xaibench.Explainer(model, "ig", device=device)
        first = seconds(partial(explain, graphs, 1))
        best = min((32, 128, 512), key=lambda size: seconds(partial(peer, size)))
        works = [peer, partial(peer, best), partial(explain, graphs, 1)]
        pairs = zip(works[2](), works[1](), strict=True)
        error = max(float((ours - theirs).norm() / theirs.norm()) for ours, theirs in pairs)
        alone, batched, ours = in_turn(works, options.repeats)
        times = f"{alone:.3g}", f"{batched:.3g} ({best})", f"{ours:.3g}"
        row(
            name,
            *times,
            f"{alone / ours:.0f}x",
            f"{batched / ours:.1f}x",
            f"{error:.3%}",
            f"{first - ours:.2f}",
        )


if __name__ == "__main__":
    main()
