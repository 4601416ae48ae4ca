import xaibench


@xaibench.method("halfway")
def halfway(probe, *, share: float = 0.5):
    """(x - baseline) times the gradient at one point between them."""
    step = probe.x - probe.baseline
    return step * probe.gradient(probe.baseline + share * step)
