"""Turns a suite's data set entries into samples."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from xaibench.core.caches import cache_folder
from xaibench.core.data import LeftOut, Sample
from xaibench.core.rows import Row
from xaibench.core.seeds import derive_seed, seeded
from xaibench.errors import InputError, NotApplicable
from xaibench.harness.settings.choice import Choice, choose
from xaibench.modalities.content import check_graph, is_graph
from xaibench.modalities.graph.collections import as_samples
from xaibench.modalities.graph.graphs import is_pyg


def load_samples(
    dataset: Choice, data: str | Path | None, seed: int, say: Callable[[str], None]
) -> tuple[Choice, list[Sample], dict[str, str]]:
    """The data set really used; its samples, in a seeded order that added files do not disturb; and why
    each of its others is left out."""
    arguments = dict(dataset.parameters)
    if dataset.entry.wants("folder"):
        arguments["folder"] = _folder(dataset, data)
        if arguments["folder"] is None:
            supply = f"pass --data DIR (make: data=DIR), or put it in {_default_folder(dataset)}"
            if not dataset.options.get("fallback"):
                raise dataset.place.error(f"no folder for {dataset.label}: set its `path`, {supply}")
            fallback = choose("dataset", dataset.options["fallback"], dataset.place / "fallback")
            say(f"No {dataset.label} found, so this run uses {fallback.label}. To supply it, {supply}.")
            return load_samples(fallback, data, seed, say)
    try:
        with seeded(derive_seed(seed, "dataset")):
            given = dataset.entry.function(**arguments)
            if hasattr(given, "columns"):
                raise InputError(
                    f"{dataset.label} returns a data frame; return xaibench.rows(frame, label_column)"
                )
            listed = list(given)
        listed = as_samples(listed) if listed and all(map(is_pyg, listed)) else listed
    except Exception as error:
        raise dataset.failure(error) from error
    if not listed or not all(isinstance(sample, Sample | LeftOut) for sample in listed):
        raise dataset.place.error(f"{dataset.label} must return at least one xaibench.Sample")
    listed = [_unless_flawed(row) if isinstance(row, Sample) else row for row in listed]
    left_out = {str(row.id): row.reason for row in listed if isinstance(row, LeftOut)}
    if not (samples := [row for row in listed if isinstance(row, Sample)]):
        raise dataset.place.error(
            f"none of the {len(listed)} samples of {dataset.label} can be used; "
            + ": ".join(next(iter(left_out.items())))
        )
    if dataset.options.get("labels") is False:
        samples = [replace(sample, label=None) for sample in samples]
    samples = [s if isinstance(s.id, str) else replace(s, id=str(s.id)) for s in samples]
    ((commonest, count),) = Counter(sample.id for sample in samples).most_common(1)
    if count > 1:
        raise dataset.place.error(f"{count} samples have the id {commonest!r}")
    return dataset, sorted(samples, key=lambda sample: derive_seed(seed, "order", sample.id)), left_out


def _unless_flawed(sample: Sample) -> Sample | LeftOut:
    """Graphs are quick to check, so all are, whichever are explained or trained on."""
    if isinstance(sample.data, Row):
        return sample
    try:
        if is_graph(sample.data):
            check_graph(sample.data)
    except NotApplicable as reason:
        return LeftOut(sample.id, str(reason))
    return sample


def _folder(dataset: Choice, data: str | Path | None) -> Path | None:
    """None only if the user named no folder: a wrong one is an error."""
    if path := dataset.options.get("path"):
        if not path.is_dir():
            raise (dataset.place / "path").error(f"there is no folder {path}")
        return path
    named = data or os.environ.get("XAIBENCH_DATA")
    if not named:
        return (
            _default_folder(dataset) if dataset.entry.locates or _default_folder(dataset).is_dir() else None
        )
    root = Path(named).expanduser()
    if not root.is_dir():
        raise InputError(f"{'--data' if data else 'XAIBENCH_DATA'}: there is no folder {root}")
    return root / dataset.entry.name if (root / dataset.entry.name).is_dir() else root


def _default_folder(dataset: Choice) -> Path:
    return cache_folder() / dataset.entry.name
