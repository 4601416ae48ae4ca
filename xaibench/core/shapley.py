"""Exact Shapley values, which a method gives and a metric compares with."""

import math

import torch
from torch import Tensor

from xaibench.core.probe import Probe
from xaibench.errors import NotApplicable

MOST_FEATURES = 14


def exact_shapley(probe: Probe) -> Tensor:
    """Of the target's logit, [B, features], from every subset of each sample's features."""

    def explain(one: Probe) -> Tensor:
        count = one.batch.width
        if count > MOST_FEATURES:
            raise NotApplicable(
                f"exact Shapley values are limited to {MOST_FEATURES} features, and it has {count}"
            )
        members = (torch.arange(2**count)[:, None] >> torch.arange(count) & 1).bool()
        logits, sizes = one.masked(members[None])[0].double().cpu(), members.sum(1)
        # How often a feature joins a given set of k others, among all orders.
        odds = torch.tensor(
            [1 / (count * math.comb(count - 1, k)) for k in range(count)] + [0], dtype=torch.float64
        )
        return logits @ torch.where(members, odds[sizes - 1, None], -odds[sizes, None])

    return probe.per_sample(explain)
