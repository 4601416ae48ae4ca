"""Rows of numbers."""

import torch
from torch import Tensor

from xaibench.core.batch import Batch, Modality
from xaibench.errors import InputError, unknown


class Tables(Modality):
    name = "table"
    default_features = "column"

    def segment(self, batch: Batch, features: str) -> Tensor:
        x = batch.x
        if features != "column":
            raise InputError(unknown("table features", features, ["column"]))
        return torch.arange(x[0].numel(), device=x.device).reshape(x.shape[1:]).expand(x.shape)
