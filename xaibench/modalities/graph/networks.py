"""The graph convolutional network of Pope et al."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch_geometric.nn import SGConv, global_mean_pool


class GCN(nn.Module):
    """H' = ReLU(V H W + b) with V = D^-1/2 (A + I) D^-1/2; then the mean over nodes, and a linear layer."""

    def __init__(self, features: int, widths: Sequence[int], classes: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(SGConv(*pair) for pair in pairwise([features, *widths]))
        self.classifier = nn.Linear(widths[-1], classes)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor | None = None) -> Tensor:
        for layer in self.layers:
            x = layer(x, edge_index).relu()
        return self.classifier(global_mean_pool(x, batch))
