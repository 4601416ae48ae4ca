"""Boards for one-off commands, which name a model and some inputs instead of a suite file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from xaibench.core.data import Classifier, Sample
from xaibench.core.registry import dataset, model
from xaibench.harness.planning.plan import plan
from xaibench.harness.planning.selection import Say
from xaibench.harness.scoring.board import Board
from xaibench.harness.settings.choice import Spec
from xaibench.harness.settings.plugins import plugin_scope
from xaibench.harness.settings.suite import Suite, build_suite
from xaibench.harness.settings.validation import Place
from xaibench.modalities.graph.molecule_sets import holds_molecules
from xaibench.modalities.table.datasets import holds_table

Dataset = Spec | Path


@contextmanager
def open_boards(
    models: Sequence[Spec | Classifier],
    source: Dataset | list[Sample] | None,
    inputs: list[Sample] | None,
    data: str | Path | None,
    device: torch.device,
    say: Say,
    with_training: bool = False,
    **settings: Any,
) -> Iterator[tuple[Suite, list[Board]]]:
    """A board per model. With `inputs`, the data set `source` only trains models and gives the background.

    `settings` are a suite's keys.
    """
    if isinstance(source, Path) or (isinstance(source, str) and Path(source).suffix):
        source = file_entry(Path(source))
    with plugin_scope() as files:
        if isinstance(corpus := source, list):
            dataset(source := "corpus")(lambda: corpus)
        if inputs is not None:
            dataset("inputs")(lambda: inputs)
            source = {"name": "inputs", "train": source}
        specs = [
            _registered(given, at) if isinstance(given, Classifier) else given
            for at, given in enumerate(models)
        ]
        suite = build_suite(
            {"datasets": [source], "models": specs, "control": False, **settings}, Place(), "once", files
        )
        yield (
            suite,
            plan(
                suite, data, device, lambda text: None if "not cached" in text else say(text), with_training
            ),
        )


def file_entry(path: Path) -> dict[str, Any]:
    """The data set that reads a file."""
    if path.suffix.lower() == ".zip":
        return {"name": "tu_dataset", "path": path}
    name = "smiles_file" if holds_molecules(path) else "table_file" if holds_table(path) else "text_file"
    return {"name": name, "path": path}


def _registered(classifier: Classifier, number: int) -> str:
    name = type(classifier.module).__name__ + f"-{number + 1}" * bool(number)
    model(name)(lambda: classifier)
    return name
