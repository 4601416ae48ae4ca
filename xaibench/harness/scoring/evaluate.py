"""Runs one method or one metric on a probe, and turns whatever happens into per-sample outcomes."""

import json
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from xaibench.core.measure import Explain, Measure
from xaibench.core.probe import Probe
from xaibench.core.seeds import seeded
from xaibench.errors import NotApplicable, describe
from xaibench.harness.scoring.checks import promised_totals, sketch
from xaibench.harness.settings.choice import Choice

log = logging.getLogger("xaibench")
Row = dict[str, Any]


@dataclass(frozen=True)
class Explanation:
    scores: Tensor  # one per feature of the sample
    check: Row  # its sum, what that should be, a sketch to compare it by, and the method's notes
    dense: Tensor | None = None

    def copy(self) -> "Explanation":
        """It holds on to no other sample's memory."""
        return Explanation(
            self.scores.clone(), self.check, None if self.dense is None else self.dense.clone()
        )


def attribute(method: Choice, probe: Probe) -> Tensor:
    """The method's map, shaped like the input."""
    return _finite(_attribute(method, probe)[0])


def _finite(dense: Tensor) -> Tensor:
    if not dense.isfinite().all():
        raise FloatingPointError("the map holds NaN or infinity")
    return dense


def _attribute(method: Choice, probe: Probe) -> tuple[Tensor, Tensor]:
    batch = probe.batch
    # A copy, in case the method writes to it.
    own = with_own_fill(replace(probe.take(range(len(probe))), owner=method.label), method)
    setting = method.options.get("features")
    if setting is None and method.entry.perturbs and batch.setting:
        setting = batch.modality.coarsen(batch.setting, batch.x.shape)
    regrouped = setting not in (None, batch.setting)
    if setting and regrouped:
        own = replace(own, batch=own.batch.segmented(setting))
        probe.notes["features"] = setting
    dense, scores = own.batch.read(_call(method, own).detach().to(batch.x), method.label)
    return dense, batch.pool(dense) if regrouped else scores


def with_own_fill(probe: Probe, choice: Choice) -> Probe:
    return probe.filled(choice.options["fill"]) if choice.options.get("fill") else probe


def _call(method: Choice, probe: Probe) -> Tensor:
    if probe.side and method.entry.classless:
        raise NotApplicable("the method gives one map for all classes")
    requested = {}
    if method.entry.wants("background"):
        if probe.background is None:
            raise NotApplicable("it needs other samples of the data, as `background`")
        requested["background"] = probe.background.clone()

    def attempt() -> Any:
        try:
            with seeded(probe.seeds("global")[0]):
                return method.entry.function(replace(probe), **requested, **method.parameters)
        except BaseException:
            probe.model.take_back(method.label)
            raise

    result = probe.engine.shrinking(attempt)
    if result is None:
        raise ValueError(f"{method.label} returns nothing")
    return torch.as_tensor(result)


def explain(method: Choice, probe: Probe) -> list[Explanation]:
    probe = replace(probe, notes={"masked_precision": "bfloat16"} if probe.engine.rough_forward else {})
    dense, scores = _attribute(method, probe)
    own = [row[:count] for row, count in zip(scores, probe.batch.counts.tolist(), strict=True)]
    totals = zip(
        _finite(dense).double().flatten(1).sum(1).tolist(),
        promised_totals(method, with_own_fill(probe, method)),
        strict=True,
    )
    return [
        Explanation(
            row,
            {"total": total, "promised": promised, "sketch": sketch(row), "notes": json.dumps(probe.notes)},
            whole,
        )
        for row, whole, (total, promised) in zip(own, dense, totals, strict=True)
    ]


def measure(metric: Choice, method: Choice, probe: Probe, explanations: list[Explanation]) -> list[list[Row]]:
    """Each sample's rows: one per column of the metric. A standalone one takes no `explanations`."""
    scores, fill, constant = None, "baseline", torch.zeros(len(probe), dtype=torch.bool)
    if explanations:
        scores, fill = (
            _stack([explanation.scores.to(probe.x) for explanation in explanations]),
            probe.batch.fill,
        )
        constant = ((scores == scores[:, :1]) | ~probe.batch.present).all(1) & (probe.batch.counts > 1)
    requested = {"explain": _explainer(method, fill)} if metric.entry.wants("explain") else {}
    with seeded(probe.seeds("global")[0]):
        own = with_own_fill(probe, metric)
        result = probe.engine.shrinking(
            partial(metric.entry.function, own, scores, **requested, **metric.parameters)
        )
    columns = list(metric.entry.columns)
    results = result if isinstance(result, Mapping) else {columns[0]: result}
    if set(results) != set(columns):
        raise ValueError(f"{metric.label} gave the columns {list(results)}, but declares {columns}")
    cells = [_cells(name, results[name], constant.tolist()) for name in columns]
    return [list(rows) for rows in zip(*cells, strict=True)]


def each_or_alone[T](work: Callable[[list[int]], list[T]], rows: list[int]) -> dict[int, T | str]:
    """Each row's result, or its status. After an error rows are tried alone, so none spoils another."""
    if not rows:
        return {}
    try:
        return dict(zip(rows, work(rows), strict=True))
    except NotApplicable as reason:
        status = _not_applicable(reason)
    except (Exception, SystemExit) as error:
        log.debug("A cell failed", exc_info=True)
        status = f"failed: {describe(error)}"
    if len(rows) == 1:
        return {rows[0]: status}
    return {row: each_or_alone(work, [row])[row] for row in rows}


def unscored(column: str, status: str) -> Row:
    return {"column": column, "value": math.nan, "status": status, "curve": None}


def _explainer(method: Choice, fill: str) -> Explain:
    def again(probe: Probe) -> Tensor:
        probe = probe.filled(fill)  # the board's, whichever the metric has
        if probe.altered or not probe.side:
            return _attribute(method, probe)[1]
        # Three metrics ask for the runner-up's map.
        keys = [("rival map", method, sample) for sample in probe.batch.ids]
        if any(key not in probe.memo for key in keys):
            pairs = zip(_attribute(method, probe)[1], probe.batch.counts.tolist(), strict=True)
            probe.memo.update(zip(keys, [scores[:count] for scores, count in pairs], strict=True))
        return _stack([probe.memo[key] for key in keys])

    return again


def _stack(scores: list[Tensor]) -> Tensor:
    return torch.nn.utils.rnn.pad_sequence(scores, batch_first=True)


def _cells(column: str, result: Any, constant: list[bool]) -> list[Row]:
    if isinstance(result, NotApplicable):
        return [unscored(column, _not_applicable(result)) for _ in constant]
    outcome = result if isinstance(result, Measure) else Measure(torch.as_tensor(result))
    if outcome.values.shape != (len(constant),):
        raise ValueError(f"{column} has shape {list(outcome.values.shape)}, not one value per sample")
    curves = [None] * len(constant) if outcome.curve is None else outcome.curve.tolist()
    reasons = [outcome.undefined] * len(constant) if isinstance(outcome.undefined, str) else outcome.undefined
    statuses = [outcome.remark or ("constant map" if flat else "ok") for flat in constant]
    rows = zip(outcome.values.double().tolist(), statuses, curves, reasons, strict=True)
    return [
        {"column": column, "value": value, "status": status, "curve": curve}
        if math.isfinite(value)
        else unscored(column, f"undefined: {reason}")
        for value, status, curve, reason in rows
    ]


def _not_applicable(reason: NotApplicable) -> str:
    return f"not applicable: {reason}"
