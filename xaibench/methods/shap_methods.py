"""SHAP, by the `shap` library."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
import torch
from annotated_types import Ge
from torch import Tensor, nn

from xaibench.core.parameters import Count
from xaibench.core.probe import Probe
from xaibench.core.promise import COMPLETE, NEARLY_COMPLETE
from xaibench.core.registry import method
from xaibench.core.seeds import seeded
from xaibench.errors import NotApplicable


@method("shap_kernel", paper="Lundberg and Lee 2017", perturbs=True, promise=COMPLETE)
def shap_kernel(probe: Probe, *, samples: Count | None = None) -> Tensor:
    """KernelSHAP: Shapley values by weighted regression on coalitions; 2 x features + 2048 by default."""
    import shap

    def explain(one: Probe) -> Tensor:
        count = one.batch.width
        # Coalitions come in complementary pairs, and a pair is one equation.
        if samples is not None and samples < min(2 * count, 2**count - 2):
            raise NotApplicable(f"{count} features need at least {2 * count} samples, not {samples}")
        with seeded(one.seeds("shap_kernel")[0]):
            explainer = shap.KernelExplainer(_game(one), np.zeros((1, count)))
            # The default l1_reg keeps ten features, which fakes sparsity.
            values = explainer.shap_values(
                np.ones(count), nsamples=samples or "auto", l1_reg=False, silent=True
            )
        return torch.from_numpy(values)

    return probe.per_sample(explain)


@method("shap_partition", paper="Owen 1977", perturbs=True, promise=COMPLETE)
def shap_partition(probe: Probe, *, samples: Annotated[int, Ge(4)] = 500) -> Tensor:
    """PartitionSHAP: Owen values on a hierarchy that joins neighbouring features first."""
    import shap
    from scipy.cluster.hierarchy import linkage

    def explain(one: Probe) -> Tensor:
        count, game = one.batch.width, _game(one)
        if count == 1:
            return torch.from_numpy(np.diff(game(np.array([[0], [1]]))))
        hierarchy = linkage(one.batch.modality.centres(one.batch).cpu().numpy(), "ward")
        masker = shap.maskers.Partition(np.zeros((1, count)), clustering=hierarchy)
        with seeded(one.seeds("shap_partition")[0]):
            explanation = shap.PartitionExplainer(game, masker)(
                np.ones((1, count)), max_evals=samples, silent=True
            )
        return torch.from_numpy(explanation.values[0])

    return probe.per_sample(explain)


@method("shap_gradient", paper="Erion et al. 2021", promise=NEARLY_COMPLETE)
def shap_gradient(probe: Probe, *, samples: Count = 32) -> Tensor:
    """shap's GradientExplainer: expected gradients, with the baseline as the background."""
    import shap

    def explain(one: Probe) -> Tensor:
        (seed,) = one.seeds("shap_gradient")
        with seeded(seed), torch.enable_grad():
            explainer = shap.GradientExplainer(_TargetLogit(one), one.baseline, batch_size=one.engine.chunk)
            values = explainer.shap_values(one.x, nsamples=samples, rseed=seed)
        return torch.from_numpy(values).reshape(one.x.shape[1:])

    return probe.per_sample(explain)


class _TargetLogit(nn.Module):
    """shap explains every output, so give it one."""

    def __init__(self, one: Probe) -> None:
        super().__init__()
        self.module, self.target = one.module, one.target

    def forward(self, x: Tensor) -> Tensor:
        return self.module(x)[:, self.target]


def _game(one: Probe) -> Callable[[np.ndarray], np.ndarray]:
    """The logit of each coalition of one sample's features."""
    return lambda coalitions: one.masked(torch.tensor(coalitions)[None])[0].double().cpu().numpy()
