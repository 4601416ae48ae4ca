"""Slow, plain versions of methods and fills, as their papers state them. Tests use them too."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

State = Callable[[Tensor], Tensor]
"""From words [draws, n, width] to a hidden state that is already divided by its deviation."""


def objective(state: State, x: Tensor, sigma: Tensor, draws: int, generator: torch.Generator) -> Tensor:
    """Guan et al.'s, for words x [n, width]."""
    noisy = x + sigma[:, None] * torch.randn(draws, *x.shape, generator=generator).to(x)
    states = state(torch.cat([x[None], noisy]))
    return (states[1:] - states[:1].detach()).square().mean() - 0.1 * sigma.log().mean()


def sigma_by_adam(state: State, x: Tensor, scale: float, steps: int = 5000) -> Tensor:
    """The authors' optimisation: one draw per step, from half the scale."""
    generator, centre = torch.Generator().manual_seed(0), state(x[None]).detach()
    rho = x.new_zeros(len(x), 1, requires_grad=True)
    optimiser = torch.optim.Adam([rho], 0.01)
    for _ in range(steps):
        sigma = scale * rho.sigmoid()
        noisy = x + sigma * torch.randn(1, *x.shape, generator=generator).to(x)
        loss = (state(noisy) - centre).square().mean() - 0.1 * sigma.log().mean()
        (rho.grad,) = torch.autograd.grad(loss, rho)
        optimiser.step()
    return scale * rho.detach().sigmoid()[:, 0]


def best_sigma(state: State, x: Tensor, scale: float, steps: int, draws: int) -> Tensor:
    """Adam with many draws and a falling rate, from little noise: much puts a bounded state on a plateau."""
    generator, rho = torch.Generator().manual_seed(0), x.new_full([len(x)], -4, requires_grad=True)
    optimiser = torch.optim.Adam([rho], betas=(0.9, 0.9))
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = 0.1 * (1 - step / steps)
        (rho.grad,) = torch.autograd.grad(objective(state, x, scale * rho.sigmoid(), draws, generator), rho)
        optimiser.step()
    return scale * rho.detach().sigmoid()


def erasure_reward(sets: Tensor, gamma: float = 0.01) -> Tensor:
    """Of sets [K, words] that change the prediction."""
    return 1 / sets.sum(1) - gamma * sets.int().diff(dim=1).abs().sum(1)


def best_erasure(changes: Callable[[Tensor], Tensor], words: int) -> float | None:
    """The best reward among all sets of words, or None if none changes the prediction."""
    sets = (torch.arange(1, 2**words)[:, None] >> torch.arange(words) & 1).bool()
    changed = changes(sets).cpu()
    return float(erasure_reward(sets[changed]).max()) if changed.any() else None


def road_by_sparse_solve(image: Tensor, kept: Tensor) -> Tensor:
    """For an image [C, H, W] and a mask [H, W]: removed pixels are their neighbours' weighted mean."""
    lines = [sparse.diags([1.0, 2.0, 1.0], [-1, 0, 1], (size, size)) for size in kept.shape]
    links = (sparse.kron(*lines) - 4 * sparse.eye(kept.numel())).tocsr()  # sides 2, diagonals 1
    mean = sparse.diags(1 / np.asarray(links.sum(1))[:, 0]) @ links
    values, known = image.flatten(1).T.double().numpy().copy(), kept.flatten().bool().numpy()
    system = sparse.eye(int((~known).sum())) - mean[~known][:, ~known]
    solved = sparse.linalg.spsolve(system.tocsc(), mean[~known][:, known] @ values[known])
    values[~known] = solved.reshape(-1, len(image))
    return torch.from_numpy(values).T.reshape(image.shape).to(image)
