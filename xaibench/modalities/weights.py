"""Keeps the weights of the built-in models, so that each is trained once."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from xaibench.core.data import TrainingSet
from xaibench.core.digest import digest
from xaibench.core.files import replacing
from xaibench.core.seeds import derive_seed, seeded

Trained = tuple[dict[str, Tensor], dict[str, Any]]
"""Weights, and notes that JSON can hold."""


def trained_once(
    name: str, recipe: object, code: Sequence[Path], data: TrainingSet, train: Callable[[], Trained]
) -> Trained:
    """What `train()` returns, or returned for the same recipe, source files and data."""
    key = digest(recipe, [file.read_bytes() for file in code], torch.__version__)
    path = data.cache / f"{name}-{key}.safetensors"
    with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:  # missing or damaged
        weights, stored = load_file(path), file.metadata()
        if stored.get("digest") == digest(weights, stored.get("notes")):
            return weights, json.loads(stored["notes"])
    with seeded(derive_seed(data.seed, "training")), torch.enable_grad():
        weights, notes = train()
    with replacing(path) as temporary:
        written = json.dumps(notes)
        save_file(weights, temporary, {"notes": written, "digest": digest(weights, written)})
    return weights, notes
