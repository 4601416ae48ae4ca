"""Fits the built-in networks whose samples all have one shape."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from xaibench.errors import InputError

FEWEST_STEPS = 16  # per epoch


def fit(
    network: nn.Module, inputs: Sequence[Tensor], targets: Tensor, epochs: int, rate: float, batch: int
) -> dict[str, Tensor]:
    """By cross-entropy, or by squared error if the `targets` are floats. Returns the weights."""
    size = max(1, min(batch, len(targets) // FEWEST_STEPS))
    optimiser = torch.optim.AdamW(network.parameters(), rate, weight_decay=0.1, fused=True)
    steps = epochs * -(-len(targets) // size)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(10 * (step + 1) / steps, 1, 2 * (1 - step / steps))
    )
    network.train()
    for _ in range(epochs):
        for rows in torch.randperm(len(targets)).split(size):
            output = network(*(part[rows] for part in inputs))
            if targets.is_floating_point():
                loss = nn.functional.mse_loss(output[:, 0], targets[rows])
            else:
                loss = nn.functional.cross_entropy(output, targets[rows])
            if not loss.isfinite():
                raise InputError("training diverged: lower the learning_rate")
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
    return network.eval().state_dict()
