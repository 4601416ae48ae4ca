"""Content hashes, for cache keys and seeds."""

import hashlib
import json
from typing import Any

import numpy as np
import torch


def digest(*parts: Any) -> str:
    """A hash of JSON-like values, which may hold tensors and arrays."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_describe).encode()).hexdigest()[:32]


def _describe(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype.names:  # the bytes between its fields are arbitrary
            return [value[name] for name in value.dtype.names]
        return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, torch.Tensor):
        raw = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        return [str(value.dtype), value.shape, hashlib.sha256(raw.data).hexdigest()]
    return repr(value)
