"""What methods for tree ensembles need to know of a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class Trees:
    ensemble: Any  # as its library made it
    inputs: Callable[
        [Tensor], np.ndarray
    ]  # what it reads of rows of x: their first elements, with gaps as NaN
    predict: Callable[[np.ndarray], np.ndarray]  # from such inputs to the explained scores [rows, classes]
