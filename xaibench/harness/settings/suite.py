"""Reads and validates a suite file."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from annotated_types import MinLen
from ruamel.yaml import YAML, YAMLError

from xaibench.core.parameters import Count
from xaibench.core.registry import REGISTRY, Entry, Kind
from xaibench.errors import InputError, unknown
from xaibench.harness.settings import shipped
from xaibench.harness.settings.choice import Choice, Spec, choose_variants, distinct, name_of, with_control
from xaibench.harness.settings.models import choose_models
from xaibench.harness.settings.plugins import PluginFiles
from xaibench.harness.settings.validation import Fields, Place, validate
from xaibench.kernels.engine import Precision

MOST_BYTES = 2**20
MOST_CELLS = 100_000
ALL = "all"  # in a list of methods: every other one that is registered
CORE_METRICS = ["fidelity", "occlusion_fidelity", "sparsity", "contrastivity", "sanity", "runtime"]
KINDS: dict[str, Kind] = {"datasets": "dataset", "models": "model", "methods": "method", "metrics": "metric"}
_Entries = Annotated[list[Any], MinLen(1)]
FIELDS: Fields = {
    "name": (str | None, None),
    "seed": (int, 0),
    "samples": (Count | None, None),
    "datasets": (_Entries, []),
    "models": (_Entries, []),
    "features": (str | None, None),
    "baseline": (str | None, None),
    "fill": (str, "baseline"),
    "precision": (Precision, "mixed"),
    "methods": (_Entries, ...),
    "metrics": (_Entries, CORE_METRICS),
    "background": (Count | None, None),
    "control": (bool, True),
    "plugins": (list[str], []),
}
ONE_PER_SUITE = {
    "fill": "list them on a metric or method, as in {name: fidelity, fill: [baseline, blur]}",
    "features": "list them on a data set or method, as in {name: photos, features: [pixel, patch:16]}",
    **dict.fromkeys(("baseline", "precision", "seed"), "run a suite for each, and `xaibench diff` them"),
}


@dataclass(frozen=True)
class Suite:
    name: str
    seed: int
    samples: int | None
    features: str | None
    baseline: str | None
    fill: str
    precision: Precision
    background: int | None
    datasets: list[Choice]
    models: list[Choice]
    methods: list[Choice]
    metrics: list[Choice]
    plugins: list[Path]
    place: Place

    def models_for(self, dataset: Choice) -> list[Choice]:
        """A model is for every data set, unless it lists its own."""
        names = {
            dataset.label,
            *(d.label for d in self.datasets if d.options.get("fallback") == dataset.label),
        }
        return [model for model in self.models if names & set(model.options.get("datasets") or names)]

    def describe(self) -> dict[str, Any]:
        settings = {name: value for name, value in vars(self).items() if name != "place"}
        lists = {key: [choice.describe() for choice in settings[key]] for key in KINDS}
        return settings | lists | {"control": False}  # the control is among the methods by now


def load_suite(
    suite: str | Path,
    files: PluginFiles,
    samples: int | None,
    plugins: Sequence[str | Path] = (),
    **replacements: Sequence[Spec] | None,
) -> Suite:
    """`plugins` load before the suite's own. `replacements` stand in for its lists."""
    for plugin in [plugins] if isinstance(plugins, str | Path) else plugins:
        files.load(Place().path(plugin))
    path = _locate(suite)
    given, place = read_suite(path)
    return build_suite(given, place, path.stem, files, samples, **replacements)


def build_suite(
    given: dict[str, Any],
    place: Place,
    default_name: str,
    files: PluginFiles,
    samples: int | None = None,
    **replacements: Sequence[Spec] | None,
) -> Suite:
    for key in (key for key in ONE_PER_SUITE if isinstance(given.get(key), list)):
        raise (place / key).error(f"a suite has one value here; to compare several, {ONE_PER_SUITE[key]}")
    values = validate(given, FIELDS, place, "key")
    if samples is not None:
        values |= validate({"samples": samples}, {"samples": FIELDS["samples"]}, Place(), "argument")
    values["name"] = values["name"] or default_name
    if not re.fullmatch(r'(?!\.)[^\x00-\x1f/\\:*?"<>|]{1,60}', values["name"]):
        raise (place / "name").error(
            'it names a folder: at most 60 characters, no leading dot, none of /\\:*?"<>|'
        )
    for index, plugin in enumerate(values["plugins"]):
        with (place / "plugins" / index).blamed():
            files.load(place.path(plugin))

    values["plugins"] = list(files.modules)
    if ALL in values["methods"] and ("method", ALL) not in REGISTRY:
        listed = [name_of(spec, place / "methods") for spec in values["methods"]]
        rest = [
            name
            for (kind, name), entry in REGISTRY.items()
            if kind == "method" and name not in listed and _has_defaults(entry)
        ]
        values["methods"] = [spec for spec in values["methods"] if spec != ALL] + rest
    for key, kind in KINDS.items():
        values[key] = distinct(
            [own for i, spec in enumerate(values[key]) for own in _choose(kind, spec, place / key / i, files)]
        )
    for model in values["models"]:
        for name in set(model.options.get("datasets") or ()) - (
            labels := {d.label for d in values["datasets"]}
        ):
            raise (model.place / "datasets").error(unknown("data set", name, labels))
    for key, kind in KINDS.items():
        if (specs := replacements.get(key)) is not None:
            values[key] = _replace(kind, values[key], specs, Place((key,)), files)
    if values["datasets"] or values["models"] or not all(m.entry.standalone for m in values["metrics"]):
        for key in (key for key in ("datasets", "models") if not values[key]):
            raise place.error(f"the key {key!r} is required")
    if values.pop("control"):
        values["methods"] = with_control(values["methods"])
    suite = Suite(**values, place=place)
    boards = sum(len(suite.models_for(dataset)) for dataset in suite.datasets)
    if boards * len(suite.methods) * len(suite.metrics) > MOST_CELLS:
        raise place.error(
            f"{boards:,} pairs of data set and model x {len(suite.methods):,} methods x "
            f"{len(suite.metrics):,} metrics is beyond the limit of {MOST_CELLS:,} for a suite"
        )
    return suite


def split_names(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def _has_defaults(entry: Entry) -> bool:
    return all(parameter.default is not parameter.empty for parameter in entry.parameters.values())


def _choose(kind: Kind, spec: Spec, place: Place, files: PluginFiles) -> list[Choice]:
    return choose_models(spec, place, files) if kind == "model" else choose_variants(kind, spec, place)


def _replace(
    kind: Kind, listed: list[Choice], specs: Sequence[Spec], place: Place, files: PluginFiles
) -> list[Choice]:
    """A label or name that the suite lists keeps its settings; any other name gets its defaults."""
    if isinstance(specs, str):  # as on the command line
        specs = split_names(specs)
    if not specs:
        raise place.error("expected a list with at least one name")
    choices = []
    for spec in specs:
        known = [c for c in listed if c.label == spec] or [c for c in listed if c.entry.name == spec]
        choices += known or _choose(kind, spec, place, files)
    return distinct(list(dict.fromkeys(choices)))


def _locate(suite: str | Path) -> Path:
    suites = shipped.suites()
    if str(suite) in suites:
        return suites[str(suite)]
    path = Path(suite).expanduser()
    if path.is_file():
        return path
    raise InputError(f"there is no suite file {suite}" if path.suffix else unknown("suite", suite, suites))


def read_suite(path: Path) -> tuple[dict[Any, Any], Place]:
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is larger than 1 MiB, the limit for a suite")
    try:
        given = YAML(typ="safe", pure=True).load(path)
    except (YAMLError, ValueError) as error:
        raise InputError(
            f"{path} is not valid YAML: {str(error).partition('To suppress')[0].strip()}"
        ) from error
    if not isinstance(given, dict):
        raise InputError(f"{path} should hold keys such as `datasets:`, `models:` and `methods:`")
    return given, Place((), path, partial(_line_of, path))


def _line_of(path: Path, trail: Iterable[str | int]) -> int:
    node = YAML(typ="safe", pure=True).compose(path)
    line = node.start_mark.line
    for part in trail:
        if node.id == "sequence" and isinstance(part, int):
            marked = node = node.value[part]
        elif node.id == "mapping" and (pairs := [pair for pair in node.value if pair[0].value == part]):
            marked, node = pairs[0]
        else:
            break
        line = marked.start_mark.line
    return line + 1
