"""Any metric of the Quantus package, named as `quantus:CLASS`."""

import contextlib
import inspect
import io
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xaibench.core.measure import Column, Explain, Measure
from xaibench.core.probe import BoundModule, Probe
from xaibench.core.registry import Entry
from xaibench.core.seeds import seeded
from xaibench.errors import InputError, NotApplicable, unknown

PREFIX = "quantus:"
OURS_TO_SET = {"return_aggregate", "aggregate_func", "disable_warnings", "display_progressbar"}
REFUSED = {
    **dict.fromkeys(
        ("Consistency", "Sufficiency", "BatchSufficiency", "SensitivityN", "Focus"),
        "compares samples with each other, and here a sample's value never depends on others",
    ),
    "InputInvariance": "rewrites the model's first layer; the `axioms` metric tests shift invariance",
}


def quantus_entry(name: str) -> Entry:
    """Its parameters are those of the class."""
    try:
        import quantus
    except ImportError as error:
        raise InputError(f"{name} needs the Quantus package: pip install quantus") from error
    known: dict[str, Any] = {
        PREFIX + key: value
        for key, value in vars(quantus).items()
        if inspect.isclass(value) and hasattr(value, "score_direction")
    }
    if name not in known:
        raise InputError(unknown("Quantus metric", name, known))
    if name.removeprefix(PREFIX) in REFUSED:
        raise InputError(f"{name} {REFUSED[name.removeprefix(PREFIX)]}")
    metric = known[name]

    def measure(probe: Probe, scores: Tensor, explain: Explain, **settings: Any) -> Measure:
        if probe.batch.modality.name not in ("image", "table") or probe.model.regression:
            raise NotApplicable("Quantus scores classifiers of images and tables")
        # One sample at a time, since a NaN spoils Quantus's whole call.
        pairs = ((probe.take([row]), own[None]) for row, own in enumerate(scores))
        values = [
            _value(partial(metric, disable_warnings=True, **settings), *pair, explain) for pair in pairs
        ]
        return Measure(torch.tensor(values, dtype=torch.float64), "Quantus gave no finite value")

    ours = list(inspect.signature(measure).parameters.values())[:3]
    theirs = [
        parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=Any)
        for parameter in inspect.signature(metric.__init__).parameters.values()
        if parameter.default is not parameter.empty and parameter.name not in OURS_TO_SET
    ]
    measure.__signature__ = inspect.Signature([*ours, *theirs])  # type: ignore[attr-defined]
    marks = metric.evaluation_category.value == "Localisation"
    column = Column(
        metric.score_direction.value, f"Quantus's {metric.name}.", role="truth" if marks else "proxy"
    )
    return Entry("metric", name, measure, columns={name: column})


def _value(build: Any, one: Probe, scores: Tensor, explain: Explain) -> float:
    """The mean of what the metric gives for one sample, which may be a curve."""
    batch, metric = one.batch, build()
    is_image = batch.modality.channel_dim == 1

    def array(values: Tensor) -> np.ndarray:
        """With one channel, as Quantus expects of maps and masks."""
        return (values.sum(1, keepdim=True) if is_image else values[:, None]).float().cpu().numpy()

    def explain_again(
        model: torch.nn.Module, inputs: np.ndarray, targets: np.ndarray, **_: Any
    ) -> np.ndarray:
        bound = next(part for part in model.modules() if isinstance(part, BoundModule))
        weights = bound.logits.state_dict()
        same = all(torch.equal(value, weights[key]) for key, value in one.model.module.state_dict().items())
        other = one.afresh(None if same else one.model.twin(bound.logits))
        maps = []
        for x, target in zip(
            torch.tensor(inputs).to(one.x), torch.tensor(targets).to(one.target), strict=True
        ):
            changed = replace(
                other, batch=replace(batch, x=x.view_as(one.x)), explained=target[None], memo={}
            )
            maps.append(batch.spread(explain(changed)))
        return array(torch.cat(maps))

    truth = None if batch.truth is None else array(batch.truth.expand_as(one.x)) > 0
    if metric.evaluation_category.value == "Localisation" and (truth is None or not truth.any()):
        raise NotApplicable("the sample has no known truth")
    module = torch.nn.Sequential(_Reshape(one.x), replace(one, owner="quantus").module).eval()
    with (
        seeded(one.seeds("quantus")[0]),
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        result = metric(
            model=module,
            x_batch=(one.x if is_image else one.x[:, None]).float().cpu().numpy(),
            y_batch=one.target.cpu().numpy(),
            a_batch=array(batch.spread(scores)),
            s_batch=None if truth is None else truth.astype(np.float32),
            channel_first=True,
            explain_func=explain_again,
            device=str(one.x.device),
        )
    return float(np.mean(_numbers(result)))


class _Reshape(torch.nn.Module):
    """Quantus wants a channel axis on a table, and float32."""

    def __init__(self, like: Tensor) -> None:
        super().__init__()
        self.shape, self.dtype = like.shape[1:], like.dtype

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(-1, *self.shape).to(self.dtype)


def _numbers(result: Any) -> list[float]:
    parts = result.values() if isinstance(result, dict) else result
    return [number for part in parts for number in _numbers(part)] if np.iterable(parts) else [float(result)]
