"""Suites, pictures and the substructure analysis, on generated molecules and scenes."""

import io
import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from rdkit import Chem
from sklearn.metrics import roc_auc_score
from torch_geometric.nn import global_add_pool

import xaibench
from tests.conftest import edit
from tests.graphs import graph_model, random_graph, scenes
from xaibench import InputError, Molecule
from xaibench.analyses.substructures import fragments
from xaibench.harness.arguments.caller import Caller
from xaibench.modalities.graph.draw import WIDTH

GCN = "{name: gcn, widths: [16, 16], epochs: 12, learning_rate: 0.02}"
SUITE = f"""\
name: assay
samples: 12
datasets:
  - {{name: smiles_file, path: assay.csv, truth: "C(=O)O"}}
models: [{GCN}]
methods: [gradcam, {{name: ig, steps: 8}}]
metrics: [auroc, fidelity, occlusion_fidelity]
"""
OWN_MODEL = """\
import torch, xaibench
from torch_geometric import nn
from torch_geometric.utils import from_smiles

from tests.graphs import Stack, random_graph


class Mine(Stack):
    def forward(self, data):
        return super().forward(data.x.float(), data.edge_index, data.batch)


def mine():
    return xaibench.Classifier(Mine(nn.GCNConv, width=9, classes=2), preprocess=from_smiles)


def plain():
    return Stack(nn.SAGEConv)


@xaibench.dataset("blobs")
def blobs():
    graphs = [random_graph(4 + at, at, y=torch.tensor([at % 3])) for at in range(5)]
    graphs[2].x[0, 0] = torch.nan
    return graphs
"""


@pytest.fixture
def assay(tmp_path):
    """Acids are active."""
    starts, middles = (
        ["C", "CC(C)", "N", "Cl", "c1ccccc1", "C1CC1"],
        ["C", "CC", "CCC", "CSC", "CC(F)", "CNC"],
    )
    ends = {"C(=O)O": "active", "C#N": "dull", "Br": "dull", "C": "dull"}
    rows = [f"{a}{b}{end},{ends[end]}" for a, b, end in itertools.product(starts, middles, ends)]
    flawed = ["<b>C1CC,dull", *(f"{'O' * count}," for count in range(1, 8))]
    (tmp_path / "assay.csv").write_text("\n".join(["smiles,label", *rows, *flawed]))
    (tmp_path / "assay.yaml").write_text(SUITE)
    return tmp_path / "assay.yaml"


def tint(png, panel):
    """How many of a panel's pixels are clearly red, and clearly blue."""
    pixels = np.asarray(Image.open(io.BytesIO(png)).convert("RGB")).astype(int)[:, panel * WIDTH :][:, :WIDTH]
    lead = pixels[..., 0] - pixels[..., 2]
    return int((lead > 60).sum()), int((lead < -60).sum())


def test_a_suite_trains_once_finds_the_truth_and_lists_what_is_left_out(assay, command):
    from mlflow import MlflowClient

    status, output = command("run", assay)
    assert status == 0 and "Training gcn" in output and "AUC 1.000" in output
    assert (
        "Left out sample 145: RDKit rejects it" in output
        and "7 samples (146, 147, 148, 149, 150, …)" in output
    )
    result = xaibench.Result.load("results/assay")
    (facts,), report = result.manifest["boards"], Path("results/assay/report.html").read_text()
    assert list(facts["left_out"]) == list(map(str, range(145, 153)))
    assert "152: its label is blank: OOOOOOO" in report and "<b>C1CC" not in report
    means = result.leaderboard.query("metric == 'auroc'").set_index("method")["mean"]
    assert means["ig"] > 0.9 and means["gradcam"] > 0.8
    picture = result.picture("gradcam", result.pictures["sample"].iloc[0])
    assert Image.open(io.BytesIO(picture)).width == 2 * WIDTH and tint(picture, 0)[0] > 100
    client = MlflowClient(f"sqlite:///{Path('results/mlflow.db').resolve()}")
    run = client.search_runs([client.get_experiment_by_name("assay").experiment_id])[0]
    assert (
        run.data.metrics["model_test_auc"] == 1
        and len(client.list_artifacts(run.info.run_id, "heatmaps")) == 4
    )
    status, output = command("run", assay, "--no-track")
    assert status == 0 and "Training" not in output and "Computed: nothing" in output


def test_training_is_seeded_and_its_auc_is_sklearns(assay, tmp_path):
    import shutil

    edit(assay, "epochs: 12, learning_rate: 0.02", "epochs: 1, learning_rate: 0.0001")
    seen = []

    @xaibench.metric("lead")
    def lead(probe, scores):
        logits = probe.model.module(probe.x, probe.batch.context)
        seen.extend(zip(probe.batch.labels.tolist(), (logits[:, 1] - logits[:, 0]).tolist(), strict=True))
        return logits[:, 0]

    first = xaibench.run(assay, samples=999, methods=["random"], metrics=["lead"], track=False)
    auc = first.manifest["boards"][0]["quality"]["classifiers"]["model"]["auc"]
    assert auc == pytest.approx(roc_auc_score(*zip(*seen, strict=True))) and auc < 1
    shutil.rmtree(tmp_path / "cache")
    again = xaibench.run(assay, samples=1, methods=["random"], metrics=["lead"], track=False)
    assert again.manifest["boards"][0]["weights_hash"] == first.manifest["boards"][0]["weights_hash"]


def test_own_models_featurisers_and_data_sets(assay, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_MODEL)
    result = xaibench.run(assay, models=["mine.py:mine"], methods=["lrp", "cam"], track=False)
    assert not result.failed
    assert (result.leaderboard.query("metric == 'fidelity'")["n"] == 12).all()
    assay.write_text("{datasets: [{name: benzene, labels: false}], models: [mine.py:mine], methods: [cam]}")
    assert xaibench.run(assay, samples=2, metrics=["fidelity"], track=False).predictions["label"].isna().all()
    assay.write_text("{plugins: [mine.py], datasets: [blobs], models: [mine.py:plain], methods: [lrp]}")
    result = xaibench.run(assay, metrics=["fidelity"], track=False)
    assert result.manifest["boards"][0]["left_out"] == {"2": "it holds NaN or infinity"}
    assert sorted(result.predictions["label"]) == [0, 0, 1, 1] and not result.failed


def test_generated_scenes_are_classified_by_what_remains_without_the_keywords(tmp_path):
    (tmp_path / "scene_graphs.json").write_text(json.dumps(scenes(160)))
    suite = f"{{datasets: [{{name: visual_genome, path: .}}], models: [{GCN}], methods: [ig], samples: 24}}"
    (tmp_path / "scenes.yaml").write_text(suite)
    result = xaibench.run("scenes.yaml", metrics=["fidelity"], track=False)
    assert result.manifest["boards"][0]["quality"]["classifiers"]["model"]["auc"] > 0.95
    fidelity = result.leaderboard.query("metric == 'fidelity'").set_index("method")
    assert fidelity["low"]["ig"] > fidelity["high"]["random"]


@pytest.mark.parametrize(
    "graph", [Molecule("CC(=O)[O-].[K+]"), Molecule("C"), random_graph(9), random_graph(400)]
)
def test_pictures_put_both_classes_on_one_scale(graph):
    from torch_geometric.nn import GCNConv

    from tests.graphs import Stack

    model = Stack(GCNConv, width=75) if isinstance(graph, Molecule) else graph_model("gcn")
    one = Caller.of(model).board(graph)[0].load([0])
    ones = torch.ones_like(one.x[0])
    picture = one.modality.draw_classes(one, [("$a$", ones), ("b", -ones), ("c", ones / 50)])
    (red, no_blue), (no_red, blue), pale = (tint(picture, panel) for panel in range(3))
    assert red > 100 and blue > 100 and no_red == no_blue == 0 and pale == (0, 0)


def test_explain_draws_smiles_files_and_a_data_sets_own_graphs(assay, command, tmp_path):
    (tmp_path / "two.smi").write_text("CCC(=O)O\nCCBr\n")
    sizes = []
    for inputs in (["CCC(=O)O", "C/C=C/Br"], ["two.smi"], ["--samples", "2"]):
        status, output = command(
            "explain", GCN, *inputs, "--dataset", "assay.csv", "--methods", "gradcam,lrp"
        )
        assert status == 0 and "Wrote explanation.png" in output
        sizes.append(Image.open("explanation.png").size)
    assert len(set(sizes)) == 1
    status, output = command("explain", GCN, "CCO", "C1CC", "--dataset", "assay.csv", "--target", "active")
    assert "input 2: not applicable: RDKit rejects it" in output
    assert command("explain", GCN)[0] == 2


def test_fragments_are_connected_and_spelled_one_way():
    found = set()
    for smiles in ("OC(=O)c1cc[nH]c1.CC[N+](C)(C)C", "C[N+](C)(C)CC.[nH]1cc(C(O)=O)cc1"):
        molecule = Chem.MolFromSmiles(smiles)
        atoms = [
            at
            for query in ("C(=O)O", "c[nH]c", "[N+][CH2]")
            for at in molecule.GetSubstructMatch(Chem.MolFromSmarts(query))
        ]
        own = fragments(molecule, atoms)
        assert len(own) == 3 and all(molecule.HasSubstructMatch(Chem.MolFromSmarts(f)) for f in own)
        found |= own.keys()
        assert sorted(at for part in own.values() for at in part) == sorted(atoms)
    assert len(found) == 3 and fragments(Chem.MolFromSmiles("CCO"), [0, 2]) == {}
    cis, trans = (fragments(Chem.MolFromSmiles(smiles), range(4)) for smiles in (r"C/C=C\C", "C/C=C/C"))
    assert cis == trans == {"C-C=C-C": [0, 1, 2, 3]}


def test_substructures_count_as_the_paper_does(assay):
    @xaibench.method("acid_and_sulphur")
    def acid_and_sulphur(probe):
        scores = torch.zeros(len(probe), probe.batch.width)
        for row, graph in zip(scores, probe.batch.sources, strict=True):
            for query in ("C(=O)O", "S[CH2]"):
                row[list(Chem.MolFromSmiles(graph.smiles).GetSubstructMatch(Chem.MolFromSmarts(query)))] = 1
        return scores

    model = {"name": "gcn", "widths": [16, 16], "epochs": 12, "learning_rate": 0.02}
    analysis = xaibench.substructures(
        model, "assay.csv", method="acid_and_sulphur", target="active", min_count=1
    )
    table = pd.read_csv("assay.csv").dropna()[:144]
    molecules = {Chem.CanonSmiles(smiles): label for smiles, label in table.itertuples(index=False)}
    for row in analysis.table.itertuples():
        query = Chem.MolFromSmarts(row.fragment)
        labels = [label for s, label in molecules.items() if Chem.MolFromSmiles(s).HasSubstructMatch(query)]
        assert (row.positive, row.negative) == (labels.count("active"), labels.count("dull"))
        assert row.explained_share == row.explained / len(labels) <= 1
    acid = analysis.table[analysis.table["atoms"] == 3].iloc[0]
    assert (
        Chem.CanonSmiles(acid["fragment"]) == "O=CO"
        and acid["positive_share"] == 1
        and acid["explained"] > 25
    )
    assert list(analysis.table["explained_share"]) == sorted(analysis.table["explained_share"], reverse=True)


def test_a_fragment_s_drop_is_the_model_s_own_answer_without_its_atoms():
    class CountsOxygen(torch.nn.Module):
        def forward(self, x, edge_index, batch):
            oxygens = global_add_pool(x[:, oxygen : oxygen + 1], batch)
            return torch.cat([torch.ones_like(oxygens), oxygens], dim=1)

    ethanol = xaibench.Molecule("CCO").to_data().x
    oxygen = int((ethanol[2] > ethanol[:2].sum(0)).nonzero()[0])
    xaibench.method("ends")(lambda probe: torch.tensor([[1.0, 1, 0, 1, 1, 1]]).expand(len(probe), -1))
    acid = xaibench.Molecule("CCCC(=O)O").to_data()
    acid.y, acid.smiles = torch.tensor([1]), "CCCC(=O)O"
    table = xaibench.substructures(CountsOxygen(), [acid], method="ends", min_count=1).table.set_index(
        "atoms"
    )
    left = torch.tensor([1.0, 0, -1]).sigmoid()  # with two, one and no oxygen
    assert table["drop"].to_dict() == pytest.approx({2: 0, 3: float(left[0] - left[2])}, abs=1e-6)
    assert 0 < table["random_drop"][2] < table["random_drop"][3] < table["drop"][3]
    assert not table["relied_on"].any()  # one molecule shows nothing


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, ["CCCC(=O)O"]), ({"threshold": 0.5}, []), ({"threshold": 0.5, "radius": 1}, ["O=CO"])],
)
def test_faint_atoms_can_be_dropped_and_lone_ones_joined(settings, expected):
    class Convinced(torch.nn.Module):
        def forward(self, x, edge_index, batch):
            return global_add_pool(x, batch).sum(1, keepdim=True) * torch.tensor([0.0, 1])

    xaibench.method("oxygens")(lambda probe: torch.tensor([[1.0, 1, 1, 1, 9, 9]]).expand(len(probe), -1))
    acid = xaibench.Molecule("CCCC(=O)O").to_data()
    acid.y, acid.smiles = torch.tensor([1]), "CCCC(=O)O"
    found = xaibench.substructures(Convinced(), [acid], method="oxygens", min_count=1, **settings)
    assert list(map(Chem.CanonSmiles, found.table["fragment"])) == expected
    assert any("`radius`" in remark for remark in found.remarks) == (not expected)


def test_the_substructures_command(assay, command):
    arguments = ["analyse", "substructures", GCN, "assay.csv", "--min-count", "5"]
    status, output = command(*arguments)
    assert status == 0 and "rightly predicted to be active" in output
    best = pd.read_csv("results/analyses/substructures.csv")["fragment"][0]
    assert Chem.MolFromSmiles(best, sanitize=False).HasSubstructMatch(Chem.MolFromSmarts("C=O"))
    assert Image.open("results/analyses/substructures.png").width > 1000
    assert "did you mean 'active'" in command(*arguments, "--target", "activ")[1]
    with pytest.raises(InputError, match="no molecule"):
        xaibench.substructures(graph_model("gcn"), [random_graph(5, y=torch.tensor(1))])
