"""Metrics. Importing this package registers them."""

from xaibench.metrics import fidelity, runtime, salient, sanity

__all__ = ["fidelity", "runtime", "salient", "sanity"]
