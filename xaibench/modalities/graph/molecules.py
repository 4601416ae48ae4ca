"""A molecule as a graph of its heavy atoms, with the 75 atom features of Pope et al."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch

from xaibench.errors import InputError, NotApplicable
from xaibench.modalities.graph.graphs import Graph

_SYMBOLS = (
    "C N O S F Si P Cl Br Mg Na Ca Fe As Al I B V K Tl Yb Sb Sn Ag Pd Co Se Ti Zn H Li Ge Cu Au Ni Cd In Mn "
    "Zr Cr Pt Hg Pb"
)
ELEMENTS = {symbol: column for column, symbol in enumerate(_SYMBOLS.split())}
HYBRIDS = {name: column for column, name in enumerate(("SP", "SP2", "SP3", "SP3D", "SP3D2"))}
# The first column of each group, after the elements and "other".
DEGREE, VALENCE, CHARGE, RADICALS, HYBRID, AROMATIC, HYDROGENS, WIDTH = 44, 55, 62, 63, 64, 69, 70, 75
MOST_CHARACTERS = 5000  # on a much longer chain, RDKit overflows its stack and ends the process
MOST_MATCHES = 10**6  # RDKit's own 1,000 leaves part of a polymer unmarked


@dataclass(frozen=True)
class Molecule:
    smiles: str
    marked: Sequence[int] | None = None  # the atoms that are known to matter, numbered as RDKit does

    def __post_init__(self) -> None:
        if not isinstance(self.smiles, str):
            raise InputError(f"a molecule must be a SMILES string, not {self.smiles!r}")
        if self.marked is not None:
            object.__setattr__(self, "marked", tuple(sorted(set(map(int, self.marked)))))

    @cached_property
    def canonical(self) -> str:
        """Without stereochemistry, which the features lack."""
        from rdkit import Chem

        return Chem.MolToSmiles(parse(self.smiles), isomericSmiles=False)

    @property
    def scaffold(self) -> str:
        """Its rings and what links them (Bemis and Murcko)."""
        from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

        return MurckoScaffoldSmiles(mol=parse(self.smiles))

    def to_data(self) -> Any:
        """As a PyTorch Geometric `Data` object, with the built-in features."""
        from torch_geometric.data import Data

        graph = self.graph()
        return Data(graph.x, graph.edges, smiles=self.smiles)

    def graph(self) -> Graph:
        from rdkit import Chem

        molecule = parse(self.smiles)
        atoms = map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms()))
        x = np.zeros((molecule.GetNumAtoms(), WIDTH), np.float32)
        for row, atom in zip(x, atoms, strict=True):
            _describe(atom, row)
        edges = torch.from_numpy(np.stack(Chem.GetAdjacencyMatrix(molecule, force=True).nonzero()))
        return Graph(torch.from_numpy(x), edges, truth=self.truth(), smiles=self.smiles)

    def truth(self) -> torch.Tensor | None:
        if self.marked is None:
            return None
        atoms = parse(self.smiles).GetNumAtoms()
        if any(not 0 <= atom < atoms for atom in self.marked):
            raise NotApplicable(f"it marks the atoms {list(self.marked)}, but has 0 to {atoms - 1}")
        return torch.zeros(atoms).index_fill_(0, torch.tensor(self.marked, dtype=torch.long), 1)


@lru_cache(maxsize=2**14)
def parse(smiles: str) -> Any:
    """RDKit's molecule, shared between callers."""
    from rdkit import Chem, rdBase

    if not smiles.strip():
        raise NotApplicable("its SMILES is blank")
    if len(smiles) > MOST_CHARACTERS:
        raise NotApplicable(f"its SMILES is longer than {MOST_CHARACTERS:,} characters: {smiles[:80]}")
    options = Chem.SmilesParserParams()
    options.parseName = False  # or "C C" would be methane, named C
    with rdBase.BlockLogs():
        if smiles.isascii() and (molecule := Chem.MolFromSmiles(smiles, options)) and molecule.GetNumAtoms():
            return molecule
        options.sanitize = False
        raw = Chem.MolFromSmiles(smiles, options)
        problems = [problem.Message() for problem in Chem.DetectChemistryProblems(raw)] if raw else []
    reason = " ".join(problems[0].split()) if problems else "not valid SMILES"
    raise NotApplicable(f"RDKit rejects it: {smiles[:80]} ({reason})")


def pattern(smarts: str) -> Any:
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        found = Chem.MolFromSmarts(smarts)
    if not found or not found.GetNumAtoms():
        raise InputError(f"{smarts!r} is no SMARTS pattern")
    return found


def matching_atoms(smiles: str, wanted: Any) -> list[int]:
    matches = parse(smiles).GetSubstructMatches(wanted, maxMatches=MOST_MATCHES)
    return [atom for match in matches for atom in match]


def _describe(atom: Any, row: np.ndarray) -> None:
    """A value beyond its group's range takes the group's last column."""
    implicit = atom.GetNumImplicitHs()
    row[ELEMENTS.get(atom.GetSymbol(), DEGREE - 1)] = 1
    row[min(DEGREE + atom.GetDegree(), VALENCE - 1)] = 1
    row[min(VALENCE + implicit, CHARGE - 1)] = 1
    row[CHARGE], row[RADICALS] = atom.GetFormalCharge(), atom.GetNumRadicalElectrons()
    row[HYBRID + HYBRIDS.get(atom.GetHybridization().name, len(HYBRIDS) - 1)] = 1
    row[AROMATIC] = atom.GetIsAromatic()
    row[min(HYDROGENS + implicit + atom.GetNumExplicitHs(), WIDTH - 1)] = 1
