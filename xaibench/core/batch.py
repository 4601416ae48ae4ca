"""Every input is a float tensor, a baseline, and a map saying which feature owns each element."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import torch
from torch import Tensor

from xaibench.errors import InputError, unknown
from xaibench.kernels.blocks import take


class Modality(ABC):
    """What differs between kinds of input, once they are tensors."""

    name: ClassVar[str]
    default_features: ClassVar[str]
    channel_dim: ClassVar[int | None] = None  # the axis that holds one position's values

    @abstractmethod
    def segment(self, x: Tensor, features: str) -> Tensor:
        """The feature map that a setting such as `patch:16` stands for."""

    def coarsen(self, features: str, shape: torch.Size) -> str:
        """A setting with few enough features to remove them one at a time."""
        return features

    def baseline(self, x: Tensor, name: str) -> Tensor:
        if name != "zero":
            raise InputError(unknown(f"{self.name} baseline", name, ["zero"]))
        return torch.zeros_like(x)

    def draw(self, x: Tensor, attribution: Tensor | None) -> bytes | None:
        """A PNG of one sample, or of its attribution."""
        return None


@dataclass(frozen=True)
class Batch:
    """Samples along the first axis of every tensor."""

    modality: Modality
    ids: list[str]
    seeds: list[int]
    x: Tensor
    baseline: Tensor
    features: Tensor  # broadcasts to x; a sample's features count from 0; -1 is never masked or ranked
    setting: str | None = None  # what `features` was made from
    labels: Tensor | None = None
    context: dict[str, Tensor] = field(default_factory=dict)  # the model's further arguments

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Sequence[int]) -> Self:
        """A copy of these rows, which may repeat."""
        rows = list(rows)
        return replace(
            self,
            ids=[self.ids[row] for row in rows],
            seeds=[self.seeds[row] for row in rows],
            x=self.x[rows],
            baseline=self.baseline[rows],
            features=self.features[rows],
            labels=None if self.labels is None else self.labels[rows],
            context=take(self.context, rows),
        )

    def segmented(self, setting: str) -> Self:
        return replace(self, features=self.modality.segment(self.x, setting), setting=setting)

    @cached_property
    def counts(self) -> Tensor:
        """Each sample's number of features, [B]."""
        return self.features.flatten(1).amax(1) + 1

    @cached_property
    def width(self) -> int:
        return int(self.counts.max())

    @cached_property
    def present(self) -> Tensor:
        """Which columns of a [B, width] score table are features of their sample."""
        return torch.arange(self.width, device=self.x.device) < self.counts[:, None]

    @cached_property
    def _owners(self) -> Tensor:
        """The flat feature map, with a spare last column for the elements that no feature owns."""
        return self.features.flatten(1).remainder(self.width + 1)

    def pool(self, dense: Tensor) -> Tensor:
        """Sum an input-shaped tensor per feature, [B, width]."""
        values = dense.sum_to_size(self.features.shape).flatten(1)
        return values.new_zeros(len(self), self.width + 1).scatter_add_(1, self._owners, values)[:, :-1]

    def spread(self, scores: Tensor) -> Tensor:
        """Share each feature's score evenly among its elements, so that `pool` gives it back."""
        each = scores / self.pool(torch.ones_like(self.x)).clamp(min=1)
        values = torch.nn.functional.pad(each, (0, 1)).gather(1, self._owners)
        return values.reshape(self.features.shape).expand_as(self.x).contiguous()

    def replaced_by(self, other: Tensor) -> Tensor:
        """`other` in place of x, except in the elements that no feature owns."""
        return torch.where(self.features < 0, self.x, other)

    def read(self, attribution: Tensor, source: str) -> tuple[Tensor, Tensor]:
        """An input-shaped map and a score per feature, from either of them or a map without channels."""
        if attribution.shape == self.x.shape:
            return attribution, self.pool(attribution)
        if attribution.shape == (len(self), self.width):
            return self.spread(attribution), attribution.masked_fill(~self.present, 0)
        if (channels := self.modality.channel_dim) is not None:
            one = self.x.narrow(channels, 0, 1)
            if attribution.shape in (one.shape, one.squeeze(channels).shape):
                return self.read(
                    attribution.reshape(one.shape).expand_as(self.x) / self.x.shape[channels], source
                )
        raise InputError(
            f"{source} gave shape {list(attribution.shape)}, but the input's is {list(self.x.shape)} "
            f"and one score per feature is {[len(self), self.width]}"
        )

    def mask(self, rows: Tensor, keep: Tensor) -> Tensor:
        """The samples `rows`, each with the baseline in place of the features that its `keep` lacks."""
        kept = torch.nn.functional.pad(keep.to(self.x.dtype), (0, 1), value=1).gather(1, self._owners[rows])
        # With weights of 0 and 1, lerp is exact, and much faster on a CPU than `where`.
        return torch.lerp(self.baseline[rows], self.x[rows], kept.reshape(-1, *self.features.shape[1:]))


def renumber(features: Tensor) -> Tensor:
    """Number each sample's features from 0 without gaps; negative ids become -1."""
    padded = torch.nn.functional.pad(features.flatten(1).long().clamp(min=-1), (1, 0), value=-1)
    return torch.stack([row.unique(return_inverse=True)[1][1:] - 1 for row in padded]).reshape(features.shape)
