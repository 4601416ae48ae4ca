"""Shapley values of any game, from all subsets of its players or from random orders of them."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from xaibench.core.probe import Probe
from xaibench.errors import NotApplicable
from xaibench.kernels.blocks import slices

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


def from_orders(
    games: Game, players: int, orders: int, generators: Sequence[torch.Generator], at_once: int
) -> Tensor:
    """A game per generator: from subsets [games, K, players] to values [..., games, K].

    Every other order is the reverse of the one before. A game gets about `at_once` subsets in a call.
    """
    total, sizes = torch.zeros(()), torch.arange(players + 1)[:, None]
    for part in slices(orders, 2 * max(1, at_once // players)):
        count = part.stop - part.start
        ahead = torch.stack(
            [torch.randperm(players, generator=own) for own in generators for _ in range(0, count, 2)]
        )
        turns = torch.stack([ahead, players - 1 - ahead], dim=1).view(len(generators), -1, players)[:, :count]
        values = games((turns[:, :, None] < sizes).flatten(1, 2)).double().cpu()
        gains = values.unflatten(-1, (count, -1)).diff(dim=-1)
        total = total + gains.gather(-1, turns.expand_as(gains)).sum(-2)
    return total / orders


def within_budget(game: Game, players: int, subsets: int, generator: torch.Generator) -> Tensor:
    """Exact if there are at most that many `subsets`, and otherwise from as many pairs of orders as fit."""
    if 2**players <= subsets:
        return from_all_subsets(game, players)
    orders = 2 * max(1, subsets // (2 * players))
    return from_orders(lambda own: game(own[0]).unsqueeze(-2), players, orders, [generator], subsets).squeeze(
        -2
    )


def exact_shapley(probe: Probe) -> Tensor:
    """Of the target's logit, [B, features], which a method gives and a metric compares with."""
    batch = probe.batch
    if batch.width > MOST_FEATURES:
        raise NotApplicable(
            f"exact Shapley values are limited to {MOST_FEATURES} features, and it has {batch.width}"
        )
    # A feature that equals the baseline changes nothing, and without it there are half as many subsets.
    playing = (
        batch.pool((batch.x != batch.baseline).to(batch.x)) > 0 if batch.fill == "baseline" else batch.present
    )
    keys = [("shapley", sample, batch.setting, batch.fill) for sample in batch.ids]
    unseen = defaultdict(list)
    for row, (key, players) in enumerate(zip(keys, playing.sum(1).tolist(), strict=True)):
        if key not in probe.memo:
            unseen[players].append(row)
    for players, rows in unseen.items():
        for part in playing.new_tensor(rows, dtype=torch.long).split(max(1, probe.engine.chunk >> players)):
            values = _both_classes(probe, part, playing[part].cpu(), players)
            probe.memo.update(
                (keys[row], own[:, :count])
                for row, own, count in zip(part.tolist(), values, batch.counts[part].tolist(), strict=True)
            )
    return nn.utils.rnn.pad_sequence([probe.memo[key][probe.side] for key in keys], batch_first=True).to(
        batch.x
    )


def _both_classes(probe: Probe, rows: Tensor, playing: Tensor, players: int) -> Tensor:
    """[rows, (class, rival), features], for samples that each have that many `players`."""
    turns = (playing.cumsum(1) - 1).clamp(min=0)

    def game(subsets: Tensor) -> Tensor:
        keep = subsets[:, turns].transpose(0, 1) | ~playing[:, None]
        logits = probe.both_logits(rows.repeat_interleave(len(subsets)), keep.flatten(0, 1))
        return logits.unflatten(0, (len(rows), -1)).mT

    values = from_all_subsets(game, players) if players else torch.zeros(len(rows), 2, 1).double()
    return values.gather(2, turns[:, None].expand(-1, 2, -1)) * playing[:, None]
