"""Runs suites, and works on the results that they store."""

import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xaibench.core.caches import open_cache
from xaibench.core.device import Device, exact_arithmetic
from xaibench.errors import InputError, PublishError, describe
from xaibench.harness.scoring.board import Board
from xaibench.harness.settings.choice import Spec
from xaibench.harness.settings.plugins import plugin_scope
from xaibench.outputs.result import Result

if TYPE_CHECKING:
    from xaibench.harness.results.difference import Difference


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
    from xaibench.harness.planning.plan import plan
    from xaibench.harness.results.store import locked
    from xaibench.harness.running import looks
    from xaibench.harness.running.collect import collect
    from xaibench.harness.running.crew import crew_for
    from xaibench.harness.running.sweep import Sweep
    from xaibench.harness.settings.suite import load_suite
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
    from xaibench.harness.results.difference import difference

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
    from xaibench.harness.results.store import out_of
    from xaibench.outputs import tracking

    try:
        return tracking.publish(result, out_of(folder))
    except Exception as error:
        later = f"The results are saved; log them later with: xaibench publish {shlex.quote(str(folder))}"
        raise PublishError(f"MLflow did not take the results ({describe(error)}). {later}") from error
