"""Seeds are hashed from named parts, so that none depends on what ran before."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from xaibench.core.digest import digest


def derive_seed(*parts: object) -> int:
    return int(digest(*parts)[:8], 16)  # NumPy's global generator takes 32 bits


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, which third-party code draws from, and restore them afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(gpus):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
