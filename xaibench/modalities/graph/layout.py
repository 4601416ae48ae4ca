"""Where a graph's nodes lie: by their distances along edges."""

from functools import lru_cache

import numpy as np

from xaibench.modalities.graph.graphs import Graph

LANDMARKS = 150  # in a graph no larger, all nodes are


def _distances(graph: Graph) -> np.ndarray:
    """[nodes, landmarks], in edges. Unconnected nodes count as a little further apart than any others."""
    from scipy.sparse import coo_matrix, csgraph

    links = coo_matrix((np.ones(graph.edges.shape[1]), graph.edges.numpy()), (len(graph), len(graph)))
    landmarks = np.flatnonzero(graph.places.numpy() < LANDMARKS)
    distances = csgraph.shortest_path(
        links.tocsr(), "D", directed=False, unweighted=True, indices=landmarks
    ).T
    return np.minimum(
        distances, 0.7 * distances[np.isfinite(distances)].max() + 2, where=np.isinf(distances), out=distances
    )


def coordinates(graph: Graph) -> np.ndarray:
    """[nodes, axes]: the principal components of the distances."""
    distances = _distances(graph)
    axes, spreads, _ = np.linalg.svd(distances - distances.mean(0), full_matrices=False)
    return np.pad(axes * spreads, ((0, 0), (0, 1)))


@lru_cache(maxsize=8)
def positions(graph: Graph) -> np.ndarray:
    """[nodes, 2]: the first coordinates, which springs then improve in a small graph."""
    start = coordinates(graph)[:, :2]
    start += np.random.default_rng(0).normal(0, 0.01 * (start.std() or 1), start.shape)  # parts twins
    if not 2 < len(graph) <= LANDMARKS:
        return start
    import networkx

    lengths = {row: dict(enumerate(values)) for row, values in enumerate(_distances(graph))}
    placed = networkx.kamada_kawai_layout(networkx.empty_graph(len(graph)), lengths, dict(enumerate(start)))
    return np.stack(list(placed.values()))
