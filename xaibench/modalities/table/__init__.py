"""Tables: [B, elements], with a feature per column, however many elements encode it."""

from xaibench.modalities.table import datasets, models

__all__ = ["datasets", "models"]
