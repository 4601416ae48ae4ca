"""Word information (Guan et al. 2019): how much noise each feature can take before a hidden state changes.

The noise levels minimise E mean(((state(x + sigma noise) - state(x)) / r)^2) - rate mean(log sigma).
At the optimum, each of the n features has sigma_i dLoss/dsigma_i = rate / n: its "cost", below.
"""

from collections.abc import Callable
from typing import Annotated

import torch
from annotated_types import Ge
from torch import Tensor

from xaibench.core.hidden import HiddenState
from xaibench.core.parameters import Count, LayerName, Positive
from xaibench.core.probe import Probe
from xaibench.core.registry import method
from xaibench.errors import NotApplicable
from xaibench.kernels.blocks import slices

SCALE_PER_DEVIATION = 10
STARTS = 6
FLOOR = 0.1  # of the state's typical deviation


@method("word_information", paper="Guan et al. 2019", classless=True)
def word_information(
    probe: Probe,
    background: Tensor,
    *,
    layer: LayerName = None,
    position: int | None = None,
    steps: Count = 12,
    draws: Annotated[int, Ge(2)] = 8,
    rate: Positive = 0.1,
    scale: Positive | None = None,
) -> Tensor:
    """-log sigma, for the most noise sigma that a feature can take while a hidden state stays as it is."""
    state = HiddenState.of(probe.anatomy, layer, position)
    probe.notes["state"] = f"input of {state.layer}" if state.at_input else state.layer

    def explain(one: Probe) -> Tensor:
        return -_log_sigma(one, state, steps, draws, rate, scale)

    return probe.unpadded(lambda part: part.per_sample(explain))


def standardisation(one: Probe, state: HiddenState) -> tuple[Tensor, Tensor]:
    """The state's element-wise mean and deviation over the background."""
    if one.background is None or len(one.background) < 2:
        raise NotApplicable("it needs two or more other samples of the data, as `background`")
    states = torch.cat(
        [one.state(state, one.batch.replaced_by(part)) for part in one.background.split(one.engine.chunk)]
    )
    deviation = states.std(0)
    if not deviation.any():
        raise NotApplicable("the hidden state does not depend on the input")
    return states.mean(0), deviation.clamp(min=FLOOR * deviation.square().mean().sqrt())


def _log_sigma(
    one: Probe, state: HiddenState, steps: int, draws: int, rate: float, scale: float | None
) -> Tensor:
    _, deviation = standardisation(one, state)
    centre, (generator,) = one.state(state, one.x) / deviation, one.generators("word_information")
    copies, share = one.batch.take([0] * draws), rate / one.batch.width
    assert one.background is not None
    owned = (one.batch.features >= 0).expand_as(one.background)
    most = one.x.new_tensor(scale or SCALE_PER_DEVIATION * float(one.background[owned].std())).log()

    def pull_back(x: Tensor, signals: Tensor | None = None) -> Tensor:
        """The gradient of the loss at each row of x; or, with `signals`, those carried back to x."""
        parts = []
        for rows in slices(len(x), one.engine.chunk):
            leaf = x[rows].detach().requires_grad_()
            with torch.enable_grad():
                found = one.state(state, leaf) / deviation
            signal = 2 * (found.detach() - centre) / centre.numel() if signals is None else signals[rows]
            parts.append(torch.autograd.grad(found, leaf, signal)[0])
        one.count(backward=len(x))
        return torch.cat(parts)

    # Random projections of the Jacobian give the optimum of the linearised model, to start from.
    signs = torch.randint(2, (draws, *centre.shape[1:]), generator=generator).to(centre) * 2 - 1
    sketch = pull_back(copies.x, signs) * (2 / centre.numel() / draws) ** 0.5
    stiffness = copies.pool(sketch.square()).sum(0)
    log_sigma = ((share / stiffness).log() / 2).clamp(max=most)
    log_sigma = _best_start(
        one,
        lambda x: one.state(state, x) / deviation - centre,
        log_sigma,
        most,
        rate,
        one.gaussian(generator, draws),
    )
    for step in range(steps):
        sigma = log_sigma.exp()
        noise = one.gaussian(generator, draws) * one.batch.per_element(sigma[None])
        costs = copies.pool(pull_back(one.x + noise) * noise)
        # The linearised model's costs have a known mean and a similar sampling error: subtract it.
        linear = (noise.flatten(1) @ sketch.flatten(1).T @ sketch.flatten(1)).view_as(noise)
        errors = copies.pool(linear * noise) - sigma.square() * stiffness
        centred = errors - errors.mean(0)
        weight = ((costs * centred).sum() / centred.square().sum()).nan_to_num(0).clamp(0, 1)
        excess = (costs - weight * errors).mean(0) / share - 1
        # A Newton step in log sigma, with a gain that falls so that the steps average out.
        log_sigma = (log_sigma - (excess / (step + 3)).clamp(-0.5, 0.5)).clamp(max=most)
    return log_sigma


def _best_start(
    one: Probe,
    change: Callable[[Tensor], Tensor],
    log_sigma: Tensor,
    most: Tensor,
    rate: float,
    noise: Tensor,
) -> Tensor:
    """Where a state saturates, giving up the least important features altogether can be a better optimum."""
    places = log_sigma.argsort(stable=True).argsort()
    kept = torch.logspace(0, 1, STARTS, base=len(places)).round().unique().tolist()[::-1]
    starts = [log_sigma.where(places < count, most) for count in kept]

    def objective(start: Tensor) -> float:
        noisy = one.x + noise * one.batch.per_element(start.exp()[None])
        return float(
            torch.cat(list(map(change, noisy.split(one.engine.chunk)))).square().mean() - rate * start.mean()
        )

    return min(starts, key=objective)
