"""ROAD's imputation (Rong et al. 2022): each removed pixel is the weighted mean of its eight neighbours.

That is a Laplace equation, solved by conjugate gradients. Coarser grids precondition it, so that a large hole
takes about as few steps as a small one.
"""

import torch
from torch import Tensor

TOLERANCE = 1e-5  # of the first residual
MOST_STEPS = 400
CHECK_EVERY = 4  # steps; each check waits for the device


def impute(x: Tensor, kept: Tensor) -> Tensor:
    """For images [B, C, H, W], and a mask of 0 and 1 that broadcasts to them. With nothing kept, zeros."""
    hole, weights = 1 - kept, _blur(torch.ones_like(x[:1, :1]))
    scales = _scales(hole, hole * _blur(kept))
    residual = hole * _blur(x * kept)
    solution, direction = torch.zeros_like(residual), _precondition(residual, scales)
    energy = _dot(residual, direction)
    enough = TOLERANCE**2 * energy
    for step in range(MOST_STEPS):
        # Each channel stops by itself, so that no image depends on its batch.
        going = energy > enough
        if step % CHECK_EVERY == 0 and not going.any():
            break
        pushed = (weights * direction).sub_(_blur(direction)).mul_(hole)
        length = (energy / _dot(direction, pushed)).where(going, 0)
        solution.addcmul_(direction, length)
        residual.addcmul_(pushed, length, value=-1)
        smoothed = _precondition(residual, scales)
        energy, before = _dot(residual, smoothed), energy
        direction = smoothed.addcmul_(direction, (energy / before).where(going, 0))
    return solution.addcmul_(x, kept)


def _blur(values: Tensor) -> Tensor:
    """[1, 2, 1] along both axes: a side counts twice as much as a diagonal, and the centre cancels."""
    for axis in (2, 3):
        source, values, inner = values, 2 * values, values.shape[axis] - 1
        values.narrow(axis, 1, inner).add_(source.narrow(axis, 0, inner))
        values.narrow(axis, 0, inner).add_(source.narrow(axis, 1, inner))
    return values


def _scales(hole: Tensor, anchors: Tensor) -> list[Tensor]:
    """For each grid, about the inverse stiffness of a bump. `anchors` weighs a pixel's links to kept ones."""
    scales = [hole / 12]
    while min(anchors.shape[2:]) > 2:
        anchors = _coarser(anchors)
        scales.append(1 / (12 + anchors))
    return scales


def _precondition(residual: Tensor, scales: list[Tensor]) -> Tensor:
    levels = [residual]
    for _ in scales[1:]:
        levels.append(_coarser(levels[-1]))
    total = levels[-1] * scales[-1]
    for level, scale in zip(levels[-2::-1], scales[-2::-1], strict=True):
        total = _finer(total, level.shape).addcmul_(level, scale)
    return total.mul_(scales[0].sign())


def _coarser(values: Tensor) -> Tensor:
    """The transpose of `_finer`."""
    for axis in (2, 3):
        between = _every_second(values, axis, 1)
        values = _every_second(values, axis, 0).clone()
        values.narrow(axis, 0, between.shape[axis]).add_(between, alpha=0.5)
        values.narrow(axis, 1, values.shape[axis] - 1).add_(
            between.narrow(axis, 0, values.shape[axis] - 1), alpha=0.5
        )
    return values


def _finer(values: Tensor, shape: torch.Size) -> Tensor:
    """Bilinear, with the coarse points on every second fine one."""
    spread = values.new_zeros(shape)
    spread[:, :, ::2, ::2] = values / 4
    return _blur(spread)


def _every_second(values: Tensor, axis: int, start: int) -> Tensor:
    return values[(slice(None),) * axis + (slice(start, None, 2),)]


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((2, 3), keepdim=True)
