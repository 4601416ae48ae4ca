"""Slow, plain versions of the text methods, as their papers state them. Tests use them too."""

from collections.abc import Callable

import torch
from torch import Tensor


def sigma_by_adam(
    state: Callable[[Tensor], Tensor],
    x: Tensor,
    scale: float,
    steps: int = 5000,
    draws: int = 1,
    seed: int = 0,
) -> Tensor:
    """Guan et al.'s optimisation for words x [n, width]; `state` is already divided by its deviation."""
    generator = torch.Generator().manual_seed(seed)
    rho = torch.zeros(len(x), 1, device=x.device, requires_grad=True)
    # Many draws leave little noise, and allow a larger step.
    optimiser, centre = (
        torch.optim.Adam([rho], 0.01 if draws == 1 else 0.1, (0.9, 0.999 if draws == 1 else 0.9)),
        state(x[None]).detach(),
    )
    for step in range(steps):
        if draws > 1:
            optimiser.param_groups[0]["lr"] = 0.1 * (1 - step / steps)
        sigma = scale * rho.sigmoid()
        noisy = x + sigma * torch.randn(draws, *x.shape, generator=generator).to(x)
        loss = (state(noisy) - centre).square().mean() - 0.1 * sigma.log().mean()
        (rho.grad,) = torch.autograd.grad(loss, rho)
        optimiser.step()
    return scale * rho.detach().sigmoid()[:, 0]


def erasure_reward(sets: Tensor, gamma: float = 0.01) -> Tensor:
    """Of sets [K, words] that change the prediction."""
    return 1 / sets.sum(1) - gamma * sets.int().diff(dim=1).abs().sum(1)


def best_erasure(changes: Callable[[Tensor], Tensor], words: int) -> float | None:
    """The best reward among all sets of words, or None if none changes the prediction."""
    sets = (torch.arange(1, 2**words)[:, None] >> torch.arange(words) & 1).bool()
    changed = changes(sets).cpu()
    return float(erasure_reward(sets[changed]).max()) if changed.any() else None
