"""Texts: [B, T, E] word embeddings, with tokens or whole words as features."""

from xaibench.modalities.text import datasets, models

__all__ = ["datasets", "models"]
