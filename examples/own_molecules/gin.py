from torch import nn
from torch_geometric.nn import global_add_pool, models
from torch_geometric.utils import from_smiles, one_hot


def featurise(smiles):
    graph = from_smiles(smiles)
    graph.x = one_hot(graph.x[:, 0].clamp(max=19), 20)  # the element
    return graph


class GIN(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = models.GIN(20, 32, num_layers=2), nn.Linear(32, 2)

    def forward(self, x, edge_index, batch):
        return self.head(global_add_pool(self.body(x, edge_index).relu(), batch))
