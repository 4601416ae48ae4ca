"""Layer-wise relevance propagation."""

from torch import Tensor

from xaibench.core.probe import Probe
from xaibench.core.registry import method
from xaibench.kernels.lrp import CompositeName, choose_composite


@method("lrp")
def lrp(
    probe: Probe, *, composite: CompositeName = "auto", low: float | None = None, high: float | None = None
) -> Tensor:
    """Layer-wise relevance propagation of the target's logit, by a rule per operation.

    The zB rule needs the input's bounds: `low` and `high`, else those of the model's
    preprocessing, else each sample's own extremes.
    """
    name = choose_composite(probe.engine.program()) if composite == "auto" else composite
    propagate, dtype = probe.engine.lrp(name)
    probe.notes.update(composite=name, backward_precision=str(dtype).removeprefix("torch."))
    probe.count(forward=len(probe), backward=len(probe))

    x, axes = probe.x, tuple(range(1, probe.x.ndim))
    known = probe.model.bounds or (x.amin(axes, keepdim=True), x.amax(axes, keepdim=True))
    bounds = [
        (default.to(x) if given is None else x.new_tensor(given)).expand_as(x)
        for given, default in zip((low, high), known, strict=True)
    ]
    return propagate(x, probe.batch.context, probe.target, *bounds)
