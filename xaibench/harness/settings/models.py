"""Turns a suite's model entries into classifiers."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torch import nn

from xaibench.core.data import Classifier, TrainingSet
from xaibench.core.provenance import file_digest, source_digest
from xaibench.core.registry import REGISTRY, Entry
from xaibench.core.seeds import derive_seed, seeded
from xaibench.core.state import state_digest
from xaibench.errors import InputError, unknown
from xaibench.harness.settings.choice import Choice, Spec, choose_variants, name_of
from xaibench.harness.settings.plugins import PluginFiles
from xaibench.harness.settings.validation import Place, check_keys
from xaibench.modalities import SOURCES
from xaibench.modalities.checkpoints import is_bad_checkpoint, load_checkpoint
from xaibench.modalities.image.steps import Steps, compose
from xaibench.modalities.table.estimator import is_estimator


@dataclass(frozen=True)
class _Named:
    """Something in a user's file. The manifest has its name, and cache keys its repr."""

    name: str
    fingerprint: str
    value: Callable[..., Any] = field(repr=False)

    def __str__(self) -> str:
        return self.name


def choose_models(spec: Spec, place: Place, files: PluginFiles) -> list[Choice]:
    models = choose_variants("model", spec, place, _entry(name_of(spec, place), place, files))
    for model in models:
        if isinstance(given := model.options.get("preprocess"), str):
            value, source = _from_file(given, place / "preprocess", files)
            model.options["preprocess"] = _Named(given, source + state_digest(value), value)
        elif given is not None:
            check_keys(given, Steps, place / "preprocess")
    return models


def load_classifier(model: Choice, seed: int, training: TrainingSet | None = None) -> Classifier:
    requested = {"training_set": training} if training else {}
    try:
        with seeded(derive_seed(seed, "model")):
            return _completed(model, model.entry.function(**requested, **model.parameters))
    except Exception as error:
        if is_bad_checkpoint(error):  # PyTorch's own advice is to run the file
            raise model.place.error(
                f"cannot load {model.label}: its checkpoint is damaged, or holds more than weights "
                f"({type(error).__name__}). Save it with torch.save(model.state_dict(), FILE)"
            ) from error
        raise model.failure(error) from error


def _entry(name: str, place: Place, files: PluginFiles) -> Entry:
    """For a registered name, `source:model` or `file.py:name`."""
    if ("model", name) in REGISTRY:
        return REGISTRY["model", name]
    source, _, address = name.partition(":")
    if source in SOURCES and address:
        folder = place.path(address)
        is_local = source == "hf" and folder.is_dir()
        return Entry("model", name, partial(SOURCES[source], str(folder) if is_local else address))
    if name.rpartition(":")[0].endswith(".py"):
        return Entry("model", name, *_from_file(name, place, files))
    registered = [known for kind, known in REGISTRY if kind == "model"]
    prefixed = [f"{known}:{address or name}" for known in (SOURCES if address else ["timm"])]
    raise place.error(unknown("model", name, [*registered, *prefixed]))


def _from_file(address: str, place: Place, files: PluginFiles) -> tuple[Callable[..., Any], str]:
    """A function, class or other callable, and a digest of its code."""
    file, _, name = address.rpartition(":")
    if not file.endswith(".py"):
        raise place.error(f"expected FILE.py:NAME, not {address!r}")
    with place.blamed():
        module = files.load(place.path(file))
    known = {key: value for key, value in vars(module).items() if callable(value)}
    if name not in known:
        raise place.error(f"{file}: {unknown('function', name, known)}")
    is_function = inspect.isfunction(inspect.unwrap(known[name]))
    return known[name], source_digest(known[name]) if is_function else file_digest(place.path(file))


def _completed(model: Choice, loaded: Any) -> Classifier:
    """With the weights, class names and preprocessing that its entry gives."""
    if not (isinstance(loaded, nn.Module | Classifier) or is_estimator(loaded)):
        raise InputError(
            f"{model.label} returns a {type(loaded).__name__}, not an nn.Module, an estimator or a Classifier"
        )
    classifier, options = loaded if isinstance(loaded, Classifier) else Classifier(loaded), model.options
    if checkpoint := options.get("checkpoint"):
        if not isinstance(classifier.module, nn.Module):
            raise InputError("only an nn.Module takes a checkpoint")
        saved_names = load_checkpoint(classifier.module, checkpoint)
        classifier = replace(classifier, classes=saved_names or classifier.classes)
    if (given := options.get("preprocess")) is not None:
        classifier = replace(
            classifier, preprocess=given.value if isinstance(given, _Named) else compose(given)
        )
    return replace(classifier, classes=options.get("classes") or classifier.classes)
