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
from xaibench.core.rows import Row, frame_of
from xaibench.core.seeds import derive_seed
from xaibench.core.state import state_digest
from xaibench.errors import InputError, NotApplicable, describe
from xaibench.kernels.engine import Precision
from xaibench.modalities.encoder import Encoder
from xaibench.modalities.table.estimator import Estimator, OpaqueFeed, encoded_columns, with_flags
from xaibench.modalities.table.files import find_column
from xaibench.modalities.table.layout import Layout, as_they_are, through, typical_row, varied_rows
from xaibench.modalities.table.modality import Columns
from xaibench.modalities.table.samples import is_numeric

if TYPE_CHECKING:
    import pandas as pd

MOST_REFERENCE_ROWS, MOST_DONORS = 50_000, 1000


class TableEncoder(Encoder):
    modality: Columns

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
        reader = classifier.preprocess or classifier.module
        reader = getattr(reader, "__self__", reader)  # a method's estimator knows its columns
        self._names = _model_columns(reader, [table.frame for table in tables])
        whole = self._own(pd.concat([table.frame for table in tables], ignore_index=True))
        known = self._frame(reference[:MOST_REFERENCE_ROWS])
        listed = set(encoded_columns(reader))
        categorical = [name for name, column in whole.items() if name in listed or not is_numeric(column)]
        labelled: Task | None = "classification" if samples[0].label is not None else None
        task = classifier.task or ("regression" if tables[0].regression else labelled)
        self._given, self._opaque = classifier.module, not isinstance(classifier.module, nn.Module)
        if self._opaque:
            typical = typical_row(known, categorical)
            whole = pd.concat([typical, whole], ignore_index=True)
            self.model, self._layout = _opaque_model(classifier, whole, categorical, task, device)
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
        x, truth = self._tensor_of(self._frame(samples)), None
        if x.isnan().any():
            raise NotApplicable("it has a missing value, which the model's preprocessing does not fill")
        if any(sample.truth is not None for sample in samples):
            truth = torch.stack(list(map(self._marks, samples))).to(x)[:, self.modality.owners]
        return self._batch(samples, x, sources=rows, truth=truth)

    def example(self, samples: Sequence[Sample]) -> Sample:
        """Without a gap if there is one, since not every model takes them."""
        complete = frame_of(map(row_of, samples[:MOST_DONORS])).notna().all(axis=1)
        return samples[int(complete.idxmax())]

    def background(self, samples: Sequence[Sample], size: int) -> Batch:
        complete = ~self._tensor_of(self._frame(samples)).isnan().any(1)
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
        return derive_seed(row.table.numbers[row.position])

    def _columns(self, encoded: Tensor, mean: Tensor, categorical: list[int]) -> Columns:
        owners = np.tile(self._layout.owners, 1 + self._opaque).tolist()
        # Features count in the order of their elements, so that a score per feature is never a permuted map.
        features = {column: at for at, column in enumerate(dict.fromkeys(at for at in owners if at >= 0))}
        if not features:
            raise InputError("the model's input is the same for all rows")
        low, high = encoded.aminmax(dim=0)
        # Noise suits a measurement, and neither a category nor a flag.
        measured = ((low < encoded) & (encoded < high)).any(0) & mean.new_tensor(
            ~np.isin(owners, categorical)
        ).bool()
        numbers, names = mean.new_tensor([features.get(at, -1) for at in owners]).long(), list(self._names)
        return Columns(
            [names[at] for at in features], numbers, mean, encoded[:MOST_DONORS], (high - low) * measured
        )

    def _own(self, frame: "pd.DataFrame") -> "pd.DataFrame":
        """The model's columns, under its names for them."""
        return frame[list(self._names)].set_axis(list(self._names.values()), axis=1)

    def _frame(self, samples: Sequence[Sample]) -> "pd.DataFrame":
        return self._own(frame_of(map(row_of, samples)))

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


def _model_columns(model: Any, frames: list["pd.DataFrame"]) -> dict[Any, Any]:
    """The columns that the model reads, in its order, each with the model's name for it."""
    own, names = frames[0].columns, list(getattr(model, "feature_names_in_", []))
    names *= names[:1] != ["Column_0"]  # LightGBM makes up names for an array
    if names and any(isinstance(name, str) for name in own):
        try:
            columns = {find_column(frames[0], name): name for name in names}
        except InputError as error:
            raise InputError(f"the table lacks one of the model's columns: {error}") from error
    elif (count := getattr(model, "n_features_in_", len(own))) != len(own):
        raise InputError(f"the model reads {count} columns, but the table has {len(own)}")
    else:
        columns = dict(zip(own, names or own, strict=True))
    for missing in (name for frame in frames for name in columns if name not in frame.columns):
        raise InputError(f"the training rows lack the column {missing!r}")
    return columns


def _opaque_model(
    classifier: Classifier,
    frame: "pd.DataFrame",
    categorical: list[Any],
    task: Task | None,
    device: torch.device,
) -> tuple[Model, Layout]:
    """The first row of `frame` is the baseline."""
    rows = varied_rows(frame)
    rows = rows[rows.notna().all(axis=1) | (rows.index == 0)]  # not every model takes gaps
    given, layout = classifier.module, as_they_are(frame, categorical)
    if classifier.preprocess:
        layout = through(classifier.preprocess, frame)
    try:
        module = Estimator(given, layout, task, example := layout.encode(rows))
        expected = module.scores(example)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"the model fails on the table's rows: {describe(error)}") from error
    pipeline = getattr(given, "best_estimator_", given)
    if not classifier.preprocess and len(getattr(pipeline, "steps", [])) > 1:
        # With the last step alone, a row is encoded once and not for each of its masks.
        with suppress(InputError, ValueError, TypeError):
            named = hasattr(pipeline, "feature_names_in_")
            inner = through(lambda some: pipeline[:-1].transform(some if named else some.to_numpy()), frame)
            last = Estimator(pipeline[-1], inner, task, example := inner.encode(rows))
            module = last if np.allclose(last.scores(example), expected) else module
    model = Model(module, device, "float32", feed=OpaqueFeed(), scale=module.scale)
    model.trees, model.learn = module.trees, module.refit if hasattr(module.estimator, "get_params") else None
    return model, module.layout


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
