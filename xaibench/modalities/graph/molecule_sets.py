"""Data sets of molecules, read from SMILES."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from xaibench.core.data import LeftOut, Sample
from xaibench.core.registry import dataset
from xaibench.core.seeds import derive_seed
from xaibench.errors import InputError, NotApplicable
from xaibench.modalities.cells import read_labels, read_split
from xaibench.modalities.download import locate
from xaibench.modalities.graph.molecules import Molecule, matching_atoms, parse, pattern
from xaibench.modalities.records import Record, has_column, naming, read_records, read_utf8

MOLECULENET = "https://deepchemdata.s3-us-west-1.amazonaws.com/datasets/"
TEST_SHARE = 0.1  # of a scaffold split
Split = Literal["scaffold", "random"]
Rows = list[Sample | LeftOut]


@dataset("smiles_file")
def smiles_file(
    *,
    path: Path,
    smiles_column: str = "smiles",
    label_column: str | None = None,
    split_column: str | None = None,
    split: Split = "random",
    truth: str | None = None,
    labels: bool = True,
) -> Rows:
    """Your CSV, TSV, JSON Lines or .smi file at `path`, with a molecule per row."""
    with naming("smiles_file", path, "smiles"):
        rows = read_molecules(path, smiles_column, label_column, split_column, truth, labels)
    if split == "scaffold" and any(isinstance(row, Sample) and row.split for row in rows):
        raise InputError(f"{path} has a split column of its own, so it cannot be split by scaffold")
    # A file may be sorted by label, so its order must not decide.
    return by_scaffold(rows, lambda scaffold, _: derive_seed(scaffold)) if split == "scaffold" else rows


@dataset("bbbp", locates=True)
def bbbp(folder: Path, *, split: Split = "scaffold") -> Rows:
    """MoleculeNet's BBBP: does a molecule pass the blood-brain barrier?"""
    return _moleculenet("bbbp", folder, "BBBP.csv", "smiles", "p_np", ("impermeable", "permeable"), split)


@dataset("bace", locates=True)
def bace(folder: Path, *, split: Split = "scaffold") -> Rows:
    """MoleculeNet's BACE: does a molecule inhibit beta-secretase 1?"""
    return _moleculenet("bace", folder, "bace.csv", "mol", "Class", ("inactive", "inhibitor"), split)


@dataset("tox21", locates=True)
def tox21(folder: Path, *, task: str = "NR-ER", split: Split = "random") -> Rows:
    """MoleculeNet's Tox21: is a molecule active in one of 12 toxicity assays?"""
    return _moleculenet("tox21", folder, "tox21.csv.gz", "smiles", task, ("inactive", "toxic"), split)


@dataset("benzene")
def benzene(*, truth: str = "c1ccccc1") -> Rows:
    """The 4,999 NCI molecules that RDKit ships, labelled by rule: do they hold a benzene ring?"""
    from rdkit import RDConfig

    rows = read_molecules(Path(RDConfig.RDDataDir) / "NCI" / "first_5K.smi", truth=truth)
    return _relabelled(rows, lambda sample: "present" if sample.data.marked else "absent")


def read_molecules(
    path: Path,
    smiles: str = "smiles",
    label: str | None = None,
    split: str | None = None,
    truth: str | None = None,
    labels: bool = True,
) -> Rows:
    """`smiles`, `label` and `split` name columns. `truth` is a SMARTS pattern for the atoms that matter."""
    named, wanted = [name for name in (smiles, label, split) if name], truth and pattern(truth)
    label, split = label or "label", split or "split"
    if {".sdf", ".mol", ".mol2"} & set(map(str.lower, path.suffixes)):
        raise InputError(f"{path} must be a table of SMILES; RDKit's PandasTools.LoadSDF makes one of it")
    if _is_smi(path):
        if len(named) > 1:
            raise InputError(f"{path} has no columns: a .smi file holds SMILES and their names")
        records = _smi_records(path, smiles)
    else:
        records = read_records(path, named, [label, split])
    if not records:
        raise InputError(f"{path} holds no molecules")
    classes = _classes(path, [cells.get(label) if labels else None for _, cells in records])
    labelled = any(classes)
    rows: Rows = []
    for number, (line, cells) in enumerate(records, 1):
        try:
            if labelled and classes[number - 1] is None:
                raise NotApplicable(f"its label is blank: {cells[smiles][:80]}")
            parse(cells[smiles])
            molecule = Molecule(cells[smiles], matching_atoms(cells[smiles], wanted) if wanted else None)
            part = read_split(cells[split]) if split in cells else None
            rows.append(Sample(str(number), molecule, classes[number - 1], part))
        except NotApplicable as reason:
            rows.append(LeftOut(str(number), str(reason)))
        except InputError as error:
            raise InputError(f"{path}:{line}: {error}") from error
    return rows


def by_scaffold(rows: Rows, precedence: Callable[[str, int], Any]) -> Rows:
    """The largest scaffolds are trained on, and the rarest tenth of the molecules is the test split.

    Among scaffolds of one size, `precedence(scaffold, its first row)` says which is trained on first.
    """
    groups = defaultdict(list)
    for at, row in enumerate(rows):
        if isinstance(row, Sample):
            groups[row.data.scaffold].append(at)
    room, test = (1 - TEST_SHARE) * sum(map(len, groups.values())), set()
    if max(map(len, groups.values()), default=0) > room:
        raise InputError("nearly all molecules have one scaffold, or no ring, so use `split: random`")
    for scaffold in sorted(groups, key=lambda s: (len(groups[s]), precedence(s, groups[s][0])), reverse=True):
        if len(groups[scaffold]) > room:
            test.update(groups[scaffold])
        else:
            room -= len(groups[scaffold])
    return [
        replace(row, split="test" if at in test else "train") if isinstance(row, Sample) else row
        for at, row in enumerate(rows)
    ]


def holds_molecules(path: Path) -> bool:
    """It is a .smi file, or a table with a `smiles` column and none named `text`."""
    return _is_smi(path) or (has_column(path, "smiles") and not has_column(path, "text"))


def _relabelled(rows: Rows, label: Callable[[Sample], str]) -> Rows:
    return [replace(row, label=label(row)) if isinstance(row, Sample) else row for row in rows]


def _moleculenet(
    name: str, folder: Path, file: str, smiles: str, label: str, classes: Sequence[str], split: Split
) -> Rows:
    (path,) = locate(name, folder, [file], MOLECULENET + file)
    rows, names = read_molecules(path, smiles, label), dict(zip("01", classes, strict=True))
    for odd in {row.label for row in rows if isinstance(row, Sample)} - names.keys():
        raise InputError(f"{path}: the column {label!r} must hold 0 or 1, not {odd!r}")
    rows = _relabelled(rows, lambda sample: names[str(sample.label)])
    return by_scaffold(rows, lambda _, first: first) if split == "scaffold" else rows  # MoleculeNet's order


def _classes(path: Path, cells: list[str | None]) -> list[str | None]:
    labels = [None if label in ("na", "n/a") else label for label in read_labels(cells)]  # as R writes a gap
    fractions = sorted({label for label in labels if label and re.fullmatch(r"-?\d*\.\d+", label)})
    if len(fractions) > 1:
        raise InputError(
            f"{path}: labels such as {fractions[0]} and {fractions[-1]} are measurements, not classes; "
            "add a column of classes, or set `labels: false`"
        )
    return labels


def _is_smi(path: Path) -> bool:
    return ".smi" in map(str.lower, path.suffixes)


def _smi_records(path: Path, column: str) -> list[Record]:
    lines = enumerate((line.split() for line in read_utf8(path).splitlines()), 1)
    firsts = ((number, words[0]) for number, words in lines if words)
    return [
        (number, {column: word}) for number, word in firsts if word[0] != "#" and word.lower() != "smiles"
    ]
