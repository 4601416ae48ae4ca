"""The maps of a few image files under several methods, for `xaibench explain`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from xaibench.core.data import Sample
from xaibench.core.registry import dataset
from xaibench.errors import InputError
from xaibench.harness.board import Board
from xaibench.harness.choice import Choice
from xaibench.harness.evaluate import Explanation, each_or_alone, explain
from xaibench.harness.plan import plan
from xaibench.harness.plugins import plugin_scope
from xaibench.harness.selection import Say
from xaibench.harness.suite import build_suite
from xaibench.harness.sweep import Shard
from xaibench.harness.tensors import class_per_sample
from xaibench.harness.validation import Place
from xaibench.modalities.image.files import image_files

MOST_INPUTS = 32
Panel = tuple[str, bytes | str]
"""A title, and a PNG or the status that says why there is none."""


def gallery(
    model: str, inputs: Sequence[Path], target: int | None, device: torch.device, say: Say, **settings: object
) -> list[list[Panel]]:
    """A row per image. `settings` are a suite's keys."""
    for path in inputs:
        if not path.exists():
            raise InputError(f"there is no file {path}")
    paths = [
        *dict.fromkeys(file for path in inputs for file in (image_files(path) if path.is_dir() else [path]))
    ]
    if not 0 < len(paths) <= MOST_INPUTS:
        raise InputError(f"one picture holds 1 to {MOST_INPUTS} images, not {len(paths)}")
    with plugin_scope() as files:
        dataset("inputs")(lambda: [Sample(str(path), path) for path in paths])
        given = {"datasets": ["inputs"], "models": [model], "control": False, **settings}
        suite = build_suite(given, Place(), "explain", files)
        (board,) = plan(suite, None, device, lambda text: None if "not cached" in text else say(text))
        if target is not None:
            targets = class_per_sample(target, "--target", board.model, board.load(range(len(board.ids))))
            board = replace(board, targets=targets)
        return [
            _row(board, board.ids.index(str(path)), suite.methods) for path in paths if str(path) in board.ids
        ]


def _row(board: Board, position: int, methods: list[Choice]) -> list[Panel]:
    shard = Shard(board, [position])
    probe = shard.probe([position])
    name = board.class_name(int(probe.target))
    row: list[Panel] = [(f"{Path(board.ids[position]).name[-28:]}\n{name}", shard.draw(position, None) or "")]
    for method in methods:
        (outcome,) = each_or_alone(lambda _, method=method: explain(method, probe), [0]).values()  # type: ignore[misc]
        if isinstance(outcome, Explanation):
            total, promised = outcome.check["total"], outcome.check["promised"]
            summed = f"sum {total:.3g} vs {promised:.3g}" if method.entry.promise else ""
            row.append((f"{method.label}\n{summed}", shard.draw(position, outcome.dense) or ""))
        else:
            row.append((f"{method.label}\n", outcome))
    return row
