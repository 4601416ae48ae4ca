"""The Python interface."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from xaibench.core.batch import Batch
from xaibench.core.device import choose_device, exact_arithmetic
from xaibench.core.model import Model
from xaibench.core.parameters import check_layer
from xaibench.core.probe import Probe
from xaibench.errors import InputError, PublishError, describe
from xaibench.harness.board import Board
from xaibench.harness.choice import Choice, Spec, choose, choose_all, with_control
from xaibench.harness.evaluate import attribute
from xaibench.harness.plugins import load_installed, plugin_scope
from xaibench.harness.result import Result
from xaibench.harness.tensors import (
    Baseline,
    Features,
    as_background,
    class_per_sample,
    make_batch,
    stored_maps,
)
from xaibench.harness.validation import Fields, Place, validate
from xaibench.kernels.engine import Precision

if TYPE_CHECKING:
    from xaibench.harness.flow import RelevanceFlow

Device = str | torch.device | None
Context = Mapping[str, Tensor] | None
_LAYOUT = ("features", "baseline", "modality", "context", "labels")
_SETTINGS: Fields = {
    **dict.fromkeys([*_LAYOUT, "background", "target", "device"], (Any, None)),
    "precision": (Precision, "mixed"),
    "seed": (int, 0),
    "control": (bool, True),
}


class Explainer:
    """One method, prepared once for a private copy of `model`. `parameters` are the method's own."""

    @exact_arithmetic()
    def __init__(
        self,
        model: nn.Module,
        method: str,
        *,
        baseline: Baseline = None,
        background: Tensor | None = None,
        features: Features = None,
        modality: str | None = None,
        device: Device = None,
        precision: Precision = "mixed",
        seed: int = 0,
        **parameters: Any,
    ) -> None:
        load_installed()
        for name in parameters.keys() & {"target", "context"}:
            raise InputError(f"{name} belongs to the call: explain(inputs, {name}=...)")
        validate({"precision": precision, "seed": seed}, _SETTINGS, Place(), "argument")
        named = features if isinstance(features, str) else None  # asked for by name, so never coarsened
        self._method = choose("method", {"name": method, "features": named, **parameters}, Place())
        self._model = Model(model, choose_device(device), precision)
        self._method.check_layers([self._model.module.model])
        self._make_batch = partial(
            make_batch, self._model, features=features, baseline=baseline, modality=modality
        )
        self._background, self._seed = background, seed

    @exact_arithmetic()
    def __call__(self, inputs: Tensor, target: Any = None, *, context: Context = None) -> Tensor:
        """Maps shaped like `inputs`, for `target` or else the predicted class."""
        maps = attribute(self._method, self._probe(inputs, target, context))
        return maps.to(inputs.device if isinstance(inputs, Tensor) else "cpu").contiguous()

    @exact_arithmetic()
    def flow(
        self, inputs: Tensor, target: Any = None, *, layers: Sequence[str] = (), context: Context = None
    ) -> "RelevanceFlow":
        """For `lrp`: the relevance at the output of `layers`, and how much of it reaches each layer."""
        from xaibench.harness.flow import relevance_flow

        if self._method.entry.name != "lrp":
            raise InputError(f"only lrp has a relevance flow, not {self._method.label}")
        for name in layers:
            check_layer(name, {name: [layer] for name, layer in self._model.module.model.named_modules()})
        return relevance_flow(self._probe(inputs, target, context), layers, self._method.parameters)

    def _probe(self, inputs: Tensor, target: Any, context: Context) -> Probe:
        batch = self._make_batch(inputs, context=context)
        classes = class_per_sample(target, "target", self._model, batch)
        return Probe.of(self._model, batch, classes, self._seed, as_background(self._background, batch))


def compare(
    model: nn.Module,
    inputs: Tensor,
    methods: Sequence[Spec] = ("ig", "lrp", "saliency"),
    metrics: Sequence[Spec] = ("fidelity", "sparsity"),
    **settings: Any,
) -> Result:
    """Explain `inputs` with each method and score the maps. Writes no files.

    `settings` are `features`, `baseline`, `background`, `target`, `labels`, `modality`, `context`,
    `device`, `precision`, `seed` and `control`; docs/python.md describes them.
    """
    load_installed()
    chosen = choose_all("method", methods, Place(("methods",)))
    return _evaluate(model, inputs, lambda _: chosen, metrics, **settings)


def score(
    model: nn.Module,
    inputs: Tensor,
    maps: Mapping[str, Tensor],
    metrics: Sequence[Spec] = ("fidelity",),
    *,
    rival_maps: Mapping[str, Tensor] | None = None,
    **settings: Any,
) -> Result:
    """As `compare`, for named maps made elsewhere. `rival_maps` explain the runner-up class."""
    load_installed()
    return _evaluate(model, inputs, partial(stored_maps, maps, rival_maps or {}), metrics, **settings)


@exact_arithmetic()
def run(
    suite: str | Path,
    *,
    data: str | Path | None = None,
    out: str | Path = "results",
    samples: int | None = None,
    models: str | Sequence[Spec] | None = None,
    methods: str | Sequence[Spec] | None = None,
    metrics: str | Sequence[Spec] | None = None,
    device: Device = None,
    workers: int = 1,
    track: bool = True,
) -> Result:
    """Run a shipped suite or a YAML file, write `out/<suite>/` and, with `track`, log it to MLflow."""
    from xaibench.harness.collect import collect
    from xaibench.harness.plan import plan
    from xaibench.harness.shelf import open_cache
    from xaibench.harness.suite import load_suite
    from xaibench.harness.sweep import Sweep
    from xaibench.outputs.report import write_report
    from xaibench.outputs.terminal import progress_bar, say

    if workers != 1:
        raise InputError("workers: this version runs in one process, so it must be 1")
    out, sweeps = Path(out).expanduser(), []
    with plugin_scope() as files:
        loaded = load_suite(suite, files, samples, models=models, methods=methods, metrics=metrics)
        boards = plan(loaded, data, choose_device(device), say)
        cache = open_cache(out)
        for board in boards:
            sweeps.append(Sweep(board, loaded.methods, loaded.metrics, cache))
            with progress_bar(f"{board.dataset} · {board.model_name}") as progress:
                sweeps[-1].run(progress)
            board.model.release()
    result = collect(sweeps, loaded.describe())
    result.save(out / loaded.name)
    write_report(result, out / loaded.name / "report.html")
    if track:
        try:
            result.link = _publish(result, out / loaded.name)
        except PublishError as error:
            say(str(error))
    return result


def publish(folder: str | Path) -> list[str]:
    """Log one suite's results, or a whole `out` folder's, to MLflow. Returns a link per suite."""
    folder = Path(folder).expanduser()
    manifests = list(folder.glob("manifest.json")) or sorted(folder.glob("*/manifest.json"))
    if not manifests:
        raise InputError(f"{folder} holds no results: there is no manifest.json")
    return [_publish(Result.load(manifest.parent), manifest.parent) for manifest in manifests]


def _publish(result: Result, folder: Path) -> str:
    from xaibench.outputs import tracking

    try:
        return tracking.publish(result, folder.resolve().parent)
    except Exception as error:
        later = f"The results are saved; log them later with: xaibench publish {shlex.quote(str(folder))}"
        raise PublishError(f"MLflow did not take the results ({describe(error)}). {later}") from error


@exact_arithmetic()
def _evaluate(
    module: nn.Module,
    inputs: Tensor,
    methods_for: Callable[[Batch], list[Choice]],
    metrics: Sequence[Spec],
    **given: Any,
) -> Result:
    from xaibench.harness.collect import collect
    from xaibench.harness.sweep import Sweep

    settings = validate(given, _SETTINGS, Place(), "argument")
    chosen = choose_all("metric", metrics, Place(("metrics",)))
    model = Model(module, choose_device(settings["device"]), settings["precision"])
    batch = make_batch(model, inputs, **{name: settings[name] for name in _LAYOUT})
    methods = with_control(methods_for(batch)) if settings["control"] else methods_for(batch)
    for method in methods:
        method.check_features(batch.take([0]))
        method.check_layers([model.module.model])
    model.prepare(batch)
    targets = class_per_sample(settings["target"], "target", model, batch)
    facts = {"features": batch.setting or "given", "left_out": {}}
    board = Board(
        "inputs", type(module).__name__, model, batch.ids, batch.take, settings["seed"], targets, facts=facts
    )
    background = as_background(settings["background"], batch)
    board.background = lambda: background
    sweep = Sweep(board, methods, chosen, cache=None)
    sweep.run(lambda *_: None)
    described = {
        "methods": [method.describe() for method in methods],
        "metrics": [m.describe() for m in chosen],
    }
    return collect([sweep], {"name": "comparison", "seed": settings["seed"], **described})
