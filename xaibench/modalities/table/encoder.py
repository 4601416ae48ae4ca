"""Turns the rows of a data frame into one model's inputs."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from xaibench.core.batch import Batch
from xaibench.core.data import Classifier, Sample, Task
from xaibench.core.digest import digest
from xaibench.core.model import Model
from xaibench.core.rows import Row, Table, frame_of
from xaibench.core.seeds import derive_seed
from xaibench.core.state import state_digest
from xaibench.errors import InputError, NotApplicable
from xaibench.kernels.engine import Precision
from xaibench.modalities.encoder import Encoder
from xaibench.modalities.table.estimator import OpaqueFeed, opened, with_flags
from xaibench.modalities.table.files import find_column
from xaibench.modalities.table.fitted import (
    categorical_columns,
    columns_read,
    reads_flags_as_numbers,
    unwrapped,
)
from xaibench.modalities.table.layout import Layout, as_they_are, through, typical_row
from xaibench.modalities.table.modality import Columns
from xaibench.modalities.table.samples import is_numeric

if TYPE_CHECKING:
    import pandas as pd

MOST_REFERENCE_ROWS, MOST_DONORS, SMALL_TABLE = 50_000, 1000, 4096


class TableEncoder(Encoder):
    modality: Columns
    _last: tuple[Table, Tensor] | None = None

    def __init__(
        self,
        classifier: Classifier,
        samples: Sequence[Sample],
        reference: Sequence[Sample],
        device: torch.device,
        precision: Precision,
    ) -> None:
        """The `reference` rows, such as the training split, give the baseline."""
        import pandas as pd

        tables = list(dict.fromkeys(row_of(sample).table for sample in [*samples, *reference]))
        reader = unwrapped(classifier.preprocess or classifier.module)
        self._given, self._opaque = classifier.module, not isinstance(classifier.module, nn.Module)
        self._names = columns_read(reader, [table.frame for table in tables])
        self._flags_are_numbers = (
            self._opaque and not classifier.preprocess and reads_flags_as_numbers(reader)
        )
        whole = pd.concat([self._own(table.frame) for table in tables], ignore_index=True)
        known = self._own(frame_of(map(row_of, reference[:MOST_REFERENCE_ROWS])))
        categorical = categorical_columns(reader, whole)
        labelled: Task | None = "classification" if samples[0].label is not None else None
        task = classifier.task or ("regression" if tables[0].regression else labelled)
        if self._opaque:
            typical = typical_row(known, categorical)
            whole = pd.concat([typical, whole], ignore_index=True)
            module = opened(self._given, classifier.preprocess, whole, categorical, task)
            self.model, self._layout = (
                Model(module, device, "float32", None, OpaqueFeed(), module.scale),
                module.layout,
            )
            self.model.trees = module.trees
            self.model.learn = module.refit if hasattr(module.estimator, "get_params") else None
            mean = self._tensor_of(typical)[0]
        else:
            self._layout = _for_network(classifier.preprocess, whole)
            self.model = Model(
                self._given, device, precision, scale="value" if task == "regression" else "logit"
            )
        self.model.learn = classifier.refit or self.model.learn
        encoded = self._tensor_of(known)
        mean = mean if self._opaque else encoded.nanmean(0).nan_to_num(0)
        coded = [at for at, name in enumerate(whole.columns) if name in categorical]
        super().__init__(self.model, self._columns(encoded.where(~encoded.isnan(), mean), mean, coded))

    @cached_property
    def digest(self) -> str:  # type: ignore[override]
        given, columns = self._given, self.modality
        state = self._opaque and state_digest(lambda: given)
        return digest(columns.names, columns.owners, columns.mean, columns.reference, columns.ranges, state)

    def encode(self, samples: Sequence[Sample]) -> Batch:
        rows = list(map(row_of, samples))
        x, truth = self._rows(rows), None
        if x.isnan().any():
            raise NotApplicable("it has a missing value, which the model's preprocessing does not fill")
        if any(sample.truth is not None for sample in samples):
            truth = torch.stack(list(map(self._marks, samples))).to(x)[:, self.modality.owners]
        return self._batch(samples, x, sources=rows, truth=truth)

    def example(self, samples: Sequence[Sample]) -> Sample:
        """Without a gap if there is one, since not every model takes them."""
        return next((s for s in samples if row_of(s).table.complete[row_of(s).position]), samples[0])

    def background(self, samples: Sequence[Sample], size: int) -> Batch:
        complete = ~self._rows(list(map(row_of, samples))).isnan().any(1)
        return self.encode(
            [sample for sample, own in zip(samples, complete.tolist(), strict=True) if own] or samples
        )

    def knows(self, samples: Sequence[Sample]) -> bool:
        """Whether rows that it was not made for fit it."""
        with suppress(NotApplicable, KeyError):
            return len(self.encode(samples)) > 0
        return False

    def seed_of(self, sample: Sample) -> int:
        row = row_of(sample)
        return derive_seed(row.table.values[row.position])

    def _columns(self, encoded: Tensor, mean: Tensor, categorical: list[int]) -> Columns:
        owners = np.tile(self._layout.owners, 1 + self._opaque).tolist()
        # Features count in the order of their elements, so that a score per feature is never a permuted map.
        features = {column: at for at, column in enumerate(dict.fromkeys(at for at in owners if at >= 0))}
        if not features:
            raise InputError(
                "the model's input is the same for all rows; give it more, as `background` or --dataset"
            )
        low, high = encoded.aminmax(dim=0)
        # Noise suits a measurement, and neither a category nor a flag.
        measured = ((low < encoded) & (encoded < high)).any(0) & mean.new_tensor(
            ~np.isin(owners, categorical)
        ).bool()
        numbers, names = mean.new_tensor([features.get(at, -1) for at in owners]).long(), list(self._names)
        return Columns(
            [names[at] for at in features],
            numbers,
            mean,
            encoded[:MOST_DONORS],
            (high - low) * measured,
            self._layout.coded,
        )

    def _rows(self, rows: list[Row]) -> Tensor:
        """A small table is encoded whole and once, since any call of a Pipeline takes milliseconds."""
        table = rows[0].table
        if len(table.frame) > SMALL_TABLE or any(row.table is not table for row in rows):
            return self._tensor_of(self._own(frame_of(rows)))
        if self._last is None or self._last[0] is not table:
            self._last = table, self._tensor_of(self._own(table.frame))
        return self._last[1][[row.position for row in rows]]

    def _own(self, frame: "pd.DataFrame") -> "pd.DataFrame":
        """The model's columns, under its names for them."""
        if list(frame.columns) != list(self._names) or list(self._names) != list(self._names.values()):
            frame = frame[list(self._names)].set_axis(list(self._names.values()), axis=1)
        flags = [
            name for name, dtype in frame.dtypes.items() if dtype.kind == "b" and self._flags_are_numbers
        ]
        return frame.astype(dict.fromkeys(flags, float)) if flags else frame

    def _tensor_of(self, frame: "pd.DataFrame") -> Tensor:
        matrix = self._layout.encode(frame)
        return torch.tensor(with_flags(matrix) if self._opaque else matrix).to(
            self.model.device, self.model.dtype
        )

    def _marks(self, sample: Sample) -> Tensor:
        if sample.truth is None:
            return torch.full([len(self.modality.names)], torch.nan)
        marked = {find_column(row_of(sample).table.frame, name) for name in sample.truth}
        return torch.tensor([float(name in marked) for name in self.modality.names])


def row_of(sample: Sample) -> Row:
    if not isinstance(sample.data, Row):
        raise InputError(f"the model reads tables, but the sample {sample.id} is no row of one")
    return sample.data


def _for_network(preprocess: Any, frame: "pd.DataFrame") -> Layout:
    if preprocess:
        return through(preprocess, frame)
    for name, column in frame.items():
        if not is_numeric(column) and column.dtype.kind != "b":
            raise InputError(
                f"the column {name!r} holds no numbers, so the network needs a `preprocess` function that "
                "makes a matrix of a data frame"
            )
    return as_they_are(frame, [])
