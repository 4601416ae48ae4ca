"""Readers of molecules and graphs, their splits, and what is left out."""

import gzip
import json
import shutil
import zipfile
from functools import partial
from pathlib import Path

import pytest
import torch
from rdkit import Chem
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles
from torch_geometric.data import Data
from torch_geometric.datasets import TUDataset

from tests.graphs import random_graph, renumbered, scenes
from xaibench import InputError, LeftOut, Molecule, Sample
from xaibench.core.caches import cache_folder
from xaibench.errors import NotApplicable
from xaibench.harness.planning.splits import divide
from xaibench.modalities.content import check_graph
from xaibench.modalities.graph import collections, molecule_sets
from xaibench.modalities.graph.collections import tu_dataset
from xaibench.modalities.graph.molecule_sets import smiles_file
from xaibench.modalities.graph.molecules import matching_atoms, pattern
from xaibench.modalities.graph.scenes import visual_genome

TABLE = "name,smiles,label\nethanol,CCO,0\n"
TABLE += "phenol,Oc1ccccc1,1\nbroken,C1CC,1\nunmeasured,CCN,\nsalt,[Na+].[Cl-],0\n"


def kept(rows):
    return [row for row in rows if isinstance(row, Sample)]


def test_atom_features():
    x = Molecule("c1cc[nH]c1C(=O)[O-].[Xe]").graph().x
    assert x.shape == (9, 75)
    columns = [row.nonzero()[:, 0].tolist() for row in x]
    assert columns[0] == [0, 46, 56, 65, 69, 71]  # carbon, degree 2, one implicit H, sp2, aromatic, one H
    assert columns[3] == [1, 46, 55, 65, 69, 71]  # its H is written out, so not implicit
    assert x[7, 62] == -1 and x[8, 43] == 1
    assert Molecule("CCO").graph().edges.T.tolist() == [[0, 1], [1, 0], [1, 2], [2, 1]]


@pytest.mark.parametrize(
    "saved",
    [
        TABLE,
        TABLE.replace(",", ";").replace("smiles", "SMILES").replace(";1\n", ";1,0\n"),
        "My assay\n\n" + TABLE.replace(",", "\t").replace("\n", "\r\n") + "\r\n\t\t\r\n",
        TABLE.replace("CCN,", "CCN,NA"),
        TABLE.replace("CCN,", "CCN,-"),
        "\ufeff" + TABLE.replace("CCN,", "CCN,NaN").replace(",0\n", ", 0.0\n"),
    ],
)
def test_a_table_lists_what_it_leaves_out(saved, tmp_path):
    (tmp_path / "assay.csv").write_text(saved, newline="")
    assert smiles_file(path=tmp_path / "assay.csv", truth="c1ccccc1") == [
        Sample("1", Molecule("CCO", []), "0"),
        Sample("2", Molecule("Oc1ccccc1", range(1, 7)), "1"),
        LeftOut("3", "RDKit rejects it: C1CC (not valid SMILES)"),
        LeftOut("4", "its label is blank: CCN"),
        Sample("5", Molecule("[Na+].[Cl-]", []), "0"),
    ]


def test_smi_files_and_odd_cells(tmp_path):
    with gzip.open(tmp_path / "library.smi.gz", "wt") as file:
        file.write("SMILES Name\nCCO ethyl alcohol\n\n# a comment\nCN(C)(C)(C)C\n")
    first, second = smiles_file(path=tmp_path / "library.smi.gz")
    assert first == Sample("1", Molecule("CCO")) and "valence" in second.reason
    (tmp_path / "odd.csv").write_text("smiles,id\nC C,1\n,2\nCCé,3\nC,4\n")
    assert [type(row) for row in smiles_file(path=tmp_path / "odd.csv")] == [LeftOut] * 3 + [Sample]


def test_bad_tables_say_what_to_do(tmp_path):
    (path := tmp_path / "assay.csv").write_text(TABLE.replace("smiles", "structure"))
    with pytest.raises(InputError, match="smiles_column"):
        smiles_file(path=path)
    (tmp_path / "potency.csv").write_text("smiles,label\nCCO,5.1\nCCN,6.25\n")
    with pytest.raises(InputError, match="measurements"):
        smiles_file(path=tmp_path / "potency.csv")
    with pytest.raises(InputError, match="no SMARTS"):
        smiles_file(path=path, smiles_column="structure", truth="c1(")


def test_a_scaffold_split_shares_no_scaffold_whatever_the_files_order(tmp_path):
    smiles = [sample.data.smiles for sample in kept(molecule_sets.benzene())[:400]]
    splits = []
    for order in (smiles, smiles[::-1]):
        (tmp_path / "some.smi").write_text("\n".join(order))
        splits.append(
            {s.data.smiles: s.split for s in smiles_file(path=tmp_path / "some.smi", split="scaffold")}
        )
    train, test = (
        {MurckoScaffoldSmiles(s) for s in smiles if splits[0][s] == part} for part in ("train", "test")
    )
    assert splits[0] == splits[1] and not train & test
    assert list(splits[0].values()).count("test") == 40


def test_no_spelling_or_numbering_of_a_test_sample_is_trained_on():
    spellings = [("OCC", "CCO"), ("C[C@H](N)O", "C[C@@H](N)O"), ("C1=CC=CC=C1", "c1ccccc1")]
    pairs = [tuple(map(Molecule, pair)) for pair in spellings]
    pairs += [(graph := random_graph(8), renumbered(graph)[0])]
    samples = [
        Sample(f"{at} {split}", data, split if at else 0, split)
        for at, pair in enumerate(pairs)
        for data, split in zip(pair, ("train", "test"), strict=True)
    ]
    other = graph.clone()
    other.edge_attr[0] += 1
    splits = divide([*samples, Sample("other", other, 0, "train")], 0, to_train=True)
    assert [sample.id for sample in splits.train] == ["other"] and len(splits.test) == splits.repeats == 4
    assert splits.conflicts == 3


def test_benzene_is_labelled_by_its_rings():
    for sample in kept(molecule_sets.benzene())[:300]:
        molecule = Chem.MolFromSmiles(sample.data.smiles)
        rings = [ring for ring in molecule.GetRingInfo().AtomRings() if len(ring) == 6]
        plain = [
            ring
            for ring in rings
            if all(a.GetIsAromatic() and a.GetSymbol() == "C" for a in map(molecule.GetAtomWithIdx, ring))
        ]
        assert set(sample.data.marked) == {atom for ring in plain for atom in ring}
        assert sample.label == ("present" if plain else "absent")


def test_moleculenet_is_downloaded_once(tmp_path, monkeypatch, server):
    folder, address = tmp_path / "site", server
    with gzip.open(folder / "tox21.csv.gz", "wt") as file:
        file.write("NR-AR,NR-ER,smiles\n1,0,CCO\n0,,CCN\n0,1,CCC\n")
    monkeypatch.setattr(molecule_sets, "MOLECULENET", address + "/")
    first = molecule_sets.tox21(tmp_path / "nowhere")
    assert [getattr(row, "label", None) for row in first] == ["inactive", None, "toxic"]
    (folder / "tox21.csv.gz").unlink()
    assert [row.label for row in molecule_sets.tox21(tmp_path, task="NR-AR")] == [
        "toxic",
        "inactive",
        "inactive",
    ]


@pytest.fixture
def archive(tmp_path):
    """A triangle, a pair, and last a lone node."""
    files = {
        "A": "1, 2\n2, 1\n2, 3\n3, 2\n1, 3\n3, 1\n4, 5\n5, 4\n",
        "graph_indicator": "1\n1\n1\n2\n2\n3\n",
        "graph_labels": "-1\n1\n1\n",
        "node_labels": "0\n1\n2\n0\n0\n1\n",
        "node_attributes": "".join(f"{value}, 1.5\n" for value in range(6)),
        "edge_labels": "0\n0\n1\n1\n0\n0\n1\n1\n",
        "edge_gt": "0\n0\n1\n1\n0\n0\n1\n1\n",
    }
    with zipfile.ZipFile(tmp_path / "TOY.zip", "w") as file:
        for name, content in files.items():
            file.writestr(f"TOY/TOY_{name}.txt", content)
        file.writestr("__MACOSX/TOY/._TOY_A.txt", "")
    return tmp_path / "TOY.zip"


@pytest.mark.parametrize("attributes", [False, True])
def test_a_tu_archive_gives_what_pyg_gives(archive, tmp_path, attributes):
    shutil.unpack_archive(archive, tmp_path / "unpacked")
    shutil.copytree(tmp_path / "unpacked" / "TOY", tmp_path / "pyg" / "TOY" / "raw")
    theirs = TUDataset(tmp_path / "pyg", "TOY", use_node_attr=attributes)
    for path in (archive, tmp_path / "unpacked"):
        ours = tu_dataset(path=path, attributes=attributes, truth_class=0, node_names=["C", "N", "O"])
        assert [sample.label for sample in ours] == [0, 1, 1] and ours[2].data.num_edges == 0
        for at in range(2):  # PyG loses the last graph, which has no edges
            for name in ("x", "edge_index", "edge_attr"):
                assert torch.equal(ours[at].data[name], theirs[at][name])
        assert ours[0].data.node_mask.tolist() == [0, 1, 1] and "node_mask" not in ours[1].data
        assert ours[0].data.node_names == ["C", "N", "O"]


def test_tu_files_as_editors_save_them(archive, tmp_path):
    shutil.unpack_archive(archive, folder := tmp_path / "données [2]")
    for file in (folder / "TOY").iterdir():
        file.write_bytes(file.read_text().strip().replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    for edited, clean in zip(tu_dataset(path=folder), tu_dataset(path=archive), strict=True):
        torch.testing.assert_close(edited.data.to_dict(), clean.data.to_dict())


def test_a_tu_archive_writes_nothing_outside_its_folder(archive, tmp_path, monkeypatch):
    (tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "a" / "b"))
    with zipfile.ZipFile(archive, "a") as file:
        for name in ("../escaped", "TOY/../../../escaped", str(tmp_path / "escaped")):
            file.writestr(name, "")
    assert len(tu_dataset(path=archive)) == 3 and not list(tmp_path.rglob("escaped"))


def test_graphs_beyond_the_limits_are_left_out(tmp_path):
    (tmp_path / "long.smi").write_text("CCO\n" + "C" * 50_000)
    assert "longer than 5,000 characters" in smiles_file(path=tmp_path / "long.smi")[1].reason
    for nodes, edges in ((100_001, 1), (2, 2_000_001)):
        with pytest.raises(NotApplicable, match=f"beyond the limits .* it has {nodes:,} and {edges:,}"):
            check_graph(Data(torch.ones(nodes, 1), torch.zeros(2, edges, dtype=torch.long)))


def test_pyg_keeps_neither_half_a_download_nor_a_pickle(archive, tmp_path, monkeypatch):
    def download(self):
        for member in zipfile.Path(archive, "TOY/").iterdir():
            text = member.read_text()
            Path(self.raw_dir, member.name).write_text(text[: len(text) // 2] if broken else text)
        if broken:
            raise ConnectionError

    monkeypatch.setattr(TUDataset, "download", download)
    load = partial(collections.pyg, cache_folder() / "pyg", dataset="TUDataset", arguments={"name": "TOY"})
    broken = True
    with pytest.raises(ConnectionError):
        load()
    for broken in (False, True):  # noqa: B007 (the second time, nothing is downloaded)
        assert [sample.data.num_nodes for sample in load()[:2]] == [3, 2]
    assert {file.suffix for file in cache_folder().rglob("*") if file.is_file()} == {".txt"}


def test_a_broken_tu_archive_is_refused(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path / "unpacked")
    (tmp_path / "unpacked" / "TOY" / "TOY_graph_labels.txt").write_text("1\n0\n")
    with pytest.raises(InputError, match="2 labels for 3 graphs"):
        tu_dataset(path=tmp_path / "unpacked")
    (tmp_path / "text.zip").write_text("no archive")
    with pytest.raises(InputError, match=r"text\.zip"):
        tu_dataset(path=tmp_path / "text.zip")


def test_any_pyg_data_set(tmp_path):
    samples = collections.pyg(tmp_path, dataset="FakeDataset", arguments={"num_graphs": 5, "num_classes": 2})
    assert len(samples) == 5 and all(sample.label == int(sample.data.y) for sample in samples)
    several = [random_graph(3, y=torch.tensor([[1.0, torch.nan]]))]
    assert [collections.as_samples(several, task)[0].label for task in (0, 1)] == [1, None]
    with pytest.raises(InputError, match="task"):
        collections.as_samples(several)
    with pytest.raises(InputError, match="TUDataset"):
        collections.pyg(tmp_path, dataset="TuDataset")


def test_scene_keywords_define_the_class_and_are_withheld(tmp_path):
    def scene(number, *names):
        objects = [{"object_id": 10 + at, "names": own.split("/")} for at, own in enumerate(names)]
        links = [{"subject_id": 10, "object_id": other} for other in (11, 11, 10, 99)]
        return {"image_id": number, "objects": objects, "relationships": links}

    listed = [
        scene(1, "Desk", "kitchen table", "lamp/Rooms"),
        scene(2, "desk", "SKIES", "broom"),
        scene(3, "sky", "floor"),
        scene(4, "mushroom"),
    ]
    (tmp_path / "scene_graphs.json").write_text(json.dumps(listed))
    first, second, both, neither = visual_genome(tmp_path)
    assert (first.label, second.label) == ("indoor", "outdoor")
    assert "several" in both.reason and "no class" in neither.reason
    assert [s.data.x.float().argmax(1).tolist() for s in (first, second)] == [[1, 0, 0], [1, 0, 2]]
    assert first.data.edge_index.tolist() == [[0, 1], [1, 0]]
    own = visual_genome(tmp_path, classes={"tidy": ["broom"], "wild": ["mushroom"]})
    assert [sample.label for sample in kept(own)] == ["tidy", "wild"]


def test_scene_graphs_are_downloaded_as_an_archive(tmp_path, monkeypatch, server):
    folder, address = tmp_path / "site", server
    with zipfile.ZipFile(folder / "scene_graphs.json.zip", "w") as file:
        file.writestr("scene_graphs.json", json.dumps(scenes(6)))
    monkeypatch.setattr("xaibench.modalities.graph.scenes.SCENE_GRAPHS", f"{address}/scene_graphs.json.zip")
    assert len(kept(visual_genome(tmp_path / "nowhere"))) == 6
    (tmp_path / "scene_graphs.json").write_text('[{"image_id": 1}]')
    with pytest.raises(InputError, match="not a list of Visual Genome"):
        visual_genome(tmp_path)


@pytest.mark.parametrize(
    ("name", "rows", "rejected", "blank"),
    [("bbbp", 2050, 11, 0), ("bace", 1513, 0, 0), ("tox21", 7831, 7, 1638)],
)
def test_real_moleculenet(data, name, rows, rejected, blank):
    found = getattr(molecule_sets, name)(data / name)
    reasons = [row.reason.partition(":")[0] for row in found if isinstance(row, LeftOut)]
    assert (len(found), reasons.count("RDKit rejects it"), reasons.count("its label is blank")) == (
        rows,
        rejected,
        blank,
    )
    splits = divide(kept(found), 0, to_train=True)
    train, test = ({Chem.CanonSmiles(s.data.smiles, 0) for s in part} for part in (splits.train, splits.test))
    assert len(test) > 140 and not train & test
    if name != "tox21":
        assert not {s.data.scaffold for s in splits.train} & {s.data.scaffold for s in splits.test}


def test_real_mutagenicity_marks_nitro_and_amino_groups(data):
    samples = collections.mutagenicity(data / "mutagenicity")
    assert len(samples) == 4337 and sum(sample.label == "mutagen" for sample in samples) == 2401
    marked = [s.data for s in samples if "node_mask" in s.data]
    assert {g.node_names[node] for g in marked for node in g.node_mask.nonzero()[:, 0]} == {"N", "O", "H"}


def test_real_scene_graphs(data):
    rows = visual_genome(data / "visual_genome")
    assert [getattr(row, "label", None) for row in rows[:4]] == ["outdoor", "outdoor", "indoor", "indoor"]
    street = rows[0].data
    assert len(rows) == 10 and street.num_nodes == 40 and street.is_undirected() and street.num_edges > 40
    assert (
        street.x[street.node_names.index("(street)"), 0] and not street.x[street.node_names.index("clock"), 0]
    )


def test_real_benzene_labels_follow_the_truth_pattern(data):
    rows = kept(smiles_file(path=data / "benzene" / "benzene_smiles.csv.gz", truth="c1ccccc1"))
    assert len(rows) == 12_000 and all(bool(row.data.marked) == (row.label == "1") for row in rows)


def test_a_pattern_marks_all_of_a_polymer():
    assert sorted(matching_atoms("CO" * 1200, pattern("O"))) == list(range(1, 2400, 2))
