"""Methods and metrics on graph networks, against formulas with a dense adjacency and against PyG."""

import contextlib
import random

import pytest
import torch
from pandas.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score
from torch import nn
from torch_geometric import nn as geometric
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.explain import Explainer as PygExplainer
from torch_geometric.explain import GNNExplainer
from torch_geometric.utils import to_dense_adj

import xaibench
from benchmarks.graphs import pyg_ig
from tests.graphs import (
    MODELS,
    WIDTH,
    Stack,
    graph_explainer,
    graph_model,
    logits_of,
    random_graph,
    renumbered,
    some_graphs,
)
from tests.test_methods import FOR_TABLES, METHODS
from xaibench import Explainer, InputError, Molecule, NotApplicable, compare
from xaibench.harness.arguments.caller import Caller
from xaibench.metrics.runtime import _peak_bytes

NOT_FOR_GRAPHS = {
    "attention_rollout": "no self-attention",
    "edges": "no two-dimensional grid",
    "erasure_search": "no order",
    "erasure_dqn": "no order",
    "captum_lrp": "refuses the model",
    "captum_guided_backprop": "ReLU as a function",
    "captum_gradcam": "name a layer",
    **dict.fromkeys(FOR_TABLES, "table|tree"),
    "true_map": "no known truth",
}
SAMPLED = (
    "smoothgrad expected_gradients rise lime shap_kernel shap_partition shap_gradient captum_gradient_shap"
)
SAMPLED = {*SAMPLED.split(), "word_information", "pyg_gnn_explainer", "shapley_sampling"}
PAPERS = ["positive_gradient", "cam", "gradcam", "gradcam_avg", "excitation_backprop", "contrastive_eb"]


def distance(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def simple_graph(nodes=9, seed=0):
    """Without loops or repeated edges, and its V = D^-1/2 (A + I) D^-1/2."""
    graph = random_graph(nodes, seed)
    adjacency = to_dense_adj(graph.edge_index, max_num_nodes=nodes)[0].sign().fill_diagonal_(0)
    scale = (adjacency.sum(1) + 1).rsqrt()
    return Data(graph.x, adjacency.nonzero().T), scale[:, None] * (adjacency + torch.eye(nodes)) * scale


def dense_layers(model, x, mixing):
    states = [x]
    for layer in model.layers:
        states.append(layer.lin(mixing @ states[-1]).relu())
    return states


@pytest.mark.parametrize("name", METHODS)
def test_every_method_explains_odd_graphs_alike_alone_and_in_company_or_says_why_not(name):
    model, graphs = graph_model("paper"), some_graphs()
    explain = graph_explainer(model, name, **({"samples": 80} if name == "shap_kernel" else {}))
    if name in NOT_FOR_GRAPHS:
        with pytest.raises(NotApplicable, match=NOT_FOR_GRAPHS[name]):
            explain(graphs)
        return
    if name == "shapley_exact":
        del graphs[3]
    if name == "taylor":
        graphs = graphs[:1] * 2  # not every graph has a root
    together = explain(graphs)
    for graph, maps in zip(graphs, together, strict=True):
        assert maps.shape == graph.x.shape
        torch.testing.assert_close(explain(graph), maps, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("name", sorted(set(METHODS) - SAMPLED - NOT_FOR_GRAPHS.keys()))
def test_renumbering_permutes_the_map(name):
    graph = random_graph(9, 1)
    other, old = renumbered(graph)
    explain = graph_explainer(graph_model("gcn"), name)
    torch.testing.assert_close(explain(other), explain(graph)[old], atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("fill", ["baseline", "delete"])
def test_renumbering_changes_no_score(fill):
    """Not even through ties, of which clipped maps have many, or through the random controls."""
    graphs = [random_graph(nodes, nodes) for nodes in (6, 11, 14, 40)]
    metrics = ["fidelity", "occlusion_fidelity", "contrastivity", "sparsity", "sanity"]
    first, second = (
        compare(graph_model("gin"), given, ["gradcam", "contrastive_eb", "ig"], metrics, fill=fill).scores
        for given in (graphs, [renumbered(graph, 7)[0] for graph in graphs])
    )
    assert_frame_equal(first, second, atol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_node_places_differ_only_by_a_symmetry(seed):
    from xaibench.modalities.graph.graphs import Graph

    smiles = ["c1ccccc1", "CC(C)(C)c1ccc(O)cc1", "[Na+].[Na+].[O-]S([O-])(=O)=O", "C1CC2CCC1CC2", "C"]
    graph = Molecule(random.Random(seed).choice(smiles)).to_data()

    def canonical(data):
        places = Graph.of(data).places
        return data.x[places.argsort()].tolist(), sorted(places[data.edge_index].T.tolist())

    other = renumbered(graph, seed)[0]
    assert canonical(other) == canonical(graph)
    assert Graph.of(other).fingerprint == Graph.of(graph).fingerprint


@pytest.mark.parametrize("kind", MODELS)
def test_unmodified_models_get_their_own_logits_gradients_and_complete_maps(kind):
    model, graphs = graph_model(kind), [*some_graphs(), random_graph(6, 8, edges=90)]
    maps = {name: Explainer(model, name)(graphs, 1) for name in ("input_x_gradient", "deeplift", "occlusion")}
    for at, graph in enumerate(graphs):
        x = graph.x.clone().requires_grad_()
        logit = logits_of(model, graph, x)[1]
        expected = graph.x * torch.autograd.grad(logit, x)[0]
        torch.testing.assert_close(maps["input_x_gradient"][at], expected, atol=1e-5, rtol=1e-3)
        with torch.no_grad():
            assert maps["deeplift"][at].sum() == pytest.approx(
                float(logit - logits_of(model, graph, 0 * x)[1]), abs=1e-4, rel=1e-4
            )
            without_first = logits_of(model, graph, x.index_fill(0, torch.tensor(0), 0))[1]
            assert maps["occlusion"][at][0].sum() == pytest.approx(float(logit - without_first), abs=1e-4)


@pytest.mark.parametrize("kind", ["paper", "gcn", "gin", "gat"])
def test_ig_agrees_with_pyg(kind):
    model, graphs = graph_model(kind), some_graphs()
    ours, theirs = Explainer(model, "ig", steps=8)(graphs, 1), pyg_ig(model, graphs, steps=8)
    assert max(map(distance, ours, theirs)) < 1e-4


@pytest.mark.parametrize("composite", ["auto", "gamma", "deep_taylor", "attnlrp"])
@pytest.mark.parametrize("kind", ["paper", "gcn", "gin", "sage", "gat"])
def test_lrp_conserves_the_logit_without_biases(kind, composite):
    model, graphs = graph_model(kind, biases=False), some_graphs()
    for graph, maps in zip(graphs, Explainer(model, "lrp", composite=composite)(graphs), strict=True):
        if (logit := float(logits_of(model, graph).detach().max())) > 0:
            assert maps.sum() == pytest.approx(logit, rel=0.01)


def test_the_papers_maps_follow_its_formulas():
    model, (graph, mixing) = graph_model("paper"), simple_graph()
    x = graph.x.clone().requires_grad_()
    states = dense_layers(model, x, mixing)
    gradients = torch.autograd.grad(model.classifier(states[-1].mean(0))[1], states)
    by_layer = [(state @ gradient.mean(0)).relu() for state, gradient in zip(states, gradients, strict=True)]
    expected = {
        "positive_gradient": gradients[0].relu().norm(dim=1),
        "cam": (states[-1] @ model.classifier.weight[1]).relu(),
        "gradcam": by_layer[-1],
        "gradcam_avg": sum(by_layer[1:]) / 3,
    }
    for name, scores in expected.items():
        assert scores.any()
        assert distance(Explainer(model, name)(graph, 1).sum(1), scores.detach()) < 1e-4
    theirs, ours = (
        Explainer(model, name, layer="layers.1")([graph] * 3, [0, 1, 2])
        for name in ("captum_gradcam", "gradcam")
    )
    assert distance(torch.cat(ours), torch.cat(theirs)) < 1e-4


@pytest.mark.parametrize(("kind", "pooled_by_mean"), [("paper", True), ("gat", True), ("gin", False)])
def test_last_layer_gradcam_is_cam_up_to_scale(kind, pooled_by_mean):
    model, graphs = graph_model(kind), some_graphs()
    cams, gradcams = (Explainer(model, name)(graphs) for name in ("cam", "gradcam"))
    assert any(cam.any() for cam in cams)
    for cam, gradcam in zip(cams, gradcams, strict=True):
        torch.testing.assert_close(gradcam * (len(cam) if pooled_by_mean else 1), cam)


def test_cam_needs_a_mean_or_a_sum():
    with pytest.raises(NotApplicable, match="pooling"):
        Explainer(graph_model("sage"), "cam")(some_graphs())


def test_excitation_goes_through_the_weights_then_the_adjacency():
    model, (graph, mixing) = graph_model("paper", biases=False).requires_grad_(False), simple_graph()
    states = dense_layers(model, graph.x, mixing)

    def excite(classifier):
        shares = states[-1] * classifier.relu()
        probability = shares / shares.sum()
        for layer, state in zip(model.layers[::-1], states[-2::-1], strict=True):
            weight, mixed = layer.lin.weight.relu(), mixing @ state
            probability = mixed * ((probability / (mixed @ weight.T)).nan_to_num() @ weight)
            probability = state * (mixing.T @ (probability / mixed).nan_to_num())
        return probability

    own, negated = excite(model.classifier.weight[2]), excite(-model.classifier.weight[2])
    assert distance(Explainer(model, "excitation_backprop")(graph, 2), own) < 1e-4
    assert distance(Explainer(model, "contrastive_eb")(graph, 2).sum(1), (own - negated).sum(1).relu()) < 1e-3


@pytest.mark.parametrize("kind", ["paper", "gcn", "gin", "sage", "gat"])
def test_excitation_conserves_probability(kind):
    model, graphs = graph_model(kind, biases=False), some_graphs()
    winners = [int(logits_of(model, graph).argmax()) for graph in graphs if logits_of(model, graph).max() > 0]
    graphs = [graph for graph in graphs if logits_of(model, graph).max() > 0]
    for maps in Explainer(model, "excitation_backprop")(graphs, winners):
        assert maps.min() >= 0
        assert maps.sum() == pytest.approx(1, abs=1e-4)


def test_gnn_explainer_is_pygs():
    model, graph = graph_model("gcn"), random_graph(8)
    probe = Caller.of(model).board(graph)[0].probe([0])
    settings = {"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"}
    theirs = PygExplainer(model, GNNExplainer(20), "phenomenon", settings, node_mask_type="object")
    torch.manual_seed(probe.seeds("pyg_gnn_explainer")[0])
    mask = theirs(graph.x, graph.edge_index, target=torch.tensor([2]), batch=torch.zeros(8).long()).node_mask
    assert distance(Explainer(model, "pyg_gnn_explainer", epochs=20)(graph, 2).sum(1), mask[:, 0]) < 1e-4


@pytest.mark.parametrize("kind", ["paper", "gat", "edges", "single"])
def test_deleting_a_node_takes_its_edges_too(kind):
    model, graph = graph_model(kind).requires_grad_(False), random_graph(6, 2)
    rest = [graph.subgraph(torch.arange(6) != node) for node in range(6)]
    expected = logits_of(model, graph)[1] - torch.stack([logits_of(model, part)[1] for part in rest])
    assert distance(Explainer(model, "occlusion", fill="delete")(graph, 1).sum(1), expected) < 1e-3
    empty = Data(torch.zeros(1, WIDTH), torch.zeros(2, 0).long(), edge_attr=torch.zeros(0, 3))
    total = Explainer(model, "shap_kernel", fill="delete")(graph, 1).sum()
    assert total == pytest.approx(float(logits_of(model, graph)[1] - logits_of(model, empty)[1]), abs=1e-4)


def test_many_graphs_and_masks_share_a_model_call():
    model, calls = graph_model("paper"), []
    probe = Caller.of(model).board([random_graph(5 + at, at) for at in range(20)])[0].probe(list(range(20)))
    program = probe.engine.program().fused
    program.forward = lambda x, context, run=program.forward: calls.append(len(x)) or run(x, context)
    probe.masked(torch.rand(20, 10, probe.batch.width) < 0.5)
    assert len(calls) == 1 and calls[0] > 150


def test_a_large_graph_costs_its_own_memory_only():
    small, large = [random_graph(20, seed) for seed in range(200)], random_graph(5000)
    explain = Explainer(graph_model("paper"), "ig", steps=4)
    explain([large, *small])
    alone, mixed = (
        _peak_bytes(lambda g=g: explain(g), torch.device("cpu")) for g in ([large], [*small, large])
    )
    assert mixed < 1.5 * alone < 2 * 5000**2  # half of its dense adjacency
    result = compare(graph_model("gat"), [small[0], large], ["gradcam", "lrp"], ["fidelity"], fill="delete")
    assert set(result.scores["status"]) <= {"ok", "constant map"}


@pytest.mark.parametrize("name", [*PAPERS, "ig", "lrp", "lime"])
def test_single_atoms_salts_and_smiles_spellings(name):
    model = Stack(geometric.GCNConv, width=75).eval()
    explain = Explainer(model, name)
    maps = explain([Molecule(smiles) for smiles in ("C", "[Na+].[Cl-]", "CC(=O)[O-].[K+]", "OCN", "NCO")])
    assert [tuple(m.shape) for m in maps] == [(1, 75), (2, 75), (5, 75), (3, 75), (3, 75)]
    if name != "lime":
        torch.testing.assert_close(maps[3], maps[4].flip(0))


class Atoms(nn.Module):
    """As OGB's: a table for each column of integers."""

    def __init__(self, columns):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(4 + column, WIDTH) for column in range(columns))
        self.body = Stack(geometric.GCNConv)

    def embed(self, x):
        return self.tables[0](x) if x.ndim == 1 else sum(t(x[:, at]) for at, t in enumerate(self.tables))

    def forward(self, data):
        return self.body(self.embed(data.x), data.edge_index, data.batch)


@pytest.mark.parametrize("shape", [(7,), (7, 1), (7, 3)])
def test_integer_features_are_explained_at_their_embeddings(shape):
    model, graph = Atoms(shape[-1] if len(shape) > 1 else 1).eval(), random_graph(7)
    graph.x = torch.randint(4, shape)
    embedded = Data(model.embed(graph.x).detach(), graph.edge_index)
    for name in ("ig", "deeplift", "occlusion", "gradcam"):
        maps = Explainer(model, name)(graph, 1)
        assert maps.shape == shape
        expected = Explainer(model.body, name)(embedded, 1).sum(1)
        torch.testing.assert_close(maps.reshape(7, -1).sum(1), expected, atol=1e-5, rtol=1e-3)
    graph.x[0] = 9
    with pytest.raises(InputError):
        Explainer(model, "ig")(graph)


def test_a_model_that_mixes_graphs_or_caches_edges_gets_each_graph_on_its_own():
    mixing = Stack(geometric.GCNConv, norm=lambda width: geometric.LayerNorm(width, mode="graph")).eval()
    caching, graphs = graph_model("gcn"), some_graphs()
    plain = Explainer(caching, "ig")(graphs, 0)
    for conv in caching.convs:
        conv.cached = True
    logits_of(caching, graphs[0])
    torch.testing.assert_close(Explainer(caching, "ig")(graphs, 0), plain)
    for name in ("ig", "captum_ig"):
        maps = Explainer(mixing, name, steps=8)(graphs, 1)
        assert max(map(distance, maps, pyg_ig(mixing, graphs, steps=8))) < 1e-3


class Sized(Stack):
    def forward(self, x, edge_index, batch):
        return super().forward(x * (2 if edge_index.max() > 10 else 1), edge_index, batch)


def test_a_model_that_branches_on_its_graph_gets_gradients_and_no_rules():
    model, graphs = Sized(geometric.GCNConv).eval(), some_graphs()[::3]
    assert (
        max(map(distance, Explainer(model, "ig", steps=8)(graphs, 1), pyg_ig(model, graphs, steps=8))) < 1e-4
    )
    with pytest.raises(NotApplicable, match="reads a value"):
        Explainer(model, "lrp")(graphs)


class Custom(Stack):
    """Runs `step(self, states, edge_index, batch)` between its first layer and its head."""

    def __init__(self, step):
        super().__init__(geometric.GCNConv)
        self.step, self.top = step, geometric.TopKPooling(8)

    def forward(self, x, batch, edge_index):
        states = self.convs[0](x, edge_index).relu()
        return self.head(self.pool(*self.step(self, states, edge_index, batch)))


def write_to_a_slice(model, states, edge_index, batch):
    states = states.clone()
    states[:, :3] *= 3
    return states, batch


def write_to_a_view(model, states, edge_index, batch):
    states = states.clone()
    states.T[:3] *= 3
    return states, batch


STEPS = {
    "top-k": (lambda m, h, edges, batch: m.top(h, edges, batch=batch)[:4:3], None),
    "slice": (write_to_a_slice, None),
    "batch maximum": (lambda m, h, edges, batch: (h / (1 + h.max()), batch), None),
    "view": (write_to_a_view, "through a view"),
    "edgeless": (lambda m, h, edges, b: (m.convs[1](h, edges) if edges.numel() else h, b), "model"),
    "small": (lambda m, h, edges, batch: (h / min(len(h), 10), batch), "another path"),
}


@pytest.mark.parametrize("name", STEPS)
def test_unusual_forward_passes_get_their_own_answers_or_no_rules(name):
    step, refusal = STEPS[name]
    model, graphs = Custom(step).eval().requires_grad_(False), some_graphs()

    def logit(graph):
        return model(graph.x, torch.zeros(graph.num_nodes).long(), graph.edge_index)[0, 1]

    for graph, maps in zip(graphs, Explainer(model, "occlusion", fill="delete")(graphs, 1), strict=True):
        if graph.num_nodes > 1:
            rest = graph.subgraph(torch.arange(1, graph.num_nodes))
            assert maps[0].sum() == pytest.approx(float(logit(graph) - logit(rest)), abs=1e-5)
    with pytest.raises(NotApplicable, match=refusal) if refusal else contextlib.nullcontext():
        assert Explainer(model, "lrp")(graphs)[0].any()


def test_attentive_fp_is_complete():
    model, graph = geometric.AttentiveFP(WIDTH, 8, 2, 3, 2, 2).eval().requires_grad_(False), random_graph(7)
    ends = [
        model(x, graph.edge_index, graph.edge_attr, torch.zeros(7).long())[0, 1]
        for x in (graph.x, 0 * graph.x)
    ]
    assert Explainer(model, "deeplift")(graph, 1).sum() == pytest.approx(float(ends[0] - ends[1]), abs=1e-5)


class Weighted(Stack):
    def forward(self, x, edge_index, edge_weight=None, descriptors=None, batch=None):
        pooled = self.pool(self.convs[0](x, edge_index, edge_weight).relu(), batch)
        return self.head(pooled if descriptors is None else pooled * descriptors.view(-1, 8))


def test_optional_attributes_are_never_dropped():
    model, plain = Weighted(geometric.GCNConv).eval(), random_graph(8)
    rich = random_graph(8, edge_weight=torch.rand(20), descriptors=torch.rand(8))
    explain = Explainer(model, "input_x_gradient")
    for graph in (plain, rich, plain):
        x = graph.x.clone().requires_grad_()
        logit = model(x, graph.edge_index, graph.edge_weight, graph.get("descriptors"))[0, 1]
        torch.testing.assert_close(explain(graph, 1), graph.x * torch.autograd.grad(logit, x)[0])
    assert len(explain([random_graph(1, edges=0, descriptors=torch.rand(8)), rich])) == 2
    with pytest.raises(InputError, match=r"inputs\[0\].*'descriptors'"):
        explain([plain, rich])
    with pytest.raises(InputError, match="takes 'descriptors'"):
        explain([random_graph(8, descriptors=torch.rand(count)) for count in (16, 24)])


def test_integers_that_are_read_beside_their_tables_are_refused():
    graph = random_graph(7)
    graph.x = torch.zeros(7, 2).long()

    class Mixed(Atoms):
        def embed(self, x):
            return self.tables[0](x[:, 0]) + x[:, 1:]

    with pytest.raises(InputError, match="as they are"):
        Explainer(Mixed(1), "ig")(graph)


def test_inputs_come_as_one_graph_a_list_or_a_batch_and_the_model_stays_as_it_was():
    model, graphs = graph_model("gcn").train(), some_graphs()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    explain, batch = Explainer(model, "ig", baseline=torch.full([WIDTH], 0.5)), Batch.from_data_list(graphs)
    maps = explain(batch, 0)
    torch.testing.assert_close(maps, torch.cat(explain(graphs, 0)))
    torch.testing.assert_close(model.state_dict(), before)
    assert model.training
    logits = [
        logits_of(model.eval(), graphs[0], x).detach()[0] for x in (graphs[0].x, torch.full((7, WIDTH), 0.5))
    ]
    assert maps[:7].sum() == pytest.approx(float(logits[0] - logits[1]), abs=0.01)
    made = compare(model, graphs, ["ig"], ["fidelity"], control=False).scores["value"]
    for given in (Explainer(model, "ig")(batch), Explainer(model, "ig")(graphs)):
        scored = xaibench.score(model, batch, {"mine": given}, control=False).scores["value"]
        assert list(scored) == pytest.approx(list(made), abs=1e-5)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (Data(torch.rand(3, WIDTH), torch.tensor([[0], [3]])), "node 3"),
        (Data(torch.rand(3, WIDTH), torch.tensor([[0, 1], [1, 2], [2, 0]])), r"\[2, edges\]"),
        (Data(torch.full((3, WIDTH), torch.nan)), "NaN"),
        (Data(torch.rand(0, WIDTH)), "no nodes"),
        (Data(torch.rand(3, 2)), "2 features"),
        (Data(edge_index=torch.tensor([[0], [1]])), "node features"),
        (Data(torch.rand(2, WIDTH), batch=torch.arange(2)), "several graphs"),
        (HeteroData(), "one type of node"),
        (Molecule("C1CC"), "RDKit rejects"),
        ("CCO", "not one graph"),
    ],
)
def test_a_bad_graph_is_named(graph, message):
    with pytest.raises(InputError, match=rf"inputs\[1\].*{message}"):
        Explainer(graph_model("gcn"), "ig")([random_graph(5), graph])


def test_a_model_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match="per node"):
        Explainer(geometric.GCN(WIDTH, 8, 2), "ig")(random_graph(5))
    with pytest.raises(InputError, match="75 float features"):
        Explainer(graph_model("gcn"), "ig")(Molecule("CCO"))
    with pytest.raises(InputError, match="needs 'edge_attr'"):
        Explainer(graph_model("edges"), "ig")(simple_graph()[0])


@pytest.mark.parametrize("seed", range(5))
def test_auroc_is_sklearns(seed):
    torch.manual_seed(seed)
    graphs = [random_graph(nodes, nodes, node_mask=torch.arange(nodes) % 3 == 0) for nodes in (5, 12, 40)]
    maps = [torch.randint(-2, 3, (graph.num_nodes,)).float() for graph in graphs]
    graphs.append(random_graph(4, node_mask=torch.ones(4)))
    scores = xaibench.score(
        graph_model("gcn"), graphs, {"m": [*maps, torch.rand(4)]}, ["auroc"], control=False
    )
    expected = [roc_auc_score(graph.node_mask, own) for graph, own in zip(graphs, maps, strict=False)]
    assert list(scores.scores["value"][:3]) == pytest.approx(expected)
    assert scores.scores["status"].iloc[3].startswith("undefined")


def test_popes_fidelity_removes_each_class_in_turn():
    model, graphs = graph_model("gin").requires_grad_(False), [random_graph(8, seed) for seed in range(12)]
    maps = [[torch.randn(8) for _ in graphs] for _ in range(2)]
    expected = []
    for graph, *own in zip(graphs, *maps, strict=True):
        graph.x = 8 * graph.x - 4
        graph.y = logits_of(model, graph).argmax()
        left = [graph.x * (scores <= 0.01 * torch.stack(own).max())[:, None] for scores in own]
        expected.append(sum(bool(logits_of(model, graph, x).argmax() != graph.y) for x in left) / 2)
    metric = {"name": "occlusion_fidelity", "classes": "both"}
    result = xaibench.score(model, graphs, {"m": maps[0]}, [metric], rival_maps={"m": maps[1]}, control=False)
    assert list(result.scores.query("metric == 'occlusion_fidelity'")["value"]) == expected
    assert 0.5 in expected and result.manifest["boards"][0]["accuracy"] == 1


def test_randomising_a_layer_leaves_the_layers_inside_it():
    model = Caller.of(graph_model("gcn")).board(some_graphs())[0].model
    other = model.randomised(["convs.1"], 0).module.model.convs[1]
    assert torch.equal(other.lin.weight, model.module.model.convs[1].lin.weight)
    assert not torch.equal(other.bias, model.module.model.convs[1].bias)
