"""Pictures of molecules and graphs. Red nodes speak for the class, and blue ones against it."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from xaibench.errors import NotApplicable
from xaibench.modalities.graph.graphs import Graph
from xaibench.modalities.graph.layout import positions
from xaibench.modalities.graph.molecules import parse

WIDTH, HEIGHT, CAPTION, DPI = 360, 280, 24, 100  # of one panel, in pixels
MOST_DRAWN_ATOMS, MOST_NAMED_NODES = 200, 80


def side_by_side(graph: Graph, panels: Sequence[tuple[str, np.ndarray | None]]) -> bytes:
    """A captioned panel for each class's scores, all on one scale."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    limit = max((np.abs(scores).max() for _, scores in panels if scores is not None), default=0) or 1
    figure = Figure((WIDTH * len(panels) / DPI, (HEIGHT + CAPTION) / DPI), DPI)
    molecule, share = molecule_of(graph), HEIGHT / (HEIGHT + CAPTION)
    for at, (caption, scores) in enumerate(panels):
        colours = None if scores is None else colormaps["RdBu_r"](0.5 + 0.32 * scores / limit)[:, :3]
        if molecule:
            figure.figimage(np.asarray(molecule_image(molecule, colours)), at * WIDTH, 0)
        else:
            _draw_nodes(figure.add_axes((at / len(panels), 0, 1 / len(panels), share)), graph, colours)
        figure.text(
            (at + 0.5) / len(panels), share + 0.01, caption[:40], ha="center", size=12, parse_math=False
        )
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=DPI, metadata={"Software": None})
    return file.getvalue()


def molecule_image(
    molecule: Any,
    colours: np.ndarray | None = None,
    size: tuple[int, int] = (WIDTH, HEIGHT),
    whole: bool = True,
) -> Image.Image:
    """A fragment is not `whole`: its aromatic bonds may not be turned into single and double ones."""
    from rdkit.Chem.Draw import rdMolDraw2D

    canvas = rdMolDraw2D.MolDraw2DCairo(*size)
    options = canvas.drawOptions()
    options.prepareMolsBeforeDrawing = whole
    options.useBWAtomPalette()  # red oxygen would read as a score
    options.atomHighlightsAreCircles, options.highlightRadius, options.fixedBondLength = True, 0.55, 32
    if not whole:
        molecule = rdMolDraw2D.PrepareMolForDrawing(molecule, kekulize=False, addChiralHs=False)
    fills = {} if colours is None else dict(enumerate(map(tuple, colours.tolist())))
    canvas.DrawMolecule(molecule, highlightAtoms=list(fills), highlightAtomColors=fills, highlightBonds=[])
    canvas.FinishDrawing()
    return Image.open(io.BytesIO(canvas.GetDrawingText())).convert("RGB")


def molecule_of(graph: Graph, most_atoms: int | None = MOST_DRAWN_ATOMS) -> Any:
    """Only if its atoms and bonds are the graph's nodes and edges, in the same order."""
    if graph.smiles is None or len(graph) > (most_atoms or len(graph)):
        return None
    with suppress(NotApplicable, ModuleNotFoundError):
        from rdkit import Chem

        molecule = parse(graph.smiles)
        molecule = molecule if molecule.GetNumAtoms() == len(graph) else Chem.AddHs(molecule)
        bonds = {frozenset((bond.GetBeginAtomIdx(), bond.GetEndAtomIdx())) for bond in molecule.GetBonds()}
        links = {frozenset(pair) for pair in graph.edges.T.tolist() if pair[0] != pair[1]}
        return molecule if molecule.GetNumAtoms() == len(graph) and bonds == links else None
    return None


def _draw_nodes(axes: Any, graph: Graph, colours: np.ndarray | None) -> None:
    from matplotlib.collections import LineCollection

    points, small = positions(graph), len(graph) <= MOST_NAMED_NODES
    axes.add_collection(
        LineCollection(points[graph.edges.T.numpy()], colors="0.6", linewidths=0.3 + 0.6 * small)
    )
    area = np.clip(5000 / len(graph), 2, 260)
    fills = "white" if colours is None else colours
    axes.scatter(*points.T, area, fills, edgecolors="0.5", linewidths=0.1 + 0.4 * small, zorder=2)
    for point, name in zip(points, graph.names or [] if small else [], strict=False):
        axes.text(*point, name[:14], ha="center", va="center_baseline", size=6.5, parse_math=False)
    axes.margins(0.08)
    axes.set_axis_off()
