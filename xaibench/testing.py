"""Checks a plugin's methods and metrics on tiny models of images, texts, graphs and tables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from xaibench.core.device import exact_arithmetic
from xaibench.core.digest import digest
from xaibench.core.registry import REGISTRY
from xaibench.core.seeds import seeded
from xaibench.errors import InputError, NotApplicable, describe, unknown
from xaibench.harness.arguments.caller import Caller
from xaibench.harness.scoring.board import Board
from xaibench.harness.scoring.checks import broken_promise
from xaibench.harness.scoring.evaluate import explain, measure
from xaibench.harness.settings.choice import Choice, choose
from xaibench.harness.settings.plugins import plugin_scope
from xaibench.harness.settings.validation import Place

SAMPLES = 3
_CRASHED = "failed: it raises "
Work = Callable[[Board, list[int]], list[Tensor]]
"""A result for each of these samples."""


@dataclass(frozen=True)
class Finding:
    plugin: str
    modality: str
    status: str  # "ok", "not applicable: ..." or "failed: ..."

    @property
    def failed(self) -> bool:
        return self.status.startswith("failed")

    def __str__(self) -> str:
        return f"{self.plugin} on {self.modality}s: {self.status}"


class _Broken(Exception):
    """The message says which promise is."""


def check(plugin: str | Path, **parameters: Any) -> list[Finding]:
    """For pytest: as `findings`, but raises AssertionError if any check fails or none applies."""
    __tracebackhide__ = True
    found = findings(plugin, **parameters)
    if problems := problems_in(found):
        raise AssertionError("\n".join(problems))
    return found


@exact_arithmetic()
def findings(plugin: str | Path, **parameters: Any) -> list[Finding]:
    """Of every method and metric in a .py file, or of the registered one of that name."""
    with plugin_scope() as files:
        entries = {key: entry for key, entry in REGISTRY.items() if key[0] in ("method", "metric")}
        if str(plugin).endswith(".py"):
            files.load(Place().path(plugin))
            chosen = [
                key
                for key, entry in REGISTRY.items()
                if key[0] in ("method", "metric") and entry is not entries.get(key)
            ]
            if not chosen:
                raise InputError(f"{plugin} registers no method or metric")
        elif not (chosen := [key for key in entries if key[1] == plugin]):
            raise InputError(unknown("method or metric", plugin, (name for _, name in entries)))
        for key in parameters.keys() - {key for own in chosen for key in REGISTRY[own].parameters}:
            raise InputError(f"nothing in {plugin} has the parameter {key!r}")
        choices = [
            choose(
                kind,
                {"name": name}
                | {k: v for k, v in parameters.items() if k in REGISTRY[kind, name].parameters},
                Place((name,)),
            )
            for kind, name in chosen
        ]
        return [finding for choice in choices for finding in _findings_of(choice)]


def problems_in(found: list[Finding]) -> list[str]:
    idle = [
        name
        for name in dict.fromkeys(f.plugin for f in found)
        if all(f.status.startswith("not") for f in found if f.plugin == name)
    ]
    return [str(finding) for finding in found if finding.failed] + [
        f"{name} applies to none of the models, so nothing was checked" for name in idle
    ]


def _findings_of(choice: Choice) -> Iterator[Finding]:
    statuses = {modality: _status(choice, modality) for modality in _modalities()}
    for modality, status in statuses.items():
        crashes_only_here = status.startswith(_CRASHED) and "ok" in statuses.values()
        advice = f"; raise xaibench.NotApplicable if it is not meant for {modality}s" * crashes_only_here
        yield Finding(choice.label, modality, status + advice)


def _status(choice: Choice, modality: str) -> str:
    board, work = _board(modality), _scores(choice) if choice.entry.kind == "method" else _values(choice)
    everyone, model = list(range(SAMPLES)), board.model
    try:
        board.probe(everyone)
        before = _state(model.module)
        together = work(board, everyone)
        if _state(model.module) != before or any(_state(lent) != before for lent in model.lent()):
            raise _Broken("it changes the model's weights, mode or hooks, which would spoil later samples")
        if not (choice.entry.timed or choice.entry.standalone):
            if not _same(together, work(board, everyone)):
                raise _Broken(
                    "a second call gives another result; draw random numbers from probe.generators(...)"
                )
            if not _same(together, [work(board, [position])[0] for position in everyone]):
                raise _Broken(
                    "a sample's result depends on its batch; reduce over each sample's own axes, "
                    "and draw random numbers from probe.generators(...)"
                )
    except NotApplicable as reason:
        return f"not applicable: {reason}"
    except (_Broken, InputError) as problem:
        return f"failed: {problem}"
    except (Exception, SystemExit) as error:
        return _CRASHED + describe(error)
    return "ok"


def _scores(method: Choice) -> Work:
    def work(board: Board, positions: list[int]) -> list[Tensor]:
        maps = explain(method, board.probe(positions))
        totals, promised = (np.array([own.check[name] for own in maps]) for name in ("total", "promised"))
        if len(maps) == SAMPLES and (remark := broken_promise(method, totals, promised)):
            raise _Broken(f"it {remark}, which it promises")
        return [own.scores for own in maps]

    return work


def _values(metric: Choice) -> Work:
    method = choose("method", "input_x_gradient", Place())

    def work(board: Board, positions: list[int]) -> list[Tensor]:
        probe = board.probe(positions[: 1 if metric.entry.standalone else None])
        maps, inputs = [] if metric.entry.standalone else explain(method, probe), probe.x.clone()
        rows = measure(metric, method, probe, maps)
        if not probe.x.equal(inputs):
            raise _Broken("it changes probe.x, which other metrics read too")
        if all(row["value"] != row["value"] for own in rows for row in own):
            raise NotApplicable(rows[0][0]["status"].removeprefix("not applicable: "))
        return [torch.tensor([row["value"] for row in own]) for own in rows]

    return work


def _same(first: list[Tensor], second: list[Tensor]) -> bool:
    pairs = zip(first, second, strict=True)
    return all(
        a.shape == b.shape and a.allclose(b, 1e-3, 1e-4 * float(a.nan_to_num().abs().max()), True)
        for a, b in pairs
    )


def _state(module: nn.Module) -> str:
    parts = [
        (part.training, len(part._forward_hooks), len(part._forward_pre_hooks), len(part._backward_hooks))
        for part in module.modules()
    ]
    return digest(module.state_dict(), parts)


def _modalities() -> Iterator[str]:
    yield from ("image", "text", *["graph"] * bool(find_spec("torch_geometric")), "table")


def _board(modality: str) -> Board:
    """Afresh for each plugin, so that none suffers from another. Texts and graphs differ in size."""
    with seeded(0):
        module, inputs, settings = _TINY[modality]()
        caller = Caller.of(module, device="cpu", precision="float32", background=inputs[SAMPLES:], **settings)
        return caller.board(inputs[:SAMPLES])[0]


def _images() -> tuple[nn.Module, Any, dict[str, Any]]:
    convolutions = (
        nn.Conv2d(3, 6, 3, padding=1),
        nn.BatchNorm2d(6),
        nn.ReLU(),
        nn.Conv2d(6, 6, 3, 2, 1),
        nn.ReLU(),
    )
    module = nn.Sequential(*convolutions, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 3))
    return module, torch.randn(SAMPLES + 4, 3, 12, 16), {"features": "patch:4"}


def _texts() -> tuple[nn.Module, Any, dict[str, Any]]:
    from xaibench.modalities.text.networks import Network
    from xaibench.modalities.text.training import SPECIAL, word_tokenizer

    texts = [
        "a good film",
        "the end was not good",
        "a dull , dull plot !",
        "the plot",
        "not a film",
        "good !",
    ]
    words = [*SPECIAL, *sorted({word for text in texts for word in text.split()})]
    return (
        Network("transformer", torch.randn(len(words), 8), 1, 8, 3),
        texts,
        {"tokenizer": word_tokenizer(words)},
    )


def _graphs() -> tuple[nn.Module, Any, dict[str, Any]]:
    from torch_geometric.data import Data

    from xaibench.modalities.graph.networks import GCN

    def ring(nodes: int) -> Any:
        edges = torch.stack([torch.arange(nodes), torch.arange(nodes).roll(1)])
        return Data(torch.randn(nodes, 4), torch.cat([edges, edges.flip(0)], dim=1))

    return GCN(4, [8, 8], 3), [ring(nodes) for nodes in (5, 8, 6, 7, 5)], {}


def _tables() -> tuple[nn.Module, Any, dict[str, Any]]:
    return nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 3)), torch.randn(SAMPLES + 16, 6), {}


_TINY = {"image": _images, "text": _texts, "graph": _graphs, "table": _tables}
