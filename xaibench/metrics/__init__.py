"""Metrics. Importing this package registers them."""

from xaibench.metrics import (  # noqa: F401
    axioms,
    drops,
    fidelity,
    runtime,
    salient,
    sanity,
    steadiness,
    swap,
    top_share,
    truth,
)
