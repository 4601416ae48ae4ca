"""Captum's methods, on a plain copy of the model and at the chunk size that suits the device."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from xaibench.core.probe import Probe
from xaibench.core.registry import Count, LayerName, method
from xaibench.core.seeds import derive_seed, seeded
from xaibench.errors import NotApplicable
from xaibench.kernels.blocks import slices
from xaibench.methods.cam import cam_layer, upsample

DRAWS_AT_ONCE = 8  # GradientShap holds all its draws in memory


def attribute(probe: Probe, algorithm: str, *arguments: Any, **options: Any) -> Tensor:
    from captum import attr

    # Captum repeats extra arguments with the inputs; row numbers survive that, whatever the context.
    rows = torch.arange(len(probe), device=probe.x.device)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Setting backward hooks on ReLU")
        return (
            getattr(attr, algorithm)(probe.module, *arguments)
            .attribute(
                probe.x.detach().requires_grad_(),
                target=probe.target,
                additional_forward_args=rows,
                **options,
            )
            .detach()
        )


@method("captum_ig")
def captum_ig(probe: Probe, *, steps: Count = 32) -> Tensor:
    """Captum's IntegratedGradients."""

    def explain(part: Probe) -> Tensor:
        options = {"n_steps": steps, "internal_batch_size": part.engine.chunk}
        return attribute(part, "IntegratedGradients", baselines=part.baseline, **options)

    return probe.per_chunk(explain)


@method("captum_saliency")
def captum_saliency(probe: Probe) -> Tensor:
    """Captum's Saliency."""
    return probe.per_chunk(lambda part: attribute(part, "Saliency"))


@method("captum_gradient_shap")
def captum_gradient_shap(probe: Probe, *, samples: Count = 32) -> Tensor:
    """Captum's GradientShap, against the baseline."""

    def explain(one: Probe) -> Tensor:
        total = torch.zeros_like(one.x)
        for part in slices(samples, DRAWS_AT_ONCE):
            draws = part.stop - part.start
            with seeded(derive_seed(one.seeds("captum_gradient_shap"), part.start)):
                total += draws * attribute(one, "GradientShap", baselines=one.baseline, n_samples=draws)
        return total[0] / samples

    return probe.per_sample(explain)


@method("captum_guided_backprop")
def captum_guided_backprop(probe: Probe) -> Tensor:
    """Captum's GuidedBackprop, for models whose ReLUs are all `nn.ReLU` modules."""
    if not probe.anatomy.relu_calls:
        raise NotApplicable("the model has no ReLU")
    if probe.anatomy.relu_calls > probe.anatomy.relu_module_calls:
        raise NotApplicable("the model calls ReLU as a function, where Captum would use the plain gradient")
    for layer in probe.module.modules():
        if isinstance(layer, nn.ReLU):
            layer.inplace = False
    return probe.per_chunk(lambda part: attribute(part, "GuidedBackprop"))


@method("captum_gradcam")
def captum_gradcam(probe: Probe, *, layer: LayerName = None) -> Tensor:
    """Captum's LayerGradCam, on the same layer as `gradcam`."""
    return probe.per_chunk(
        lambda part: upsample(
            part, attribute(part, "LayerGradCam", cam_layer(part, layer), relu_attributions=True)
        )
    )


@method("captum_ablation", perturbs=True)
def captum_ablation(probe: Probe) -> Tensor:
    """Captum's FeatureAblation."""

    def explain(one: Probe) -> Tensor:
        groups = one.batch.features.remainder(one.batch.width + 1)  # Captum has no id for "never removed"
        options = {"feature_mask": groups.expand_as(one.x), "perturbations_per_eval": one.engine.chunk}
        dense = attribute(one, "FeatureAblation", baselines=one.baseline, **options)
        # Captum writes a feature's whole score into each of its elements.
        return (one.pool(dense) / one.pool(torch.ones_like(dense)))[0]

    return probe.per_sample(explain)
