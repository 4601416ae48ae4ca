"""A scikit-learn-style estimator or a plain function, as a module without gradients."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from xaibench.core.data import Task
from xaibench.core.logits import Feed, Scale
from xaibench.core.trees import Trees
from xaibench.errors import InputError, NotApplicable, describe
from xaibench.kernels.capture import Trace
from xaibench.modalities.table.fitted import unwrapped
from xaibench.modalities.table.layout import Layout, as_they_are, through, varied_rows

if TYPE_CHECKING:
    import pandas as pd

NO_NETWORK = "the model is no PyTorch network, so it has no gradient or layers"
MARGIN_FLAGS = ("output_margin", "raw_score")  # of XGBoost and LightGBM


class OpaqueFeed(Feed):
    most_rows = 8192  # each call has a fixed cost of milliseconds
    dtype = torch.float64  # or a value could cross a split

    def trace(self, module: nn.Module, x: Tensor, context: dict[str, Tensor], ragged: bool) -> Trace:
        raise NotApplicable(NO_NETWORK)


class Estimator(nn.Module):
    """Its x is the layout's matrix with 0 in the gaps, and then a flag for each element that is one."""

    def __init__(self, model: Any, layout: Layout, task: Task | None, example: np.ndarray) -> None:
        super().__init__()
        self.estimator, self.layout = model, layout
        self._score, scale = _scorer(model, task)
        self.scale: Scale = scale or _scale_of(self._outputs(example), task)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Predicting changes no estimator, and not all can be copied."""
        other = object.__new__(type(self))
        nn.Module.__init__(other)
        vars(other).update(vars(self) | vars(other))
        return other

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad and torch.is_grad_enabled():
            raise NotApplicable(NO_NETWORK)
        return torch.tensor(self.scores(with_gaps(x))).to(x)

    def scores(self, matrix: np.ndarray) -> np.ndarray:
        """[rows, classes], or [rows, 1] for a regression or a margin between two classes."""
        scores = self._outputs(matrix)
        return (
            np.hstack([1 - scores, scores])
            if scores.shape[1] == 1 and self.scale == "probability"
            else scores
        )

    def check_classes(self, matrix: np.ndarray) -> None:
        """The class with the highest score is explained, so that must be the one that the model predicts."""
        if (
            self.scale == "value"
            or not hasattr(self.estimator, "classes_")
            or not hasattr(self.estimator, "predict")
        ):
            return
        predicted, scores = np.asarray(self.estimator.predict(self._decoded(matrix))), self._both(matrix)
        if predicted.size != len(matrix):
            raise InputError(
                "the model predicts several labels per row; pass a function that returns one's scores"
            )
        classes = np.asarray(self.estimator.classes_)
        if scores.shape[1] != len(classes) or np.mean(classes[scores.argmax(1)] != predicted.ravel()) > 0.05:
            raise InputError(
                "the model does not predict its highest-scoring class, as with a tuned threshold or "
                "one-against-one margins; pass a function that returns a score per class, and the `target`"
            )

    def _both(self, matrix: np.ndarray) -> np.ndarray:
        scores = self.scores(matrix)
        return np.hstack([-scores, scores]) if scores.shape[1] == 1 and self.scale == "logit" else scores

    def _decoded(self, matrix: np.ndarray) -> Any:
        given = self.layout.decode(matrix)
        on_arrays = hasattr(self.estimator, "n_features_in_") and not hasattr(
            self.estimator, "feature_names_in_"
        )
        return np.asarray(given) if on_arrays else given

    def _outputs(self, matrix: np.ndarray) -> np.ndarray:
        output = self._score(self._decoded(matrix))
        try:
            scores = np.asarray(output.detach() if isinstance(output, Tensor) else output, dtype=float)
            return scores.reshape(len(matrix), -1)
        except (TypeError, ValueError) as error:
            raise InputError(f"the model must return numbers for each row ({describe(error)})") from error

    def refit(self, x: Tensor, targets: Tensor) -> "Estimator":
        """The same kind of estimator with the same settings, fitted to these rows."""
        from sklearn.base import clone

        regression, y = self.scale == "value", targets.cpu().numpy()
        fitted = clone(self.estimator).fit(
            self._decoded(with_gaps(x)), y if regression else self.estimator.classes_[y]
        )
        other = self.__deepcopy__({})
        other.estimator, other._score = fitted, _scorer(fitted, "regression" if regression else None)[0]
        return other

    def trees(self) -> Trees:
        if self.layout.coded:
            raise NotApplicable(
                "it needs trees that read numbers, after Pipeline steps that keep the columns apart"
            )
        return Trees(self.estimator, with_gaps, self._both)


def with_flags(matrix: np.ndarray) -> np.ndarray:
    return np.hstack([np.nan_to_num(matrix), np.isnan(matrix)])


def with_gaps(x: Tensor) -> np.ndarray:
    values, flags = np.hsplit(x.detach().cpu().numpy(), 2)
    return np.where(flags > 0.5, np.nan, values)


def is_estimator(model: Any) -> bool:
    return not isinstance(model, nn.Module | type) and (callable(model) or hasattr(model, "predict"))


def opened(
    model: Any, preprocess: Any, frame: "pd.DataFrame", categorical: list[Any], task: Task | None
) -> Estimator:
    """The first row of `frame` is the baseline. Of a Pipeline, the last step is taken if it answers alike.

    A row is then encoded once, and not again for each of its masks.
    """
    model, rows = getattr(model, "best_estimator_", model), varied_rows(frame)
    rows = rows[rows.notna().all(axis=1) | (rows.index == 0)]  # not every model takes gaps
    layout = through(preprocess, frame) if preprocess else as_they_are(frame, categorical)
    try:
        whole = Estimator(model, layout, task, example := layout.encode(rows))
        expected = whole.scores(example)
        whole.check_classes(example)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"the model fails on the table's rows: {describe(error)}") from error

    def head(zero_is_gap: bool, some: "pd.DataFrame") -> Any:
        encoded = model[:-1].transform(some if hasattr(model, "feature_names_in_") else some.to_numpy())
        if zero_is_gap and hasattr(encoded, "toarray"):  # as XGBoost reads a sparse matrix
            return np.where(encoded.toarray() == 0, np.nan, encoded.toarray())
        return encoded

    for zero_is_gap in (False, True) * (not preprocess and len(getattr(model, "steps", [])) > 1):
        with suppress(InputError, ValueError, TypeError):
            inner = through(partial(head, zero_is_gap), frame)
            last = Estimator(unwrapped(model[-1]), inner, task, example := inner.encode(rows))
            if np.allclose(last.scores(example), expected):
                return last
    return whole


def _scorer(model: Any, task: Task | None) -> tuple[Callable[[Any], Any], Scale | None]:
    """A classifier's margin if it has one, else its probability. The scale of a function is not known yet."""
    from sklearn.base import is_classifier, is_regressor
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    follows_sklearn = hasattr(model, "__sklearn_tags__")
    try:
        if follows_sklearn:
            check_is_fitted(model)
    except NotFittedError as error:
        raise InputError(f"the {type(model).__name__} is not fitted yet") from error
    if hasattr(model, "predict_proba") or (follows_sklearn and is_classifier(model)):
        if task == "regression":
            raise InputError(
                "the model is a classifier, but the task is regression; set `task: classification`"
            )
        if hasattr(model, "decision_function"):
            return model.decision_function, "logit"
        last = model.steps[-1][1] if hasattr(model, "steps") else model
        for flag in (
            set(MARGIN_FLAGS) & inspect.signature(getattr(last, "predict", last.__init__)).parameters.keys()
        ):
            return partial(model.predict, **{flag: True}), "logit"
        if hasattr(model, "predict_proba"):
            return model.predict_proba, "probability"
    if objective := hasattr(model, "feature_name") and model.dump_model(num_iteration=1).get(
        "objective"
    ):  # LightGBM's booster
        classifies = objective.startswith(("binary", "multiclass"))
        return (partial(model.predict, raw_score=True), "logit") if classifies else (model.predict, "value")
    regression = task == "regression" or (follows_sklearn and is_regressor(model))
    return getattr(model, "predict", model), "value" if regression else None


def _scale_of(scores: np.ndarray, task: Task | None) -> Scale:
    if scores.shape[1] > 1:
        return "probability" if (scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=1e-4) else "logit"
    if task is None:
        raise InputError(
            "the model returns one number per row, so give its `task`: 'regression' or 'classification'"
        )
    if ((scores >= 0) & (scores <= 1)).all():
        return "probability"
    if not (scores % 1).any():
        raise InputError("the model returns class labels; it must return scores or probabilities")
    return "logit"
