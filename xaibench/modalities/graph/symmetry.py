"""What stays the same when a graph's nodes are renumbered, by colour refinement (Weisfeiler and Leman)."""

import numpy as np
import torch
from torch import Tensor

from xaibench.core.digest import digest

MOST_ROUNDS = 64  # of refinement, and of breaking ties; a long chain or a large star would take thousands


def fingerprint(x: Tensor, edges: Tensor, edge_values: Tensor) -> str:
    """Equal for graphs that message passing cannot tell apart."""
    return digest(np.sort(_refined(_colours(x), edges.numpy(), _colours(edge_values))))


def places(x: Tensor, edges: Tensor, edge_values: Tensor) -> Tensor:
    """A place for each node. Renumbering changes them only by a symmetry of the graph."""
    links = edges.numpy(), _colours(edge_values)
    colours = _refined(_colours(x), *links)
    for _ in range(MOST_ROUNDS):
        _, first, counts = np.unique(colours, return_index=True, return_counts=True)
        if counts.max() == 1:
            break
        colours[first[counts > 1][:1]] += np.uint64(1)  # singling out one twin settles its neighbours too
        colours = _refined(colours, *links)
    return torch.from_numpy(colours.argsort(kind="stable").argsort())


def _colours(x: Tensor) -> np.ndarray:
    bits = (x.double() + 0).contiguous().numpy().view(np.uint64)  # adding 0 turns -0 into 0
    return _mixed(_mixed(bits) + np.arange(x.shape[1], dtype=np.uint64)).sum(1)


def _refined(colours: np.ndarray, edges: np.ndarray, edge_colours: np.ndarray) -> np.ndarray:
    """Mix each node's colour with those of the nodes that point to it, until no more nodes come apart."""
    kinds = 0
    for _ in range(MOST_ROUNDS):
        heard = colours.copy()
        np.add.at(heard, edges[1], _mixed(~colours[edges[0]] + edge_colours))
        colours = _mixed(heard)
        if kinds == (kinds := len(set(colours.tolist()))):
            break
    return colours


def _mixed(values: np.ndarray) -> np.ndarray:
    """Scrambles 64 bits; the products wrap around."""
    odd, half = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
    values = (values ^ values >> half) * odd
    return (values ^ values >> half) * odd
