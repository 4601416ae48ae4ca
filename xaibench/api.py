"""The Python interface."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from xaibench.core.caches import open_cache
from xaibench.core.data import Task
from xaibench.core.device import exact_arithmetic
from xaibench.core.parameters import check_layer
from xaibench.core.probe import Probe
from xaibench.errors import InputError, NotApplicable, PublishError, describe
from xaibench.harness.board import Board, by_size
from xaibench.harness.caller import Caller, hashes
from xaibench.harness.choice import Choice, Spec, choose, choose_all, with_control
from xaibench.harness.evaluate import attribute
from xaibench.harness.frames import like_table
from xaibench.harness.inputs import is_one_object
from xaibench.harness.plugins import load_installed, plugin_scope
from xaibench.harness.stored import stored_maps
from xaibench.harness.tensors import Baseline, Features
from xaibench.harness.validation import Place
from xaibench.kernels.engine import Precision
from xaibench.modalities.graph.encoder import GraphEncoder
from xaibench.modalities.joint.encoder import JointEncoder
from xaibench.modalities.table.encoder import TableEncoder
from xaibench.outputs.result import Result
from xaibench.outputs.words import WordScores

if TYPE_CHECKING:
    from xaibench.harness.difference import Difference
    from xaibench.harness.flow import RelevanceFlow

Device = str | torch.device | None
Context = Mapping[str, Tensor] | None
AT_ONCE = 256


class Explainer:
    """One method, prepared once for a private copy of `model`. `parameters` are the method's own."""

    @exact_arithmetic()
    def __init__(
        self,
        model: Any,
        method: str,
        *,
        baseline: Baseline = None,
        background: Any = None,
        tokenizer: Any = None,
        features: Features = None,
        modality: str | None = None,
        device: Device = None,
        precision: Precision = "mixed",
        seed: int = 0,
        preprocess: Callable[[Any], Any] | None = None,
        task: Task | None = None,
        background_labels: Any = None,
        **parameters: Any,
    ) -> None:
        load_installed()
        for name in parameters.keys() & {"target", "context"}:
            raise InputError(f"{name} belongs to the call: explain(inputs, {name}=...)")
        named = features if isinstance(features, str) else None  # asked for by name, so never coarsened
        self._method = choose("method", {"name": method, "features": named, **parameters}, Place())
        self._caller = Caller.of(
            model,
            baseline=baseline,
            background=background,
            tokenizer=tokenizer,
            features=features,
            modality=modality,
            device=device,
            precision=precision,
            seed=seed,
            preprocess=preprocess,
            task=task,
            background_labels=background_labels,
        )
        self._method.check_layers([self._caller.model.module.model])

    @exact_arithmetic()
    def __call__(self, inputs: Any, target: Any = None, *, context: Context = None) -> Any:
        """For `target` or else the predicted class: maps shaped like `inputs` or their x, or `WordScores`."""
        board = self._board(inputs, target, context)
        if isinstance(encoder := self._caller.encoder, GraphEncoder):
            return self._node_maps(board, encoder, inputs)
        if isinstance(encoder, TableEncoder):
            scores = torch.stack(self._each(board, lambda probe, maps: probe.pool(maps).cpu()))
            return like_table(inputs, scores, board.columns or [])
        if isinstance(encoder, JointEncoder):
            return self._part_maps(board, encoder, inputs)
        if encoder:
            return self._each(
                board,
                lambda probe, maps: [WordScores.of(probe.take([row]), own) for row, own in enumerate(maps)],
            )
        maps = attribute(self._method, board.probe(list(range(len(board.ids)))))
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
            check_layer(
                name, {name: [layer] for name, layer in self._caller.model.module.model.named_modules()}
            )
        board = self._board(inputs, target, context)
        return relevance_flow(board.probe(list(range(len(board.ids)))), layers, self._method.parameters)

    def _board(self, inputs: Any, target: Any, context: Context) -> Board:
        board, example = self._caller.board(inputs, target=target, context=context)
        self._method.check_fill(example)  # its features are the board's, which are checked
        return board

    def _node_maps(self, board: Board, encoder: GraphEncoder, inputs: Any) -> Tensor | list[Tensor]:
        whole = is_one_object(inputs)
        device = getattr(getattr(inputs if whole else inputs[0], "x", None), "device", "cpu")
        maps = self._each(
            board, lambda probe, maps: map(encoder.as_given, probe.batch.sources or [], maps.to(device))
        )
        return torch.cat(maps) if whole else maps

    def _part_maps(self, board: Board, encoder: JointEncoder, inputs: Any) -> Any:
        def present(probe: Probe, maps: Tensor) -> Iterator[dict[Any, Any]]:
            for row, own in enumerate(maps):
                one = probe.take([row])
                yield {
                    key: WordScores.of(replace(one, batch=part), dense) if part.sources else dense.cpu()
                    for key, part, dense in encoder.modality.split(one.batch, own)
                }

        rows = self._each(board, present)
        found: dict[Any, Any] = {}
        for key, given in inputs.items() if isinstance(inputs, Mapping) else enumerate(inputs):
            maps: list[Any] = [row.get(key) for row in rows]
            if isinstance(maps[0], Tensor):  # token ids have a score each
                whole = torch.stack(maps).to(getattr(given, "device", "cpu"))
                found[key] = whole.sum(2) if key == encoder.modality.feed.words else whole
            else:
                found[key] = maps if maps[0] else None
        return found if isinstance(inputs, Mapping) else tuple(found.values())

    def _each[T](self, board: Board, present: Callable[[Probe, Tensor], Iterable[T]]) -> list[T]:
        """For inputs of many sizes: each one's map, as `present` gives it."""
        found: dict[int, T] = {}
        for positions in by_size(range(len(board.ids)), board.sizes, AT_ONCE):
            try:
                probe = board.probe(positions)
            except NotApplicable as reason:
                raise InputError(f"inputs[{positions[0]}]: {reason}") from reason
            found.update(zip(positions, present(probe, attribute(self._method, probe)), strict=True))
        return [found[position] for position in range(len(found))]


def compare(
    model: Any,
    inputs: Any,
    methods: Sequence[Spec] = ("ig", "lrp", "saliency"),
    metrics: Sequence[Spec] = ("fidelity", "sparsity"),
    **settings: Any,
) -> Result:
    """Explain `inputs` with each method and score the maps. Writes no files.

    docs/python.md describes the `settings`, such as `features`, `baseline`, `background` and `labels`.
    """
    load_installed()
    chosen = choose_all("method", methods, Place(("methods",)))
    return _evaluate(model, inputs, lambda _: chosen, metrics, **settings)


def score(
    model: Any,
    inputs: Any,
    maps: Mapping[str, Any],
    metrics: Sequence[Spec] = ("fidelity",),
    *,
    rival_maps: Mapping[str, Any] | None = None,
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
    datasets: str | Sequence[Spec] | None = None,
    models: str | Sequence[Spec] | None = None,
    methods: str | Sequence[Spec] | None = None,
    metrics: str | Sequence[Spec] | None = None,
    plugins: Sequence[str | Path] = (),
    until_separated: bool = False,
    max_samples: int | None = None,
    device: Device = None,
    workers: int | None = None,
    ray_address: str | None = None,
    track: bool = True,
) -> Result:
    """Run a shipped suite or a YAML file, write `out/<suite>/` and, with `track`, log it to MLflow.

    With `until_separated`, a board's samples double, up to `max_samples`, until one method leads alone.
    Several `workers` start a local Ray; a `ray_address` joins a cluster, by default with all its GPUs.
    """
    from xaibench.harness import looks
    from xaibench.harness.collect import collect
    from xaibench.harness.crew import crew_for
    from xaibench.harness.plan import plan
    from xaibench.harness.store import locked
    from xaibench.harness.suite import load_suite
    from xaibench.harness.sweep import Sweep
    from xaibench.outputs.terminal import progress_bar, say

    if workers is not None and not (isinstance(workers, int) and workers > 0):
        raise InputError("--workers must be 1 or more")
    if max_samples is not None and not until_separated:
        raise InputError("--max-samples is the cap of --until-separated; for a fixed number, use --samples")
    if max_samples is not None and not (isinstance(max_samples, int) and max_samples > 1):
        raise InputError("--max-samples must be 2 or more")
    lists = {"datasets": datasets, "models": models, "methods": methods, "metrics": metrics}
    out, sweeps = Path(out).expanduser(), []

    def sweep_of(board: Board) -> Sweep:
        sweep = Sweep(board, loaded.methods, loaded.metrics, crew, cache)
        with progress_bar(
            f"{board.dataset} · {board.model_name}" + f" · {len(board.ids)} samples" * until_separated
        ) as progress:
            sweep.run(progress)
        return sweep

    def is_separated(sweep: Sweep) -> bool:
        return all(verdict.separated for verdict in collect([sweep], loaded.describe()).verdicts)

    with plugin_scope() as files, ExitStack() as stack:
        loaded = load_suite(suite, files, samples, plugins, **lists)
        if until_separated and not any(c.judges for m in loaded.metrics for c in m.entry.columns.values()):
            raise InputError("until_separated needs a metric that ranks the methods, such as fidelity")
        cap = max_samples or max(looks.MOST_SAMPLES, loaded.samples or 0)
        crew = stack.enter_context(crew_for(loaded, files, device, workers, ray_address, say))
        sized = replace(loaded, samples=cap) if until_separated else loaded
        boards = plan(sized, data, crew.planning_device, say, pack=crew.pack)
        cache = open_cache(out)
        for board in boards:
            sweeps.append(
                looks.until_separated(board, loaded.samples, cap, sweep_of, is_separated)
                if until_separated
                else sweep_of(board)
            )
            board.model.release()
    options = {
        "data": data,
        "samples": samples,
        **lists,
        "until_separated": until_separated,
        "max_samples": max_samples,
    }
    result = Result.of(collect(sweeps, loaded.describe(), _command(suite, options, plugins)))
    with locked(out / loaded.name):
        if earlier := result.save(out / loaded.name):
            say(f"The results that were in {out / loaded.name} differ from these, and are kept in {earlier}")
        result.write_views(out / loaded.name)
    if track:
        try:
            result.link = _publish(result, out / loaded.name)
        except PublishError as error:
            say(str(error))
    return result


def diff(before: Result | str | Path, after: Result | str | Path) -> "Difference":
    """What changed significantly between two results or their folders. Raises if they are not comparable."""
    from xaibench.harness.difference import difference

    first, second = (run if isinstance(run, Result) else Result.load(run) for run in (before, after))
    return difference(first, second)


def publish(folder: str | Path) -> list[str]:
    """Log one suite's results, or a whole `out` folder's, to MLflow. Returns a link per suite."""
    folder = Path(folder).expanduser()
    manifests = list(folder.glob("manifest.json")) or sorted(folder.glob("*/manifest.json"))
    if not manifests:
        raise InputError(f"{folder} holds no results: there is no manifest.json")
    return [_publish(Result.load(manifest.parent), manifest.parent) for manifest in manifests]


def _command(suite: str | Path, options: dict[str, Any], plugins: Sequence[str | Path]) -> str | None:
    """The command line that does the same; none can if an entry has settings."""
    words = ["xaibench", "run", str(suite)]
    for name, value in ((name, value) for name, value in options.items() if value):
        names = value if isinstance(value, list | tuple) else [str(value)]
        if not all(isinstance(own, str) for own in names):
            return None
        words += [f"--{name.replace('_', '-')}", *[",".join(names)] * (value is not True)]
    files = [plugins] if isinstance(plugins, str | Path) else plugins
    return shlex.join([*words, *(word for file in files for word in ("--plugin", str(file)))])


def _publish(result: Result, folder: Path) -> str:
    from xaibench.harness.store import out_of
    from xaibench.outputs import tracking

    try:
        return tracking.publish(result, out_of(folder))
    except Exception as error:
        later = f"The results are saved; log them later with: xaibench publish {shlex.quote(str(folder))}"
        raise PublishError(f"MLflow did not take the results ({describe(error)}). {later}") from error


@exact_arithmetic()
def _evaluate(
    module: Any,
    inputs: Any,
    methods_for: Callable[[Board], list[Choice]],
    metrics: Sequence[Spec],
    **given: Any,
) -> Result:
    from xaibench.harness.collect import collect
    from xaibench.harness.crew import OneProcess
    from xaibench.harness.sweep import Sweep

    chosen, caller = choose_all("metric", metrics, Place(("metrics",))), Caller.of(module, **given)
    settings, (board, example) = caller.settings, caller.board(inputs)
    methods = with_control(methods_for(board)) if settings["control"] else methods_for(board)
    for choice in [*methods, *chosen]:
        choice.check_options(example)
        choice.check_layers([board.model.module.model])
    board.model.prepare(example)
    board.facts |= hashes(board, example)
    sweep = Sweep(board, methods, chosen, OneProcess(board.model.device, methods, chosen), cache=None)
    sweep.run(lambda *_: None)
    described = {
        "methods": [method.describe() for method in methods],
        "metrics": [m.describe() for m in chosen],
    }
    return Result.of(collect([sweep], {"name": "comparison", "seed": settings["seed"], **described}))
