"""Shapley values of any game, from all subsets of its players or from random orders of them."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from xaibench.core.probe import Probe
from xaibench.errors import NotApplicable

MOST_FEATURES = 14
Game = Callable[[Tensor], Tensor]
"""From subsets [K, players] to their values [..., K]."""


def from_all_subsets(game: Game, players: int) -> Tensor:
    members = (torch.arange(2**players)[:, None] >> torch.arange(players) & 1).bool()
    sizes = members.sum(1)
    # How often a player joins a given set of k others, among all orders.
    odds = torch.tensor(
        [1 / (players * math.comb(players - 1, k)) for k in range(players)] + [0], dtype=torch.float64
    )
    return game(members).double().cpu() @ torch.where(members, odds[sizes - 1, None], -odds[sizes, None])


def from_orders(game: Game, players: int, orders: int, generator: torch.Generator, at_once: int) -> Tensor:
    """Every other order is the reverse of the one before. A call gets about `at_once` subsets."""
    total, sizes = torch.zeros(()), torch.arange(players + 1)[:, None]
    pairs = max(1, at_once // players)
    for start in range(0, orders, 2 * pairs):
        drawn = [torch.randperm(players, generator=generator) for _ in range(min(pairs, orders))]
        turns = torch.stack([own for ahead in drawn for own in (ahead, players - 1 - ahead)])[
            : orders - start
        ]
        values = game((turns[:, None] < sizes).flatten(0, 1)).double().cpu()
        gains = values.unflatten(-1, (len(turns), -1)).diff(dim=-1)
        total = total + gains.gather(-1, turns.expand_as(gains)).sum(-2)
    return total / orders


def within_budget(game: Game, players: int, subsets: int, generator: torch.Generator) -> Tensor:
    """Exact if there are at most that many `subsets`, and otherwise from as many pairs of orders as fit."""
    if 2**players <= subsets:
        return from_all_subsets(game, players)
    return from_orders(game, players, 2 * max(1, subsets // (2 * players)), generator, subsets)


def exact_shapley(probe: Probe) -> Tensor:
    """Of the target's logit, [B, features], which a method gives and a metric compares with."""

    def explain(one: Probe) -> Tensor:
        batch = one.batch
        if batch.width > MOST_FEATURES:
            raise NotApplicable(
                f"exact Shapley values are limited to {MOST_FEATURES} features, and it has {batch.width}"
            )
        key = "shapley", batch.ids[0], batch.setting, batch.fill
        if key not in one.memo:
            one.memo[key] = from_all_subsets(lambda subsets: one.both_logits(subsets).T, batch.width)
        return one.memo[key][one.side]

    return probe.per_sample(explain)
