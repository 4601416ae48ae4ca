import xaibench


@xaibench.method("brightness")
def brightness(probe, *, power: float = 1.0):
    """How far each value is from the mean colour; ignores the model."""
    return probe.x.abs() ** power
