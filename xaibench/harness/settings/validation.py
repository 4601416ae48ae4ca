"""Strict validation whose errors name the place and the nearest valid name."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Required, Self, get_args, get_origin, is_typeddict

from pydantic import ConfigDict, ValidationError, create_model

from xaibench.errors import InputError, unknown

Fields = dict[str, tuple[Any, Any]]
"""Type and default by name; a default of `...` makes the field required."""


@dataclass(frozen=True)
class Place:
    """A value's position in a suite file or among a call's arguments."""

    trail: tuple[str | int, ...] = ()
    file: Path | None = None
    line_of: Callable[[Iterable[str | int]], int] | None = None

    def __truediv__(self, part: str | int) -> Self:
        return replace(self, trail=(*self.trail, part))

    @property
    def folder(self) -> Path:
        """What relative paths start from."""
        return self.file.resolve().parent if self.file else Path.cwd()

    def path(self, written: str | Path) -> Path:
        return (self.folder / Path(written).expanduser()).resolve()

    def error(self, message: object) -> InputError:
        line = f"{self.file}:{self.line_of(self.trail)}" if self.line_of else ""
        trail = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.trail)
        return InputError(": ".join(filter(None, [line, trail.removeprefix("."), str(message)])))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put this place in front of any input error raised inside."""
        try:
            yield
        except InputError as error:
            raise self.error(error) from error


def validate(given: Mapping[Any, Any], fields: Fields, place: Place, noun: str) -> dict[str, Any]:
    """Every field's value, with defaults filled in and paths made absolute. Errors call a key `noun`."""
    for key in given:
        if isinstance(key, int) and given[key] is None:  # YAML reads {noise: 0,5} as two keys
            raise place.error(f"a comma cuts a number before {key}; write numbers as 0.5 or 1000")
        if key not in fields:
            raise (place / str(key)).error(unknown(noun, key, fields))
    values = {}
    for name, (annotation, default) in fields.items():
        if name not in given and default is ...:
            raise place.error(f"the {noun} {name!r} is required")
        values[name] = _check(given[name], annotation, place / name) if name in given else default
    return values


def check_keys(given: dict[str, Any], typed_dict: Any, place: Place) -> dict[str, Any]:
    fields: Fields = {
        name: (get_args(annotation)[0], ...) if get_origin(annotation) is Required else (annotation, None)
        for name, annotation in typed_dict.__annotations__.items()
    }
    return {name: value for name, value in validate(given, fields, place, "key").items() if name in given}


def _check(value: Any, annotation: Any, place: Place) -> Any:
    plain = get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
    if get_origin(plain) is list and is_typeddict(item := get_args(plain)[0]):
        entries = _check(value, list[dict[str, Any]], place)
        return [check_keys(entry, item, place / index) for index, entry in enumerate(entries)]
    if isinstance(value, str | Path) and Path in (annotation, *getattr(annotation, "__args__", ())):
        value = place.path(value)
    strict = ConfigDict(strict=True, arbitrary_types_allowed=True, allow_inf_nan=False)
    try:
        return vars(create_model("Setting", __config__=strict, value=(annotation, ...))(value=value))["value"]
    except ValidationError as error:
        problem = error.errors()[0]
        if choices := re.findall(r"'(.*?)'", problem.get("ctx", {}).get("expected", "")):
            raise place.error(unknown("value", value, choices)) from None
        if len(problem["loc"]) > 1 and isinstance(problem["loc"][1], int):
            place /= problem["loc"][1]
        raise place.error(
            f"{problem['msg'].replace('Input should', 'should')}, not {problem['input']!r}"
        ) from None
