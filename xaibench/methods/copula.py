"""Shapley values that respect the dependence between columns (Aas et al. 2020)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from xaibench.core.parameters import Count
from xaibench.core.probe import Probe
from xaibench.core.registry import method
from xaibench.core.shapley import within_budget
from xaibench.errors import NotApplicable

RIDGE = 1e-4  # keeps the correlations of two equal columns invertible
ROWS_AT_ONCE = 8192


@method("conditional_shap", paper="Aas et al. 2020")
def conditional_shap(probe: Probe, background: Tensor, *, subsets: Count = 512, draws: Count = 32) -> Tensor:
    """Shapley values in which absent columns are drawn given the present ones, by a Gaussian copula."""
    owners, count = probe.batch.features[0], probe.batch.width
    if probe.x.ndim != 2 or probe.batch.modality.name != "table" or (probe.batch.features != owners).any():
        raise NotApplicable("it needs the columns of a table")
    if len(background.unique(dim=0)) <= count:
        raise NotApplicable(
            f"the dependence of {count} columns takes more distinct background rows than that"
        )
    coded = (probe.batch.modality.extent(probe.take([0]).batch) == 0).expand(len(owners))
    copula = Copula.of(background.double().cpu(), owners.cpu(), coded.cpu())

    def explain(one: Probe) -> Tensor:
        (generator,), own = one.generators("conditional_shap"), copula.normal_scores(one.x.double().cpu())
        noise = copula.draw(draws, generator)

        def value(known: Tensor) -> Tensor:
            donors = copula.donors(own, noise, known).to(owners.device)[..., owners.clamp(min=0)]
            drawn = background.gather(0, donors.flatten(0, 1)).view(donors.shape)
            kept = one.batch.per_element(known.to(owners.device), owners.new_zeros(len(known)), unowned=1)
            return one.logits_at(one.x.where(kept[:, None], drawn).flatten(0, 1)).view(len(known), -1).mean(1)

        def game(known: Tensor) -> Tensor:
            return torch.cat([value(part) for part in known.split(max(1, ROWS_AT_ONCE // draws))])

        return within_budget(game, count, subsets, generator)

    return probe.per_sample(explain)


@dataclass(frozen=True)
class Copula:
    key: Callable[[Tensor], Tensor]  # from x to [features, rows]; orders each feature's values
    keys: Tensor  # [features, rows], rising
    rows: Tensor  # [features, rows]: the background row of each key
    correlation: Tensor

    @classmethod
    def of(cls, background: Tensor, owners: Tensor, coded: Tensor) -> Self:
        """A `coded` element's numbers stand for categories."""
        count, key = int(owners.max()) + 1, _ordering(background, owners, coded)
        keys, rows = key(background).sort(dim=1, stable=True)
        scores = cls(key, keys, rows, torch.eye(count)).normal_scores(background)
        correlation = torch.corrcoef(scores.T).nan_to_num(0).view(count, count).fill_diagonal_(1 + RIDGE)
        return cls(key, keys, rows, correlation)

    def normal_scores(self, x: Tensor) -> Tensor:
        """[rows, features], from mid-ranks."""
        keys = self.key(x)
        twice_rank = torch.searchsorted(self.keys, keys) + torch.searchsorted(self.keys, keys, right=True)
        return torch.special.ndtri((twice_rank.T.double() + 1) / (2 * self.keys.shape[1] + 2))

    def draw(self, draws: int, generator: torch.Generator) -> Tensor:
        """In opposite pairs, which makes the mean of a linear model exact."""
        half = torch.randn(-(-draws // 2), len(self.keys), generator=generator, dtype=torch.float64)
        return torch.cat([half, -half])[:draws] @ torch.linalg.cholesky(self.correlation).T

    def donors(self, own: Tensor, noise: Tensor, known: Tensor) -> Tensor:
        """The background row that gives each feature's value, [subsets, draws, features]."""
        among_known = self.correlation.where(known[:, None] & known[:, :, None], torch.eye(len(self.keys)))
        gains = torch.linalg.solve(among_known, self.correlation * known[:, :, None])
        # A free draw, moved so that it meets the known scores, is a conditional draw.
        shares = torch.special.ndtr(noise + (own - noise) @ gains)
        places = (shares * self.rows.shape[1]).long().clamp(max=self.rows.shape[1] - 1)
        return self.rows[torch.arange(len(self.rows)), places]


def _ordering(background: Tensor, owners: Tensor, coded: Tensor) -> Callable[[Tensor], Tensor]:
    """Numbers keep their order. Categories get the one that says most about the other columns."""
    levels = [
        values if own and len(values := column.unique()) > 2 else column.new_tensor([torch.nan])
        for column, own in zip(background.T, coded, strict=True)
    ]
    sources, level = torch.repeat_interleave(torch.tensor(list(map(len, levels)))), torch.cat(levels)

    def one_hot(x: Tensor) -> Tensor:
        return x[:, sources].where(level.isnan(), x[:, sources] == level)

    wide, owners = one_hot(background), owners[sources]
    varies = wide.amax(0) > wide.amin(0)
    standard, axes = (wide - wide.mean(0)) / wide.std(0), wide.new_zeros(len(owners), int(owners.max()) + 1)
    for feature, axis in enumerate(axes.T):
        own, others = varies & (owners == feature), varies & (owners != feature)
        if own.sum() > 1 and others.any():
            leading = torch.linalg.svd(standard[:, own].T @ standard[:, others], full_matrices=False).U[:, 0]
            axis[own] = leading / wide[:, own].std(0)
        else:
            axis[own] = 1 + torch.arange(int(own.sum())).double()
    # Centred and in float32, so that rounding parts no equal values.
    return lambda x: ((one_hot(x) - wide.mean(0)) @ axes).T.float().contiguous()
