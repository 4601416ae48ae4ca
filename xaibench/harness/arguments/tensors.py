"""Checks the tensors that a caller of the Python interface passes, and makes a batch of them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xaibench.core.batch import Batch, renumber
from xaibench.core.model import Model
from xaibench.errors import InputError, describe
from xaibench.modalities import modality_for
from xaibench.modalities.table.modality import Tables

Baseline = Tensor | float | str | None
Features = Tensor | str | None


def as_tensor(value: Any, name: str, device: torch.device) -> Tensor:
    try:
        # NumPy reads pandas objects by position, and PyTorch would read them by their index.
        tensor = torch.as_tensor(np.array(value) if hasattr(value, "to_numpy") else value).detach().to(device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a tensor or an array ({describe(error)})") from error
    return tensor.clone() if tensor.is_inference() else tensor


def make_batch(
    model: Model,
    inputs: Any,
    *,
    features: Features,
    baseline: Baseline,
    modality: str | None,
    context: Mapping[str, Tensor] | None,
    labels: Any = None,
) -> Batch:
    x = as_tensor(inputs, "inputs", model.device)
    if not x.is_floating_point():
        raise InputError(f"inputs must be floating point, preprocessed as the model expects, not {x.dtype}")
    if x.ndim < 2 or not x.numel():
        raise InputError(f"inputs of shape {list(x.shape)} hold no batch of samples")
    x, kind = x.to(model.dtype), modality_for(x.ndim, modality)
    if hasattr(inputs, "columns") and kind.name == "table":
        kind = Tables(inputs.columns)
    if not (finite := x.flatten(1).isfinite().all(1)).all():
        raise InputError(f"inputs[{int((~finite).nonzero()[0])}] holds NaN or infinity")

    batch = Batch(kind, [str(row) for row in range(len(x))], [], x, x, features=x.new_zeros(0))
    named = baseline is None or isinstance(baseline, str)
    reference = kind.baseline(batch, str(baseline or "zero")) if named else given_baseline(baseline, x)
    setting = (features or kind.default_features) if features is None or isinstance(features, str) else None
    feature_map = (
        kind.segment(batch, setting)
        if setting
        else _feature_map(as_tensor(features, "features", x.device), x)
    )
    arguments = {name: as_tensor(value, name, x.device) for name, value in (context or {}).items()}
    for name, value in arguments.items():
        if value.shape[:1] != x.shape[:1]:
            raise InputError(f"context[{name!r}] has shape {list(value.shape)}, not one row per sample")

    # Seeds come from the content, so that a sample is explained alike in any batch.
    owned = x.float().masked_fill(feature_map < 0, 0).contiguous()
    seeds = owned.view(torch.int32).flatten(1).sum(1).tolist()
    batch = replace(batch, seeds=seeds, features=feature_map, setting=setting, context=arguments)
    known = class_per_sample(labels, "labels", model, batch, len(batch))
    return replace(batch, baseline=batch.replaced_by(reference), labels=known)


def given_baseline(baseline: Any, x: Tensor) -> Tensor:
    reference = _broadcast(as_tensor(baseline, "baseline", x.device).to(x), x, "baseline")
    if not reference.isfinite().all():
        raise InputError("baseline holds NaN or infinity")
    return reference


def as_background(given: Any, batch: Batch) -> Batch | None:
    if given is None:
        return None
    samples = as_tensor(given, "background", batch.x.device).to(batch.x)
    if samples.shape[1:] != batch.x.shape[1:] or not len(samples) or not samples.isfinite().all():
        raise InputError(
            f"background must be finite samples like the inputs, not of shape {list(samples.shape)}"
        )
    return replace(batch.take([0] * len(samples)), x=samples)


def class_per_sample(given: Any, name: str, model: Model, example: Batch, samples: int) -> Tensor | None:
    """One class index for all samples, or one for each."""
    if given is None:
        return None
    indices, count = as_tensor(given, name, model.device), model.prepare(example)[0].class_count
    if indices.is_floating_point() or indices.numel() not in (1, samples):
        raise InputError(f"{name} must be one class index, or one for each of the {samples} samples")
    if indices.min() < 0 or indices.max() >= count:
        raise InputError(f"{name} must lie between 0 and {count - 1}, the model's last class")
    return indices.long().flatten().expand(samples)


def _broadcast(tensor: Tensor, x: Tensor, name: str) -> Tensor:
    try:
        return tensor.expand_as(x)
    except RuntimeError:
        raise InputError(
            f"{name} has shape {list(tensor.shape)}, which does not fit {list(x.shape)}"
        ) from None


def _feature_map(features: Tensor, x: Tensor) -> Tensor:
    if features.is_floating_point():
        raise InputError("features must hold integers: each element's feature")
    _broadcast(features, x, "features")
    features = features[(None,) * (x.ndim - features.ndim)]
    if (features.flatten(1).amax(1) < 0).any():
        raise InputError("features leaves a sample without any feature")
    features = renumber(features.expand(len(x), *features.shape[1:]))
    if features.shape == x.shape == (len(x), int(features.max()) + 1):
        # A score per feature has the shape of a map here, so both must be in one order.
        places = torch.arange(x.shape[1], device=x.device)
        return features.where(features.amax(1, keepdim=True) < places[-1], places)
    return features
