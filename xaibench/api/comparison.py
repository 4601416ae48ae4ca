"""Leaderboards for inputs that the caller holds. They write no files."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from xaibench.core.device import exact_arithmetic
from xaibench.harness.arguments.caller import Caller, hashes
from xaibench.harness.arguments.inputs import unpacked
from xaibench.harness.arguments.stored import stored_maps
from xaibench.harness.scoring.board import Board
from xaibench.harness.settings.choice import Choice, Spec, choose_all, with_control
from xaibench.harness.settings.plugins import load_installed
from xaibench.harness.settings.validation import Place
from xaibench.outputs.result import Result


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
def _evaluate(
    module: Any,
    inputs: Any,
    methods_for: Callable[[Board], list[Choice]],
    metrics: Sequence[Spec],
    **given: Any,
) -> Result:
    from xaibench.harness.running.collect import collect
    from xaibench.harness.running.crew import OneProcess
    from xaibench.harness.running.sweep import Sweep

    inputs, labels = unpacked(inputs)
    given = {"labels": labels} | given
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
