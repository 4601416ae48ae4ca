"""A scikit-learn-style estimator or a plain function, as a module without gradients."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from xaibench.core.data import Task
from xaibench.core.logits import Feed, Scale
from xaibench.core.trees import Trees
from xaibench.errors import InputError, NotApplicable, describe
from xaibench.kernels.capture import Trace
from xaibench.modalities.table.layout import Layout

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

    def _outputs(self, matrix: np.ndarray) -> np.ndarray:
        given = self.layout.decode(matrix)
        if hasattr(self.estimator, "n_features_in_") and not hasattr(self.estimator, "feature_names_in_"):
            given = np.asarray(given)
        output = self._score(given)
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
            self.layout.decode(with_gaps(x)), y if regression else self.estimator.classes_[y]
        )
        other = self.__deepcopy__({})
        other.estimator, other._score = fitted, _scorer(fitted, "regression" if regression else None)[0]
        return other

    def trees(self) -> Trees:
        if self.layout.coded:
            raise NotApplicable(
                "it needs trees that read numbers; put a one-hot encoder before them in a Pipeline"
            )

        def predict(matrix: np.ndarray) -> np.ndarray:
            scores = self.scores(matrix)
            return np.hstack([-scores, scores]) if scores.shape[1] == 1 and self.scale == "logit" else scores

        return Trees(self.estimator, with_gaps, predict)


def with_flags(matrix: np.ndarray) -> np.ndarray:
    return np.hstack([np.nan_to_num(matrix), np.isnan(matrix)])


def with_gaps(x: Tensor) -> np.ndarray:
    values, flags = np.hsplit(x.detach().cpu().numpy(), 2)
    return np.where(flags > 0.5, np.nan, values)


def is_estimator(model: Any) -> bool:
    return not isinstance(model, nn.Module | type) and (callable(model) or hasattr(model, "predict"))


def encoded_columns(model: Any) -> Iterator[Any]:
    """The columns that a fitted scikit-learn model takes for categories, which may be numbers."""
    names = getattr(model, "feature_names_in_", range(getattr(model, "n_features_in_", 0)))
    if hasattr(model, "categories_"):
        yield from names
    elif (flags := getattr(model, "is_categorical_", None)) is not None:
        yield from (name for name, flag in zip(names, flags, strict=True) if flag)
    elif hasattr(model, "best_estimator_"):
        yield from encoded_columns(model.best_estimator_)
    for _, step in getattr(model, "steps", [])[:1]:
        yield from encoded_columns(step)
    for _, part, columns in getattr(model, "transformers_", []):
        if any(hasattr(step, "categories_") for _, step in getattr(part, "steps", [("", part)])):
            own = np.atleast_1d(columns) if not isinstance(columns, slice) else np.arange(len(names))[columns]
            yield from (own if own.dtype.kind in "OU" else np.asarray(names)[own]).tolist()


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
        if hasattr(model, "decision_function") and getattr(model, "decision_function_shape", "") != "ovo":
            return model.decision_function, "logit"
        last = model.steps[-1][1] if hasattr(model, "steps") else model
        for flag in (
            set(MARGIN_FLAGS) & inspect.signature(getattr(last, "predict", last.__init__)).parameters.keys()
        ):
            return partial(model.predict, **{flag: True}), "logit"
        if hasattr(model, "predict_proba"):
            return model.predict_proba, "probability"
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
