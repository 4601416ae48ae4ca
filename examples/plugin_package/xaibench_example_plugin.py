import xaibench


@xaibench.method("squared_gradient")
def squared_gradient(probe):
    """The gradient, squared."""
    return probe.gradient().square()
