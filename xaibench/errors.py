"""The ways in which xaibench declines to do something."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The user's suite, arguments or files are wrong. The message says where and how."""


class NotApplicable(Exception):
    """A method or metric is not defined for this model or data. The message is the reason."""


class PublishError(RuntimeError):
    """MLflow did not take the results, which are still on disk."""


class WorkerError(RuntimeError):
    """A run's workers cannot go on. What they have finished is cached."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """Say that `name` is no known `kind`, and which valid name is nearest."""
    names = {choice.lower(): choice for choice in sorted(valid)}
    if not names:
        return f"unknown {kind} {name!r}; there are none"
    nearest = names[get_close_matches(str(name).lower(), names, n=1, cutoff=0)[0]]
    choices = f" (valid: {', '.join(names.values())})" if 1 < len(names) <= 12 else ""
    return f"unknown {kind} {name!r}; did you mean {nearest!r}?{choices}"


def describe(error: BaseException) -> str:
    """An exception as one short line."""
    first_line = str(error).strip().partition("\n")[0]
    if isinstance(error, ModuleNotFoundError) and error.name in ("rdkit", "torch_geometric"):
        first_line += "; graphs need the graph extra: pip install '.[graph]' in xaibench's folder"
    return f"{type(error).__name__}: {first_line[:300]}"
