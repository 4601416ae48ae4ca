"""Graphs and molecules: [B, N, C] padded node features, with nodes as features and edges as context."""

from xaibench.modalities.graph import collections, gcn, molecule_sets, scenes

__all__ = ["collections", "gcn", "molecule_sets", "scenes"]
