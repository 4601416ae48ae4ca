"""Small graph classifiers as users write them, and graphs for them."""

import random

import torch
from torch import nn
from torch.nn import functional
from torch_geometric import nn as geometric
from torch_geometric.data import Batch, Data

from tests.test_methods import explainer

WIDTH = 5


def random_graph(nodes, seed=0, edges=None, **more):
    generator = torch.Generator().manual_seed(seed)
    pairs = torch.randint(nodes, (2, nodes + 2 if edges is None else edges), generator=generator)
    both = torch.cat([pairs, pairs.flip(0)], dim=1)
    x = torch.rand(nodes, WIDTH, generator=generator)
    return Data(x, both, edge_attr=torch.rand(both.shape[1], 3, generator=generator), **more)


def some_graphs():
    """Among them a single node, a graph without edges, and one beyond the smallest padded size."""
    return [
        random_graph(7, 1),
        random_graph(1, 2, edges=0),
        random_graph(4, 3, edges=0),
        random_graph(35, 4),
        random_graph(7, 5),
    ]


def renumbered(graph, seed=0):
    """The graph with its nodes and edges in another order, and for each new node the old one."""
    generator = torch.Generator().manual_seed(seed)
    old, edges = (torch.randperm(count, generator=generator) for count in (graph.num_nodes, graph.num_edges))
    other = graph.clone()
    other.x, other.edge_index = graph.x[old], old.argsort()[graph.edge_index[:, edges]]
    other.edge_attr = None if graph.edge_attr is None else graph.edge_attr[edges]
    return other, old


class Stack(nn.Module):
    def __init__(self, make, pool=geometric.global_mean_pool, norm=nn.Identity, classes=3, width=WIDTH):
        super().__init__()
        self.convs = nn.ModuleList([make(width, 8), make(8, 8)])
        self.norms = nn.ModuleList([norm(8), norm(8)])
        self.pool, self.head = pool, nn.Linear(8, classes)

    def forward(self, x, edge_index, batch):
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = functional.dropout(functional.relu(norm(conv(x, edge_index))), 0.5, self.training)
        return self.head(self.pool(x, batch))


class OnData(Stack):
    def forward(self, data):
        return functional.log_softmax(super().forward(data.x, data.edge_index, data.batch), dim=-1)


class OneAtATime(Stack):
    def forward(self, x, edge_index):
        return self.head(self.convs[1](self.convs[0](x, edge_index).relu(), edge_index).relu().mean(0))


class WithEdges(Stack):
    def forward(self, x, edge_index, edge_attr, batch):
        for conv in self.convs:
            x = conv(x, edge_index, edge_attr).relu()
        return self.head(self.pool(x, batch)).squeeze()


class Wrapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = geometric.GraphSAGE(WIDTH, 8, 2, norm="graph_norm", jk="cat", act="elu")
        self.head = geometric.MLP([8, 8, 3])

    def forward(self, x, edge_index, batch=None):
        return self.head(geometric.global_add_pool(self.body(x, edge_index, batch=batch), batch))


def _gin(before, after):
    inner = nn.Sequential(nn.Linear(before, after), nn.BatchNorm1d(after), nn.ReLU(), nn.Linear(after, after))
    return geometric.GINConv(inner, eps=0.2, train_eps=True)


def _paper():
    from xaibench.modalities.graph.networks import GCN

    return GCN(WIDTH, [8, 12, 16], 3)


MODELS = {
    "paper": _paper,
    "gcn": lambda: Stack(geometric.GCNConv, norm=geometric.BatchNorm),
    "gin": lambda: Stack(_gin, geometric.global_add_pool),
    "sage": lambda: OnData(geometric.SAGEConv, geometric.global_max_pool),
    "gat": lambda: Stack(lambda before, after: geometric.GATConv(before, after // 2, heads=2)),
    "single": lambda: OneAtATime(lambda *widths: geometric.GCNConv(*widths, cached=False)),
    "edges": lambda: WithEdges(lambda *widths: geometric.GINEConv(nn.Linear(*widths), edge_dim=3), classes=1),
    "wrapped": Wrapped,
}


def graph_model(kind, biases=True):
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(3)
        model = MODELS[kind]().eval()
        for name, value in (*model.named_parameters(), *model.named_buffers()):
            if name.endswith(("bias", "running_mean")):
                value.normal_(0.05, 0.1) if biases else value.zero_()
    return model


def logits_of(model, graph, x=None):
    """The model's own answer for one graph, before any softmax."""
    data = Batch.from_data_list([graph])
    x = data.x if x is None else x
    if isinstance(model, OneAtATime):
        return model(x, data.edge_index)
    if isinstance(model, WithEdges):
        z = model(x, data.edge_index, data.edge_attr, data.batch)
        return torch.stack([-z, z])
    forward = Stack.forward if isinstance(model, OnData) else type(model).forward
    return forward(model, x, data.edge_index, data.batch)[0]


def graph_explainer(model, name, **options):
    quick = {"epochs": 5} if name == "pyg_gnn_explainer" else {}
    return explainer(model, name, **{"background": some_graphs(), **quick, **options})


def scenes(count):
    """In Visual Genome's format. Besides a keyword, a scene holds things that go with its class."""
    chance, listed = random.Random(0), []
    kinds = [("kitchen", "cup", "chair", "lamp"), ("sky", "tree", "car", "cloud")]
    for number in range(count):
        keyword, *things = kinds[number % 2]
        names = [keyword, *chance.choices(things, k=2), *chance.choices(["man", "dog", "bag", "hat"], k=5)]
        objects = [{"object_id": at, "names": [name]} for at, name in enumerate(names)]
        links = [{"subject_id": at, "object_id": chance.randrange(8)} for at in range(8)]
        listed.append({"image_id": number, "objects": objects, "relationships": links})
    return listed
