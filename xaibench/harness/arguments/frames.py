"""The tables that a caller of the Python interface passes with an estimator, a function or a `preprocess`."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from xaibench.core.batch import Batch
from xaibench.core.data import Classifier, Sample
from xaibench.errors import InputError, describe, unknown
from xaibench.harness.settings.validation import Place
from xaibench.modalities.encoder import Encoder
from xaibench.modalities.table.samples import rows

if TYPE_CHECKING:
    import pandas as pd

MOST_BACKGROUND = 1000  # for methods that go through its rows; the baseline is the mean of more


@dataclass(frozen=True)
class Reference:
    """What tables like the caller's first are compared with."""

    columns: list[Any]
    background: list[Sample]  # in a seeded order, since files are often sorted
    baseline: list[Sample]  # one row, if the caller gives it

    @classmethod
    def of(cls, frame: "pd.DataFrame", settings: dict[str, Any]) -> Self:
        import pandas as pd

        background, baseline = settings["background"], settings["baseline"]
        if background is None and (baseline is None or str(baseline) == "mean"):
            raise InputError("a table needs a reference: pass training rows as `background`, or a `baseline`")
        if isinstance(baseline, Mapping | pd.Series):
            baseline = pd.DataFrame([dict(baseline)])
        elif not isinstance(baseline, str | None) and np.ndim(baseline) == 0:
            for name in (name for name, dtype in frame.dtypes.items() if dtype.kind not in "iufb"):
                raise InputError(f"the column {name!r} holds no numbers, so baseline must be a whole row")
            baseline = np.full((1, frame.shape[1]), baseline)
        elif not isinstance(baseline, str | None) and np.ndim(baseline) == 1:
            baseline = np.asarray(baseline)[None]
        others, one = (
            [] if isinstance(given, str | None) else as_rows(as_frame(given, name, frame), name)
            for name, given in (("background", background), ("baseline", baseline))
        )
        if len(one) > 1:
            raise InputError("baseline must be one row; pass several as `background`")
        random.Random(settings["seed"]).shuffle(others)
        return cls(list(frame.columns), others, one)

    def lessons(self, encoder: Encoder, example: Batch, labels: Any) -> tuple[Batch, Tensor]:
        targets = torch.tensor(np.asarray(labels, dtype=float if encoder.model.regression else int)).flatten()
        if len(targets) != len(self.background):
            raise InputError(
                f"background has {len(self.background)} rows, and background_labels {len(targets)}"
            )
        batch = encoder.encode(self.background).segmented("column")
        order = [sample.data.position for sample in self.background]
        return replace(batch, baseline=example.baseline.expand_as(batch.x)), targets[order]


def on_frames(classifier: Classifier, inputs: Any) -> Classifier:
    """The caller's functions get what the caller passes: a data frame, an array or a tensor."""
    function = classifier.preprocess or classifier.module
    if hasattr(inputs, "columns") or isinstance(function, nn.Module) or hasattr(function, "predict"):
        return classifier
    dtype = inputs.dtype if isinstance(inputs, Tensor) else None

    def call(frame: "pd.DataFrame") -> Any:
        return function(torch.tensor(frame.to_numpy(), dtype=dtype) if dtype else frame.to_numpy())

    return replace(classifier, preprocess=call) if classifier.preprocess else replace(classifier, module=call)


def with_class_indices(settings: dict[str, Any], estimator: Any) -> dict[str, Any]:
    """Labels are spelt as the estimator's classes, and so is a target, unless it is an index among words."""
    classes = list(getattr(estimator, "classes_", []))
    classes *= not any(map(np.ndim, classes))  # of several labels, which is refused later
    changed: dict[str, Any] = {}
    for name in ("labels", "background_labels", "target"):
        given = np.atleast_1d(
            np.asarray(settings[name].cpu() if isinstance(settings[name], Tensor) else settings[name])
        )
        is_index = name == "target" and given.dtype.kind in "iu" and isinstance((classes or [""])[0], str)
        if classes and settings[name] is not None and not is_index:
            for odd in set(given.ravel().tolist()) - set(classes):
                raise InputError(f"{name}: {unknown('class', odd, map(str, classes))}")
            changed[name] = [classes.index(label) for label in given.ravel().tolist()]
    if not classes and (settings["task"] == "regression" or hasattr(estimator, "score")):
        changed["labels"] = None  # measurements, which no metric uses
    return settings | changed


def in_order_of(inputs: Any, other: Any) -> Any:
    """A data frame or a row with the inputs' columns, in their order. Anything else stays as it is."""
    names = getattr(other, "axes", [[]])[-1]
    return (
        other[inputs.columns] if hasattr(inputs, "columns") and set(inputs.columns) <= set(names) else other
    )


def like_table(inputs: Any, scores: Tensor, columns: list[int]) -> Any:
    """A score per cell; 0 in the columns that the model does not read."""
    import pandas as pd

    whole = scores.new_zeros(len(scores), np.shape(inputs)[1])
    whole[:, columns] = scores
    return pd.DataFrame(whole.numpy(), inputs.index, inputs.columns) if hasattr(inputs, "columns") else whole


def as_frame(given: Any, name: str, like: "pd.DataFrame | None" = None) -> "pd.DataFrame":
    import pandas as pd

    if not isinstance(given, pd.DataFrame) or (like is not None and isinstance(like.columns, pd.RangeIndex)):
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
    return given


def as_rows(frame: "pd.DataFrame", name: str) -> list[Sample]:
    with Place((name,)).blamed():
        return rows(frame)
