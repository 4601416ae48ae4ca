"""Metrics. Importing this package registers them."""

from xaibench.metrics import drops, fidelity, runtime, salient, sanity, steadiness, swap, top_share, truth  # noqa: F401
