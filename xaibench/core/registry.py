"""The decorators that add methods, metrics, data sets, models and LRP rules. Built-ins use them too."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from xaibench.core.measure import Column, Direction
from xaibench.core.promise import PROMISES, Promise
from xaibench.core.provenance import source_digest
from xaibench.core.state import state_digest
from xaibench.errors import InputError, unknown

Kind = Literal["method", "metric", "dataset", "model", "rule"]

# What the harness passes to each kind of function: some by position, one by name if it is asked for.
_POSITIONAL = {"method": 1, "metric": 2, "dataset": 0, "model": 0, "rule": 0}
_ON_REQUEST = {"method": "background", "metric": "explain", "dataset": "folder", "model": "training_set"}


@dataclass(frozen=True)
class Entry:
    kind: Kind
    name: str
    function: Callable[..., Any]
    source: str = ""  # a digest of a plugin's code
    paper: str = ""
    perturbs: bool = False
    promise: Promise | None = None
    follows_rules: bool = False
    classless: bool = False
    timed: bool = False
    standalone: bool = False
    locates: bool = False
    columns: Mapping[str, Column] = field(default_factory=dict)

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The ones that users set."""
        listed = list(inspect.signature(self.function).parameters.values())[_POSITIONAL[self.kind] :]
        named = (p for p in listed if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD))
        return {p.name: p for p in named if p.name != _ON_REQUEST.get(self.kind)}

    def wants(self, argument: str) -> bool:
        return argument in inspect.signature(self.function).parameters

    def fingerprint(self) -> str:
        """Changes with a plugin's code, and with the registered rules that a method follows."""
        rules = [entry for entry in REGISTRY.values() if entry.kind == "rule" and self.follows_rules]
        own = self.source and self.source + state_digest(self.function)
        return own + "".join(rule.name + rule.fingerprint() for rule in rules)


REGISTRY: dict[tuple[Kind, str], Entry] = {}


def method[F: Callable[..., Any]](
    name: str,
    *,
    paper: str = "",
    perturbs: bool = False,
    promise: Promise | str | None = None,
    follows_rules: bool = False,
    classless: bool = False,
) -> Callable[[F], F]:
    """Register `function(probe[, background], **parameters)`, which returns a map or a score per feature.

    A method that `perturbs` features gets coarser ones when there are too many, such as pixels.
    Each map is checked against the `promise`. One that `follows_rules` depends on those registered.
    A `classless` one gives the same map for every class, so metrics that compare classes do not apply.
    """
    if isinstance(promise, str):
        if promise not in PROMISES:
            raise InputError(unknown("promise", promise, PROMISES))
        promise = PROMISES[promise]
    return _register(
        "method",
        name,
        paper=paper,
        perturbs=perturbs,
        promise=promise,
        follows_rules=follows_rules,
        classless=classless,
    )


def metric[F: Callable[..., Any]](
    name: str,
    *,
    paper: str = "",
    direction: Direction | None = None,
    columns: Mapping[str, Column] | None = None,
    timed: bool = False,
    standalone: bool = False,
) -> Callable[[F], F]:
    """Register `function(probe, scores[, explain], **parameters)`, which returns a value per sample.

    `direction` says whether "higher" or "lower" is better; without one, methods are not ranked.
    With `columns` it returns a dict of them. A `timed` metric runs in a pass of its own.
    A `standalone` one judges the method on probes of its own making, once, and gets None for `scores`.
    """
    columns = columns or {name: Column(direction)}
    if any(column.direction not in ("higher", "lower", None) for column in columns.values()):
        raise InputError(f"the direction of metric {name!r} must be 'higher' or 'lower'")
    return _register("metric", name, paper=paper, columns=columns, timed=timed, standalone=standalone)


def dataset[F: Callable[..., Any]](name: str, *, locates: bool = False) -> Callable[[F], F]:
    """Register `function([folder], **parameters)`, which returns a list of `Sample`.

    One that `locates` its files, for example by downloading them, is called even if its folder is missing.
    """
    return _register("dataset", name, locates=locates)


def model[F: Callable[..., Any]](name: str) -> Callable[[F], F]:
    """Register `function([training_set], **parameters)`, which returns a `Classifier` or an `nn.Module`."""
    return _register("model", name)


def rule[F: Callable[..., Any]](operation: str) -> Callable[[F], F]:
    """Register `function(relevance, output, *inputs)` as the LRP rule of an operation without weights.

    It returns the relevance of each input that depends on the model's input.
    """
    return _register("rule", operation.rpartition("::")[2])


def custom_rules() -> dict[str, Callable[..., Any]]:
    return {name: entry.function for (kind, name), entry in REGISTRY.items() if kind == "rule"}


def _register[F: Callable[..., Any]](kind: Kind, name: str, **traits: Any) -> Callable[[F], F]:
    if not isinstance(name, str):
        raise InputError(f'give the {kind} a name: @xaibench.{kind}("name")')

    def register(function: F) -> F:
        arguments = list(inspect.signature(function).parameters) if kind == "method" else []
        if len(arguments) > 1 and arguments[0] in ("model", "net"):
            raise InputError(
                f"the method {name!r} must take a `probe` and then its settings: the model is probe.module, "
                "the inputs are probe.x, and the classes are probe.target"
            )
        earlier = REGISTRY.get((kind, name))
        if earlier and earlier.function.__module__ != function.__module__:
            if earlier.source or name == "random":
                raise InputError(f"{kind} {name!r} is already defined in {earlier.function.__module__}")
            # Each release adds names, and a plugin that had one first must keep working.
            warnings.warn(f"this {kind} takes the place of xaibench's own {name!r}", stacklevel=2)
        # Read now, while the file still is what was imported.
        source = "" if function.__module__.startswith("xaibench.") else source_digest(function)
        REGISTRY[kind, name] = Entry(kind, name, function, source, **traits)
        return function

    return register
