"""How rows are segmented, thinned out and drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xaibench.core.batch import Batch, Modality
from xaibench.core.rows import frame_of
from xaibench.core.seeds import derive_seed
from xaibench.errors import InputError, unknown
from xaibench.kernels.blocks import take
from xaibench.kernels.capture import Context
from xaibench.modalities.table import draw


class Tables(Modality):
    """Tensors, in which each element is a column."""

    name = "table"
    default_features = "column"
    draws_overview = True

    def __init__(self, names: Sequence[Any] = ()) -> None:
        self.names = list(names)  # of the features

    def segment(self, batch: Batch, features: str) -> Tensor:
        if features != "column":
            raise InputError(unknown("table features", features, ["column"]))
        return self._owners(batch.x).expand(batch.x.shape)

    def draw(self, one: Batch, attribution: Tensor | None) -> bytes:
        scores = None if attribution is None else one.pool(attribution[None])[0].double().cpu().numpy()
        return draw.bars(self._names(one), self._values(one)[0], scores)

    def draw_overview(self, batch: Batch, scores: np.ndarray, classes: Sequence[str]) -> bytes:
        return draw.beeswarm(self._names(batch), self._values(batch), scores, classes)

    def _owners(self, x: Tensor) -> Tensor:
        return torch.arange(x[0].numel(), device=x.device).reshape(x.shape[1:])

    def _names(self, batch: Batch) -> list[str]:
        named = batch.setting and self.names
        return list(map(str, named or (f"feature {at}" for at in range(batch.width))))

    def _values(self, batch: Batch) -> np.ndarray:
        """[B, features]"""
        return (batch.pool(batch.x) / batch.pool(torch.ones_like(batch.x))).cpu().numpy()


@dataclass(eq=False)
class Columns(Tables):
    """The rows of a data frame, as one model's preprocessing encodes them."""

    default_baseline = "mean"
    fills = ("baseline", "shuffle")

    names: list[Any]
    owners: Tensor  # each element's feature
    mean: Tensor
    reference: Tensor  # encoded training rows
    ranges: Tensor  # of each element over them; 0 for one that noise has no meaning in
    coded: bool  # some elements are numbers that stand for categories

    def baseline(self, batch: Batch, name: str) -> Tensor:
        if name not in ("mean", "zero"):
            raise InputError(unknown("table baseline", name, ["mean", "zero"]))
        if name == "zero" and self.coded:
            raise InputError("the model reads categories as they are, and they have no zero; use `mean`")
        return self.mean.expand_as(batch.x) if name == "mean" else torch.zeros_like(batch.x)

    def remove(self, batch: Batch, rows: Tensor, keep: Tensor, classes: Tensor) -> tuple[Tensor, Context]:
        if batch.fill == "baseline":
            return super().remove(batch, rows, keep, classes)
        donors = self.reference[[derive_seed(seed, "donor") % len(self.reference) for seed in batch.seeds]]
        kept = batch.per_element(keep, rows, unowned=1)
        return batch.x[rows].where(kept, donors[rows]), take(batch.context, rows)

    def extent(self, one: Batch) -> Tensor:
        return self.ranges

    def _owners(self, x: Tensor) -> Tensor:
        return self.owners

    def _values(self, batch: Batch) -> np.ndarray:
        return frame_of(batch.sources or [])[self.names].to_numpy(object)
