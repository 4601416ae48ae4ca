"""Captum's methods, on a plain copy of the model and at the chunk size that suits the device."""

import inspect
import sys
import warnings
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from xaibench.core.parameters import Count, LayerName
from xaibench.core.probe import Probe
from xaibench.core.promise import COMPLETE, CONSERVED, NEARLY_COMPLETE
from xaibench.core.registry import method
from xaibench.core.seeds import derive_seed, seeded
from xaibench.errors import InputError, NotApplicable, unknown
from xaibench.kernels.blocks import slices
from xaibench.methods.cam import cam_layer, upsample

DRAWS_AT_ONCE = 8  # GradientShap holds all its draws in memory
UNWRAPPABLE = {
    "NoiseTunnel": "wraps another method, not a model",
    "FeaturePermutation": "makes a sample's map depend on its batch",
}


def register_captum(name: str, algorithm: Any, **options: Any) -> None:
    """Register a Captum attribution class as a method. `options` go to its `attribute`."""
    if algorithm.__name__ in UNWRAPPABLE:
        raise InputError(
            f"{algorithm.__name__} {UNWRAPPABLE[algorithm.__name__]}; call it in a method of your own"
        )
    accepted = dict(list(inspect.signature(algorithm.attribute).parameters.items())[2:])
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in accepted.values()):
        for option in options.keys() - accepted.keys():
            raise InputError(unknown(f"{algorithm.__name__} option", option, accepted))
    for option in accepted.keys() - {*options, "baselines", "kwargs"}:
        if accepted[option].default is inspect.Parameter.empty:
            raise InputError(f"{algorithm.__name__} needs the option {option!r}")

    def wrapped(probe: Probe, **more: Any) -> Tensor:
        def explain(one: Probe) -> Tensor:
            with seeded(one.seeds(name)[0]):
                return attribute(one, algorithm, **(more | options))[0]

        if "layer" in inspect.signature(algorithm).parameters:
            return probe.unpadded(lambda part: part.per_sample(explain))
        return probe.per_sample(explain)

    def from_background(probe: Probe, background: Tensor) -> Tensor:
        return wrapped(probe, baselines=background)

    function = from_background if "DeepLiftShap" in algorithm.__name__ else wrapped
    function.__doc__ = f"Captum's {algorithm.__name__}."
    function.__module__ = sys._getframe(1).f_globals["__name__"]  # the plugin's, as for a decorated function
    method(name, perturbs="feature_mask" in accepted)(function)


def attribute(probe: Probe, algorithm: Any, layer: str | None = None, **options: Any) -> Tensor:
    """Run a Captum class, or its name, with whichever of the probe's settings it accepts."""
    from captum import attr

    algorithm = getattr(attr, algorithm) if isinstance(algorithm, str) else algorithm
    accepted = inspect.signature(algorithm.attribute).parameters
    offered = {
        "target": probe.target,
        "baselines": probe.baseline,
        # Captum repeats extra arguments with the inputs; row numbers survive that, whatever the context.
        "additional_forward_args": torch.arange(len(probe), device=probe.x.device),
        "feature_mask": probe.batch.features.remainder(probe.batch.width + 1).expand_as(probe.x).contiguous(),
        "internal_batch_size": probe.engine.chunk,
        "perturbations_per_eval": probe.engine.chunk,
    }
    options = {name: value for name, value in offered.items() if name in accepted} | options
    hooks = ExitStack()
    layers = [_grid_module(probe, layer, hooks)] if "layer" in inspect.signature(algorithm).parameters else []
    for module in probe.module.modules():
        if getattr(module, "inplace", False):  # Captum's hooks refuse in-place activations
            module.inplace = False  # type: ignore[assignment]
    with hooks, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Setting (forward, )?backward hooks")
        maps = (
            algorithm(probe.module, *layers).attribute(probe.x.detach().requires_grad_(), **options).detach()
        )
    if options.get("feature_mask") is offered["feature_mask"]:
        # Captum writes a feature's whole score into each of its elements.
        return probe.pool(maps) / probe.pool(torch.ones_like(maps))
    return upsample(probe, maps.sum(1, keepdim=True)) if layers and maps.shape != probe.x.shape else maps


def _grid_module(probe: Probe, name: str | None, hooks: ExitStack) -> nn.Module:
    """The module whose output Captum should read as a feature map, which it expects channels first."""
    if not name and probe.anatomy.grids.trailing.get(cam_layer(probe, None)):
        raise NotApplicable(
            "the last feature map is no module's output, so Captum cannot reach it; name a layer"
        )
    name = cam_layer(probe, name)
    layer, layout = probe.module.model.get_submodule(name), probe.anatomy.grids.layouts[name]
    if layout.channels_first:
        return layer
    if len(layout.grid) > 1:
        raise NotApplicable("Captum needs a layer with channels first, and this one holds tokens")
    transposed = nn.Identity()

    def show(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
        samples = len(output) // probe.x.shape[1] if layout.packed else len(output)
        return transposed(layout.as_grid(output, samples)).mT.reshape(output.shape)

    hooks.enter_context(layer.register_forward_hook(show))
    return transposed


@method("captum_ig", paper="Sundararajan et al. 2017", promise=NEARLY_COMPLETE)
def captum_ig(probe: Probe, *, steps: Count = 32) -> Tensor:
    """Captum's IntegratedGradients."""
    return probe.per_chunk(lambda part: attribute(part, "IntegratedGradients", n_steps=steps))


@method("captum_saliency", paper="Simonyan et al. 2013")
def captum_saliency(probe: Probe) -> Tensor:
    """Captum's Saliency."""
    return probe.per_chunk(lambda part: attribute(part, "Saliency"))


@method("captum_gradient_shap", paper="Erion et al. 2021", promise=NEARLY_COMPLETE)
def captum_gradient_shap(probe: Probe, *, samples: Count = 32) -> Tensor:
    """Captum's GradientShap, against the baseline."""

    def explain(one: Probe) -> Tensor:
        total = torch.zeros_like(one.x)
        for part in slices(samples, DRAWS_AT_ONCE):
            draws = part.stop - part.start
            with seeded(derive_seed(one.seeds("captum_gradient_shap"), part.start)):
                total += draws * attribute(one, "GradientShap", n_samples=draws)
        return total[0] / samples

    return probe.per_sample(explain)


@method("captum_guided_backprop", paper="Springenberg et al. 2014")
def captum_guided_backprop(probe: Probe) -> Tensor:
    """Captum's GuidedBackprop, for models whose ReLUs are all `nn.ReLU` modules."""
    if not probe.anatomy.relu_calls:
        raise NotApplicable("the model has no ReLU")
    if probe.anatomy.relu_calls > probe.anatomy.relu_module_calls:
        raise NotApplicable("the model calls ReLU as a function, where Captum would use the plain gradient")
    return probe.per_chunk(lambda part: attribute(part, "GuidedBackprop"))


@method("captum_gradcam", paper="Selvaraju et al. 2017")
def captum_gradcam(probe: Probe, *, layer: LayerName = None) -> Tensor:
    """Captum's LayerGradCam, on the same layer as `gradcam`."""
    return probe.unpadded(lambda part: attribute(part, "LayerGradCam", layer, relu_attributions=True))


@method("captum_ablation", paper="Zeiler and Fergus 2014", perturbs=True)
def captum_ablation(probe: Probe) -> Tensor:
    """Captum's FeatureAblation."""
    return probe.per_sample(lambda one: attribute(one, "FeatureAblation")[0])


@method("captum_deeplift", paper="Shrikumar et al. 2017", promise=COMPLETE)
def captum_deeplift(probe: Probe) -> Tensor:
    """Captum's DeepLift, which sees only the activations that are modules of a few types."""
    try:
        return probe.per_chunk(lambda part: attribute(part, "DeepLift"))
    except RuntimeError as error:
        if "being used more than once" not in str(error):
            raise
        raise NotApplicable("Captum's DeepLift cannot handle an activation module that runs twice") from error


@method("captum_lrp", paper="Bach et al. 2015", promise=CONSERVED)
def captum_lrp(probe: Probe) -> Tensor:
    """Captum's LRP, with its default epsilon rule. It goes wrong at skip connections."""
    from captum.attr._utils.lrp_rules import EpsilonRule

    def explain(part: Probe) -> Tensor:
        for module in part.module.modules():
            if isinstance(module, nn.Flatten | nn.Identity):  # Captum has no default even for these
                module.rule = EpsilonRule()
        return attribute(part, "LRP")

    try:
        return probe.per_chunk(explain)
    except (TypeError, RuntimeError) as error:
        if not any(known in str(error) for known in ("has no rule defined", "used more than once")):
            raise
        raise NotApplicable(f"Captum's LRP refuses the model: {str(error).partition('. ')[0]}") from error
