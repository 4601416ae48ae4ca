"""Metrics. Importing this package registers them."""

from xaibench.metrics import fidelity, runtime, salient, sanity, swap, top_share, truth  # noqa: F401
