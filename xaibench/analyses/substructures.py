"""The molecular fragments that explanations point to most often (Pope et al. 2019)."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from xaibench.analyses.result import Analysis
from xaibench.analyses.study import Dataset, Model, open_study
from xaibench.core.probe import Probe
from xaibench.errors import InputError, NotApplicable, unknown
from xaibench.harness.results.statistics import Paired
from xaibench.harness.running.gallery import class_index
from xaibench.harness.scoring.board import Board
from xaibench.harness.scoring.evaluate import attribute
from xaibench.harness.settings.choice import Choice, Spec
from xaibench.modalities.graph.draw import molecule_image, molecule_of

PER_ROW = 5
BARE = "B C N O P S F Cl Br I c n o s p"  # the atoms that SMILES writes without brackets
COLUMNS = ["fragment", "atoms", "explained", "positive", "negative", "explained_share", "positive_share"]
DROPS = ["drop", "random_drop"]
RANDOM_DRAWS = 8
LEAST_LEAD = 0.01  # of probability
Drops = dict[str, list[float]]
"""By fragment: how far the class's probability falls without its atoms, and without as many random ones."""
Seen = tuple[Any, bool, Drops | None]
"""A molecule, whether it is of the class, and its explanation's fragments if it is also predicted to be."""


def substructures(
    model: Model,
    dataset: Dataset = None,
    *,
    method: Spec = "gradcam",
    target: str | int | None = None,
    split: Literal["all", "test"] = "all",
    samples: int | None = None,
    threshold: float = 0,
    radius: int = 0,
    min_count: int = 11,
    top: int = 10,
    **settings: Any,
) -> Analysis:
    """Connected atoms that score high in true positives, ranked by how often their matches are that.

    High is above `threshold` times the molecule's top score, and atoms within `radius` bonds join them.
    `target` is the positive class. A fragment needs `min_count` molecules that hold it.
    """
    if split not in ("all", "test"):
        raise InputError(unknown("split", split, ["all", "test"]))
    if not 0 <= threshold < 1:
        raise InputError(f"threshold must be at least 0 and below 1, not {threshold}")
    if radius < 0:
        raise InputError(f"radius must be at least 0, not {radius}")
    if top < 1:
        raise InputError(f"top must be at least 1, not {top}")
    opened = open_study(
        [model], dataset, [method], "molecule", samples=samples, with_training=split == "all", **settings
    )
    with opened as study:
        (board,), (chosen,) = study.boards, study.methods
        example = board.probe([board.largest])
        if example.batch.labels is None:
            raise InputError(f"true positives need labels, and {board.dataset} has none that fit the model")
        positive = (
            _positive(board, example.engine.class_count)
            if target is None
            else class_index(board, str(target))
        )
        seen = study.each(board, lambda probe: _look_at(probe, chosen, positive, threshold, radius))
        explanations = [fragments for *_, fragments in seen if fragments is not None]
        table = _ranked(Counter(fragment for own in explanations for fragment in own), seen, min_count)
        table = table.join(_mean_drops(explanations), on="fragment")
        name = board.class_name(positive)
        study.notes.append(
            f"{len(explanations):,} of {len(seen):,} molecules are rightly predicted to be {name}; "
            f"{len(table):,} of their fragments occur in {min_count} or more molecules."
        )
        if len(shown := table.head(top)):
            study.notes.append(
                f"Removing a fragment lowers that class's probability by `drop`, and as many random atoms by "
                f"`random_drop`. For {shown['relied_on'].sum()} of these {len(shown)}, the 95% interval of "
                f"the difference lies above {LEAST_LEAD}: the model relies on the fragment."
            )
        elif explanations:
            study.notes.append(
                "Atoms that score alone need `radius` 1 to form fragments. "
                "If nearly all atoms score above 0, raise `threshold`."
            )
        figure = _figure(table.head(top), f"{board.dataset}: what {chosen.label} shows for {name}")
        return Analysis("substructures", table, table.head(top), figure, study.remarks)


def fragments(molecule: Any, atoms: Iterable[int]) -> dict[str, list[int]]:
    """The connected parts of two or more of these atoms, by their SMILES with every bond written out."""
    from rdkit import Chem

    part, kept = Chem.RWMol(molecule), sorted(set(atoms))
    Chem.RemoveStereochemistry(part)
    for atom in part.GetAtoms():  # the hydrogens that a cut bond leaves are none of the fragment's
        atom.SetNumExplicitHs(0)
        atom.SetNumRadicalElectrons(0)
        atom.SetNoImplicit(True)
    for index in sorted(set(range(part.GetNumAtoms())) - set(kept), reverse=True):
        part.RemoveAtom(index)
    found: dict[str, list[int]] = {}
    pieces = Chem.GetMolFrags(part, asMols=True, sanitizeFrags=False) if kept else ()
    for piece, own in zip(pieces, Chem.GetMolFrags(part), strict=True):
        if len(own) > 1:
            found.setdefault(_written(piece), []).extend(kept[at] for at in own)
    return found


def _positive(board: Board, classes: int) -> int:
    """`toxic` beside `nontoxic`, or `active` beside anything; else the last class."""
    names = [board.class_name(index).casefold() for index in range(classes)]
    negated = [name == "active" or sum(other.endswith(name) for other in names) > 1 for name in names]
    return negated.index(True) if classes == 2 and any(negated) else classes - 1


def _written(piece: Any) -> str:
    """Canonical, and valid as a SMARTS pattern too."""
    from rdkit import Chem

    piece.UpdatePropertyCache(strict=False)
    symbols = []
    for atom in piece.GetAtoms():
        name = atom.GetSymbol().lower() if atom.GetIsAromatic() else atom.GetSymbol()
        charge = f"{atom.GetFormalCharge():+d}".replace("+1", "+").replace("-1", "-") * bool(
            atom.GetFormalCharge()
        )
        plain = not charge and name in BARE.split()
        symbols.append(name if plain else f"[{name}{charge}]")
    atoms = list(range(len(symbols)))
    return Chem.MolFragmentToSmiles(
        piece, atoms, atomSymbols=symbols, isomericSmiles=False, allBondsExplicit=True
    )


def _look_at(probe: Probe, method: Choice, positive: int, threshold: float, radius: int) -> list[Seen]:
    molecules = [molecule_of(graph, None) for graph in probe.batch.sources or []]
    if None in molecules:
        raise NotApplicable("it is no molecule: a graph needs `smiles`, with its nodes in that atom order")
    assert probe.batch.labels is not None
    labelled = probe.batch.labels == positive
    found: dict[int, Drops] = {}
    if rows := (labelled & (probe.target == positive)).nonzero()[:, 0].tolist():
        right = probe.take(rows)
        for row, scores in zip(rows, right.pool(attribute(method, right)).cpu(), strict=True):
            high = scores > threshold * scores.max().clamp(min=0)
            marked = fragments(molecules[row], _grown(molecules[row], high.nonzero()[:, 0].tolist(), radius))
            found[row] = _drops(probe.take([row]), marked)
    return [(molecule, bool(labelled[row]), found.get(row)) for row, molecule in enumerate(molecules)]


def _grown(molecule: Any, atoms: list[int], radius: int) -> list[int]:
    from rdkit import Chem

    return np.flatnonzero((Chem.GetDistanceMatrix(molecule)[atoms] <= radius).any(0)).tolist()


def _drops(one: Probe, marked: dict[str, list[int]]) -> Drops:
    count, (generator,) = one.batch.width, one.generators("fragments")
    orders = [torch.randperm(count, generator=generator) for _ in range(RANDOM_DRAWS)]
    keep = torch.ones(1 + len(marked), 1 + RANDOM_DRAWS, count, dtype=torch.bool)  # the first keeps all
    for masks, atoms in zip(keep[1:], marked.values(), strict=True):
        for mask, removed in zip(masks, [atoms, *(order[: len(atoms)] for order in orders)], strict=True):
            mask[removed] = False
    left = one.masked(keep.flatten(0, 1)[None], "probability").reshape(keep.shape[:2])
    drops = zip(marked, left[0, 0] - left[1:], strict=True)
    return {fragment: [float(own[0]), float(own[1:].mean())] for fragment, own in drops}


def _mean_drops(explanations: list[Drops]) -> pd.DataFrame:
    rows = [(fragment, *drops) for own in explanations for fragment, drops in own.items()]
    table = pd.DataFrame(rows, columns=["fragment", *DROPS]).astype(dict.fromkeys(DROPS, float))
    leads = (table["drop"] - table["random_drop"]).groupby(table["fragment"])
    return table.groupby("fragment").mean().assign(relied_on=leads.agg(_is_clear).astype(bool))


def _is_clear(leads: pd.Series) -> bool:
    test = Paired.of(leads.to_numpy()[:, None], 0)
    return len(leads) > 1 and bool(test.mean - test.margin() > LEAST_LEAD)


def _ranked(explained: Counter[str], seen: Sequence[Seen], min_count: int) -> pd.DataFrame:
    """All counts are of molecules, however often one holds the fragment."""
    from rdkit import Chem
    from rdkit.Chem import rdSubstructLibrary as search

    library = search.SubstructLibrary(search.MolHolder(), search.PatternHolder())
    for molecule, *_ in seen:
        library.AddMol(molecule)
    positive, rows = np.array([is_positive for _, is_positive, _ in seen]), []
    for fragment, count in explained.items():
        query = Chem.MolFromSmarts(fragment)
        holders = list(library.GetMatches(query, useChirality=False, numThreads=1, maxResults=len(seen)))
        if len(holders) >= max(min_count, 1):
            found = int(positive[holders].sum())
            shares = count / len(holders), found / len(holders)
            rows.append((fragment, query.GetNumAtoms(), count, found, len(holders) - found, *shares))
    order = ["explained_share", "explained", "fragment"]
    return pd.DataFrame(rows, columns=COLUMNS).sort_values(order, ascending=False, ignore_index=True)


def _figure(table: pd.DataFrame, title: str) -> Figure:
    from rdkit import Chem

    lines = max(1, -(-len(table) // PER_ROW))
    figure = Figure(figsize=(2.5 * PER_ROW, 0.4 + 2.5 * lines), layout="constrained")
    figure.suptitle(title if len(table) else f"{title}: no fragment is common enough")
    panels = figure.subplots(lines, PER_ROW, squeeze=False).flatten()
    for axes in panels:
        axes.set_axis_off()
    for place, (axes, row) in enumerate(zip(panels, table.itertuples(), strict=False), 1):
        fragment = Chem.MolFromSmiles(row.fragment, sanitize=False)
        for atom in fragment.GetAtoms():
            atom.SetNoImplicit(True)
        fragment.UpdatePropertyCache(strict=False)
        axes.imshow(molecule_image(fragment, size=(280, 210), whole=False))
        holders = row.positive + row.negative
        axes.set_title(
            f"{place}. explains {row.explained} of {holders}\n{row.positive_share:.0%} positive\n"
            f"drop {row.drop:.2f}, at random {row.random_drop:.2f}",
            size=10,
        )
    return figure
