"""When a tuned path counts as giving what the plain model gives."""

import warnings
from collections.abc import Callable

from torch import Tensor

# The largest relative L2 distance from the plain result, on the example, at which a path is used.
LOGIT_TOLERANCE = 1e-3
ROUGH_LOGIT_TOLERANCE = 5e-2
GRADIENT_TOLERANCE = 5e-3
IG_TOLERANCE = 8e-3
LRP_TOLERANCE = 1e-2


def agree(compute: Callable[[], Tensor], expected: Tensor, tolerance: float) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            actual = compute()
    except (RuntimeError, IndexError):  # such as an operation that lacks this precision or length
        return False
    return close(actual, expected, tolerance)


def close(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    return actual.shape == expected.shape and bool((actual - expected).norm() <= tolerance * expected.norm())
