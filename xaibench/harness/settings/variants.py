"""An entry with a list where one value belongs stands for an entry per value."""

import math
from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from typing import Any

from xaibench.errors import InputError
from xaibench.harness.settings.validation import Fields, Place, validate

MOST_VARIANTS = 256


def variants(given: Mapping[str, Any], fields: Fields, name: str, place: Place) -> list[dict[str, Any]]:
    """Every combination of the listed values, each with a label that names them."""
    lists = {key: value for key, value in given.items() if key != "label" and _is_sweep(key, value, fields)}
    if not lists:
        return [dict(given)]
    if (count := math.prod(map(len, lists.values()))) > MOST_VARIANTS:
        raise place.error(f"its lists make {count:,} variants, and the limit is {MOST_VARIANTS}")
    combinations = (dict(zip(lists, values, strict=True)) for values in product(*lists.values()))
    return [
        {**given, **chosen, "label": f"{given.get('label', name)}({_written(chosen)})"}
        for chosen in combinations
    ]


def _is_sweep(key: str, value: Any, fields: Fields) -> bool:
    """A parameter that takes a list gets it whole."""
    if not (isinstance(value, list) and value and key in fields):
        return False
    with suppress(InputError):
        return not validate({key: value}, {key: fields[key]}, Place(), "parameter")
    takes_lists = "list[" in str(fields[key][0]).lower()
    return not takes_lists or all(isinstance(item, list) for item in value)


def _written(chosen: dict[str, Any]) -> str:
    return " ".join(f"{key}={str(value).replace(', ', '+')}" for key, value in chosen.items())
