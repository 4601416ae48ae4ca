"""Every input is a float tensor, a baseline, and a map saying which feature owns each element."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from xaibench.errors import InputError, unknown
from xaibench.kernels.blocks import take
from xaibench.kernels.capture import Context

Picture = bytes | list[tuple[str, float | None]] | None
"""A PNG, or the pieces of a text, each with its score if it is a feature."""


class Modality(ABC):
    """What differs between kinds of input, once they are tensors."""

    name: ClassVar[str]
    default_features: ClassVar[str]
    default_baseline: ClassVar[str] = "zero"
    channel_dim: ClassVar[int | None] = None  # the axis that holds one position's values
    fills: ClassVar[tuple[str, ...]] = ("baseline",)  # what can take a removed feature's place
    inner_fills: ClassVar[tuple[str, ...]] = ()  # only for metrics that ask for them
    ordered: ClassVar[bool] = True  # the numbering of features means something
    draws_rival: ClassVar[bool] = False  # pictures show the runner-up's map too
    draws_overview: ClassVar[bool] = False  # all samples have the same features, so one picture can show all

    @abstractmethod
    def segment(self, batch: "Batch", features: str) -> Tensor:
        """The feature map that a setting such as `patch:16` stands for."""

    def coarsen(self, features: str, shape: torch.Size) -> str:
        """A setting with few enough features to remove them one at a time."""
        return features

    def baseline(self, batch: "Batch", name: str) -> Tensor:
        if name != "zero":
            raise InputError(unknown(f"{self.name} baseline", name, ["zero"]))
        return torch.zeros_like(batch.x)

    def remove(self, batch: "Batch", rows: Tensor, keep: Tensor, classes: Tensor) -> tuple[Tensor, Context]:
        """The model's inputs for the samples `rows` with only `keep` left, under the batch's fill.

        `classes` holds each row's explained class and its rival.
        """
        return batch.mask(rows, keep), take(batch.context, rows)

    def encoded_by(self, module: nn.Module, batch: "Batch") -> "Batch":
        """The batch for a copy of the model with other weights, where `x` depends on weights."""
        return batch

    def places(self, batch: "Batch") -> list[Tensor] | None:
        """If not `ordered`: a place for each feature of each sample, whatever their numbering."""
        return None

    def extent(self, one: "Batch") -> Tensor:
        """For a batch of one sample: the range of its values, which noise is a share of."""
        values = one.x[(one.features >= 0).expand_as(one.x)]
        return values.max() - values.min()

    def centres(self, one: "Batch") -> Tensor:
        """For a batch of one sample: coordinates [features, axes] in which neighbours lie close."""
        axes = torch.meshgrid(*(torch.arange(size).to(one.x) for size in one.x.shape), indexing="ij")
        sums = torch.cat([one.pool(coordinate) for coordinate in axes[1:]])
        return (sums / one.pool(torch.ones_like(one.x))).T

    def draw(self, one: "Batch", attribution: Tensor | None) -> Picture:
        """A batch of one sample, or its attribution."""
        return None

    def draw_classes(self, one: "Batch", maps: Sequence[tuple[str, Tensor | None]]) -> Picture:
        """If it `draws_rival`: each class's name and attribution, side by side."""
        raise NotImplementedError

    def draw_overview(self, batch: "Batch", scores: np.ndarray, classes: Sequence[str]) -> Picture:
        """If it `draws_overview`: every sample's scores, for the class that it names."""
        raise NotImplementedError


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
    context: Context = field(default_factory=dict)  # the model's further arguments
    baseline_name: str | None = None  # what `baseline` was made from
    fill: str = "baseline"
    lengths: list[int] | None = None  # of sequences or graphs along axis 1, before their padding
    sources: list[Any] | None = None  # what the modality made each sample from
    truth: Tensor | None = None  # like `features`: 1 where an element is known to matter, NaN if unknown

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
            lengths=self.lengths and [self.lengths[row] for row in rows],
            sources=self.sources and [self.sources[row] for row in rows],
            truth=None if self.truth is None else self.truth[rows],
        )

    def cropped(self, length: int) -> Self:
        """The first `length` positions of each sample."""
        along = [name for name, value in self.context.items() if value.shape[1:2] == self.x.shape[1:2]]
        return replace(
            self,
            x=self.x[:, :length],
            baseline=self.baseline[:, :length],
            features=self.features[:, :length],
            context=self.context | {name: self.context[name][:, :length] for name in along},
            truth=None if self.truth is None else self.truth[:, :length],
        )

    def segmented(self, setting: str) -> Self:
        return replace(self, features=self.modality.segment(self, setting), setting=setting)

    def against(self, name: str) -> Self:
        """With the named baseline."""
        return replace(
            self, baseline=self.replaced_by(self.modality.baseline(self, name)), baseline_name=name
        )

    def filled(self, fill: str) -> Self:
        if fill not in self.modality.fills:
            raise InputError(unknown(f"{self.modality.name} fill", fill, self.modality.fills))
        return replace(self, fill=fill)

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
        return self.per_element(each).expand_as(self.x).contiguous()

    def per_element(self, values: Tensor, rows: Tensor | slice = slice(None), unowned: float = 0) -> Tensor:
        """Each element's feature's value, shaped like `features`, for the samples `rows`."""
        owned = nn.functional.pad(values, (0, 1), value=unowned).gather(1, self._owners[rows])
        return owned.reshape(-1, *self.features.shape[1:])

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
        kept = self.per_element(keep.to(self.x.dtype), rows, unowned=1)
        # With weights of 0 and 1, lerp is exact, and much faster on a CPU than `where`.
        return torch.lerp(self.baseline[rows], self.x[rows], kept)


def renumber(features: Tensor) -> Tensor:
    """Number each sample's features from 0 without gaps; negative ids become -1."""
    padded = nn.functional.pad(features.flatten(1).long().clamp(min=-1), (1, 0), value=-1)
    return torch.stack([row.unique(return_inverse=True)[1][1:] - 1 for row in padded]).reshape(features.shape)
