"""The tables that a caller of the Python interface passes with an estimator, a function or a `preprocess`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from xaibench.core.batch import Batch
from xaibench.core.data import Classifier, Sample
from xaibench.errors import InputError, describe, unknown
from xaibench.harness.validation import Place
from xaibench.modalities.encoder import Encoder
from xaibench.modalities.table.samples import rows

if TYPE_CHECKING:
    import pandas as pd

MOST_BACKGROUND = 1000  # for methods that go through its rows; the baseline is the mean of more


@dataclass(frozen=True)
class GivenTable:
    inputs: Any
    samples: list[Sample]
    background: list[Sample]
    baseline: list[Sample]  # one row, if the caller gives it

    @classmethod
    def of(cls, inputs: Any, settings: dict[str, Any]) -> Self:
        import pandas as pd

        frame, background, baseline = _frame(inputs, "inputs"), settings["background"], settings["baseline"]
        if background is None and (baseline is None or str(baseline) == "mean"):
            raise InputError("a table needs a reference: pass training rows as `background`, or a `baseline`")
        if isinstance(baseline, Mapping | pd.Series):
            baseline = pd.DataFrame([dict(baseline)])
        elif not isinstance(baseline, str | None) and np.ndim(baseline) < 2:
            baseline = (
                np.full((1, frame.shape[1]), baseline)
                if np.ndim(baseline) == 0
                else np.asarray(baseline)[None]
            )
        others = {
            name: [] if isinstance(given, str | None) else _rows(_frame(given, name, frame), name)
            for name, given in (("background", background), ("baseline", baseline))
        }
        if len(others["baseline"]) > 1:
            raise InputError("baseline must be one row; pass several as `background`")
        samples = [replace(sample, id=str(at)) for at, sample in enumerate(_rows(frame, "inputs"))]
        return cls(inputs, samples, **others)

    def fitted(self, classifier: Classifier) -> Classifier:
        """The caller's functions get what the caller passes: a data frame, an array or a tensor."""
        function = classifier.preprocess or classifier.module
        if hasattr(self.inputs, "columns") or isinstance(function, nn.Module) or hasattr(function, "predict"):
            return classifier
        dtype = self.inputs.dtype if isinstance(self.inputs, Tensor) else None

        def on_frames(frame: "pd.DataFrame") -> Any:
            return function(torch.tensor(frame.to_numpy(), dtype=dtype) if dtype else frame.to_numpy())

        return (
            replace(classifier, preprocess=on_frames)
            if classifier.preprocess
            else replace(classifier, module=on_frames)
        )

    def positions(self, names: list[Any]) -> list[int]:
        return self.samples[0].data.table.frame.columns.get_indexer(names).tolist()

    def lessons(self, encoder: Encoder, example: Batch, labels: Any) -> tuple[Batch, Tensor]:
        targets = torch.tensor(np.asarray(labels, dtype=float if encoder.model.regression else int)).flatten()
        if len(targets) != len(self.background):
            raise InputError(
                f"background has {len(self.background)} rows, and background_labels {len(targets)}"
            )
        batch = encoder.encode(self.background).segmented("column")
        return replace(batch, baseline=example.baseline.expand_as(batch.x)), targets


def with_class_indices(settings: dict[str, Any], estimator: Any) -> dict[str, Any]:
    """Labels are spelt as the estimator's classes, and so is a target that is no index."""
    classes = list(getattr(estimator, "classes_", []))
    changed: dict[str, Any] = {}
    for name in ("labels", "background_labels", "target"):
        given = np.atleast_1d(
            np.asarray(settings[name].cpu() if isinstance(settings[name], Tensor) else settings[name])
        )
        if classes and settings[name] is not None and (name != "target" or given.dtype.kind not in "iu"):
            for odd in set(given.ravel().tolist()) - set(classes):
                raise InputError(f"{name}: {unknown('class', odd, map(str, classes))}")
            changed[name] = [classes.index(label) for label in given.ravel().tolist()]
    if not classes and (settings["task"] == "regression" or hasattr(estimator, "score")):
        changed["labels"] = None  # measurements, which no metric uses
    return settings | changed


def like_table(inputs: Any, scores: Tensor, columns: list[int]) -> Any:
    """A score per cell; 0 in the columns that the model does not read."""
    import pandas as pd

    whole = scores.new_zeros(len(scores), np.shape(inputs)[1])
    whole[:, columns] = scores
    return pd.DataFrame(whole.numpy(), inputs.index, inputs.columns) if hasattr(inputs, "columns") else whole


def _frame(given: Any, name: str, like: "pd.DataFrame | None" = None) -> "pd.DataFrame":
    import pandas as pd

    if not isinstance(given, pd.DataFrame):
        try:
            array = np.asarray(given.detach().cpu() if isinstance(given, Tensor) else given)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be a data frame or an array ({describe(error)})") from error
        if array.ndim != 2 or (like is not None and array.shape[1] != like.shape[1]):
            raise InputError(
                f"{name} must be a pandas data frame or a dense array, with the inputs' columns, "
                f"not of shape {list(array.shape)}; other inputs need an nn.Module"
            )
        given = pd.DataFrame(array, columns=None if like is None else like.columns).infer_objects()
    for missing in [] if like is None else like.columns.difference(given.columns, sort=False)[:1]:
        raise InputError(f"{name} lacks the column {missing!r}")
    return given if like is None else given[like.columns]


def _rows(frame: "pd.DataFrame", name: str) -> list[Sample]:
    with Place((name,)).blamed():
        return rows(frame)
