"""A registered function with the user's settings for it."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Interval, MinLen
from torch import nn

from xaibench.core.batch import Batch
from xaibench.core.digest import digest
from xaibench.core.measure import Column
from xaibench.core.parameters import Checked, Count
from xaibench.core.registry import REGISTRY, Entry, Kind
from xaibench.core.state import path_digest
from xaibench.errors import InputError, describe, unknown
from xaibench.harness.settings.validation import Fields, Place, validate
from xaibench.harness.settings.variants import variants
from xaibench.metrics.quantus_adapter import PREFIX, quantus_entry

Spec = str | Mapping[str, Any]
"""A name, or a mapping with `name`, parameters and options."""

_TIMEOUT = (Annotated[float, Interval(gt=0, le=1e7)] | None, None)
# Keys that the harness reads itself, unless the function has a parameter of that name.
OPTIONS: dict[Kind, Fields] = {
    "method": {"features": (str | None, None), "fill": (str | None, None), "timeout": _TIMEOUT},
    "metric": {"samples": (Count | None, None), "fill": (str | None, None), "timeout": _TIMEOUT},
    "dataset": {
        "path": (Path | None, None),
        "fallback": (str | None, None),
        "train": (Any, None),
        "labels": (bool | None, None),
        "features": (str | None, None),
    },
    "model": {
        "datasets": (list[str] | None, None),
        "checkpoint": (Path | None, None),
        "classes": (list[str | int] | None, None),
        "preprocess": (str | dict[str, Any] | None, None),
    },
}


@dataclass(frozen=True, eq=False)
class Choice:
    entry: Entry
    label: str
    parameters: dict[str, Any]
    options: dict[str, Any]
    place: Place

    @property
    def columns(self) -> dict[str, tuple[str, Column]]:
        """A metric's columns by their own names, each with its name on the leaderboard."""
        renamed = self.label != self.entry.name
        return {
            name: (
                self.label if name == self.entry.name else f"{self.label}/{name}" if renamed else name,
                column,
            )
            for name, column in self.entry.columns.items()
        }

    def key(self) -> str:
        """Changes with anything that could change a sample's result, and with nothing else."""
        files = [path_digest(value) for value in self.parameters.values() if isinstance(value, Path)]
        settings = [self.parameters, files, *map(self.options.get, ("features", "fill", "preprocess"))]
        return digest(self.entry.name, settings, self.entry.fingerprint())

    def check_options(self, example: Batch) -> None:
        if setting := self.options.get("features"):
            with (self.place / "features").blamed():
                example.segmented(setting)
        self.check_fill(example)

    def check_fill(self, example: Batch) -> None:
        if fill := self.options.get("fill"):
            with (self.place / "fill").blamed():
                example.filled(fill)

    def check_layers(self, models: list[nn.Module]) -> None:
        layers = defaultdict(list)
        for name, module in (pair for model in models for pair in model.named_modules()):
            layers[name].append(module)
        for name, parameter in self.entry.parameters.items():
            for mark in getattr(parameter.annotation, "__metadata__", ()):
                if isinstance(mark, Checked):
                    with (self.place / name).blamed():
                        mark.check(self.parameters[name], dict(layers))

    def failure(self, error: Exception) -> InputError:
        """Of a data set or a model that does not load."""
        unclear = f"cannot load {self.label}: {describe(error)}"
        return self.place.error(str(error) if isinstance(error, InputError) else unclear)

    def describe(self) -> dict[str, Any]:
        options = {name: value for name, value in self.options.items() if value is not None}
        return {"name": self.entry.name, "label": self.label, **self.parameters, **options}


def name_of(spec: Spec, place: Place) -> str:
    if isinstance(spec, str):
        return spec
    if isinstance(spec, Mapping) and isinstance(spec.get("name"), str):
        return spec["name"]
    raise place.error(f"expected a name, or a mapping such as {{name: ig, steps: 32}}, not {spec!r}")


def find(kind: Kind, name: str, place: Place) -> Entry:
    if kind == "metric" and name.startswith(PREFIX):
        with place.blamed():
            return quantus_entry(name)
    if (kind, name) not in REGISTRY:
        raise place.error(unknown(kind, name, (known for other, known in REGISTRY if other == kind)))
    return REGISTRY[kind, name]


def choose(kind: Kind, spec: Spec, place: Place, entry: Entry | None = None) -> Choice:
    name = name_of(spec, place)
    entry = entry or find(kind, name, place)
    values = validate(_given(spec), _fields(entry, name), place, f"{name} parameter")
    label, settings = (
        values.pop("label"),
        {key: values.pop(key) for key in entry.parameters if key != "label"},
    )
    settings |= {"label": label} if "label" in entry.parameters else {}
    return Choice(entry, label, settings, values, place)


def choose_variants(kind: Kind, spec: Spec, place: Place, entry: Entry | None = None) -> list[Choice]:
    """One, unless it has a list where one value belongs."""
    name = name_of(spec, place)
    entry = entry or find(kind, name, place)
    every = variants(_given(spec), _fields(entry, name), name, place)
    return [choose(kind, {"name": name, **own}, place, entry) for own in every]


def choose_all(kind: Kind, specs: Iterable[Spec], place: Place) -> list[Choice]:
    if isinstance(specs, str | Mapping) or not specs:
        raise place.error("expected a list with at least one name")
    return distinct(
        [choice for at, spec in enumerate(specs) for choice in choose_variants(kind, spec, place / at)]
    )


def distinct(choices: list[Choice]) -> list[Choice]:
    """Refuse two entries that would share a name on the leaderboard."""
    seen: Counter[str] = Counter()
    for choice in choices:
        for name in {choice.label, *(shown for shown, _ in choice.columns.values())}:
            seen[name] += 1
            if seen[name] > 1:
                raise choice.place.error(f"{name!r} is listed twice; give one of them a `label`")
    return choices


def with_control(methods: list[Choice]) -> list[Choice]:
    if any("random" in (method.entry.name, method.label) for method in methods):
        return methods
    return [*methods, choose("method", "random", Place())]


def _given(spec: Spec) -> dict[str, Any]:
    return {} if isinstance(spec, str) else {key: value for key, value in spec.items() if key != "name"}


def _fields(entry: Entry, name: str) -> Fields:
    parameters = {key: _field(parameter, entry) for key, parameter in entry.parameters.items()}
    options = {key: field for key, field in OPTIONS[entry.kind].items() if key not in parameters}
    return {**parameters, **options, "label": (Annotated[str, MinLen(1)], name)}


def _field(parameter: inspect.Parameter, entry: Entry) -> tuple[Any, Any]:
    annotation = parameter.annotation
    if isinstance(annotation, str):  # under `from __future__ import annotations`
        try:
            annotation = eval(annotation, _globals_of(inspect.unwrap(entry.function)))
        except NameError:
            annotation = Any
    default = ... if parameter.default is parameter.empty else parameter.default
    return Any if annotation is parameter.empty else annotation, default


def _globals_of(function: Any) -> dict[str, Any]:
    return getattr(function.__init__ if inspect.isclass(function) else function, "__globals__", {})
