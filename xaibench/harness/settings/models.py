"""Turns a suite's model entries into classifiers."""

import traceback
from functools import partial

import torch
from safetensors import SafetensorError
from torch import nn

from xaibench.core.data import Classifier, TrainingSet
from xaibench.core.provenance import source_digest
from xaibench.core.registry import REGISTRY, Entry
from xaibench.core.seeds import derive_seed, seeded
from xaibench.errors import unknown
from xaibench.harness.settings.choice import Choice
from xaibench.harness.settings.plugins import PluginFiles
from xaibench.harness.settings.validation import Place
from xaibench.modalities import SOURCES
from xaibench.modalities.table.estimator import is_estimator


def model_entry(name: str, place: Place, files: PluginFiles) -> Entry:
    """For a registered name, `source:model` or `file.py:function`."""
    if ("model", name) in REGISTRY:
        return REGISTRY["model", name]
    source, _, address = name.partition(":")
    if source in SOURCES and address:
        folder = place.path(address)
        return Entry(
            "model",
            name,
            partial(SOURCES[source], str(folder) if folder.is_dir() and source == "hf" else address),
        )
    file, _, function_name = name.rpartition(":")
    if file.endswith(".py"):
        with place.blamed():
            module = files.load(place.path(file))
        functions = {key: value for key, value in vars(module).items() if callable(value)}
        if function_name not in functions:
            raise place.error(f"{file}: {unknown('function', function_name, functions)}")
        return Entry("model", name, functions[function_name], source_digest(functions[function_name]))
    registered = [known for kind, known in REGISTRY if kind == "model"]
    raise place.error(
        unknown(
            "model",
            name,
            [*registered, *(f"{known}:{address or name}" for known in (SOURCES if address else ["timm"]))],
        )
    )


def load_classifier(model: Choice, seed: int, training: TrainingSet | None = None) -> Classifier:
    requested = {"training_set": training} if training else {}
    try:
        with seeded(derive_seed(seed, "model")):
            loaded = model.entry.function(**requested, **model.parameters)
    except Exception as error:
        cause = "its checkpoint is damaged, or holds more than weights: " if _is_bad_checkpoint(error) else ""
        raise model.failure(error, cause) from error
    if not (isinstance(loaded, nn.Module | Classifier) or is_estimator(loaded)):
        raise model.place.error(
            f"{model.label} returns a {type(loaded).__name__}, not an nn.Module, an estimator or a Classifier"
        )
    return loaded if isinstance(loaded, Classifier) else Classifier(loaded)


def _is_bad_checkpoint(error: Exception) -> bool:
    """torch.load has no error of its own for that, and its messages rarely say it."""
    callers = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
    is_clear = isinstance(error, FileNotFoundError | ImportError) or "map_location" in str(error)
    return isinstance(error, SafetensorError) or (torch.load.__code__ in callers and not is_clear)
