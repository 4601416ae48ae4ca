"""Boards for one-off commands, which name a model and some inputs instead of a suite file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from xaibench.core.data import Classifier, Sample
from xaibench.core.registry import dataset, model
from xaibench.errors import InputError
from xaibench.harness.planning.plan import plan
from xaibench.harness.planning.selection import Say
from xaibench.harness.scoring.board import Board
from xaibench.harness.settings.choice import Spec
from xaibench.harness.settings.plugins import plugin_scope
from xaibench.harness.settings.suite import Suite, build_suite, read_suite
from xaibench.harness.settings.validation import Place
from xaibench.modalities.graph.molecule_sets import holds_molecules
from xaibench.modalities.table.datasets import holds_table

Dataset = Spec | Path | None


@contextmanager
def open_boards(
    models: Sequence[Spec | Classifier],
    source: Dataset | list[Sample],
    inputs: list[Sample] | None,
    data: str | Path | None,
    device: torch.device,
    say: Say,
    with_training: bool = False,
    **settings: Any,
) -> Iterator[tuple[Suite, list[Board]]]:
    """A board per model. With `inputs`, the data set `source` only trains models and gives the background.

    `settings` are a suite's keys. A suite file in a model's place brings its model, data set and settings.
    """
    if isinstance(source, Path) or (isinstance(source, str) and Path(source).suffix):
        source = file_entry(Path(source))
    with plugin_scope() as files:
        inherited, place = dict[str, Any](), Place()
        if is_suite_file(models[0]):
            if source is not None or len(models) > 1:
                raise InputError(f"{models[0]} names the model and the data set, so give no others")
            inherited, place = _one_board(Path(str(models[0])))
            models, (source,) = inherited["models"], inherited["datasets"]
            plugins = [str(Path(file).resolve()) for file in settings.get("plugins", [])]
            settings = {
                key: value for key, value in settings.items() if value is not None or key == "samples"
            }
            settings["plugins"] = inherited.get("plugins", []) + plugins
        elif source is None and inputs is None:
            raise InputError("name a data set, or give a suite file in the model's place")
        if isinstance(corpus := source, list):
            dataset(source := "corpus")(lambda: corpus)
        if inputs is not None:
            dataset("inputs")(lambda: inputs)
            source = {"name": "inputs", "train": source}
        specs = [
            _registered(given, at) if isinstance(given, Classifier) else given
            for at, given in enumerate(models)
        ]
        given = inherited | {"datasets": [source], "models": specs, "control": False, **settings}
        suite = build_suite(given, place, "once", files)
        yield (
            suite,
            plan(
                suite, data, device, lambda text: None if "not cached" in text else say(text), with_training
            ),
        )


def is_suite_file(model: object) -> bool:
    return isinstance(model, str | Path) and Path(model).suffix.lower() in (".yaml", ".yml")


def _one_board(path: Path) -> tuple[dict[str, Any], Place]:
    if not path.is_file():
        raise InputError(f"there is no suite file {path}")
    given, place = read_suite(path)
    for key in ("models", "datasets"):
        if not (isinstance(given.get(key), list) and len(given[key]) == 1):
            raise (place / key).error("this command needs a suite with exactly one")
    # Without lines, since some settings come from the command.
    return {key: given[key] for key in given.keys() - {"samples", "metrics"}}, replace(place, line_of=None)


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
