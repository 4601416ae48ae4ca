"""The built-in models of tables, which are trained on a suite's training split."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import torch
from annotated_types import MinLen
from torch import Tensor, nn

from xaibench.core.data import Classifier, TrainingSet
from xaibench.core.parameters import Count, Positive
from xaibench.core.registry import model
from xaibench.modalities import training
from xaibench.modalities.table.samples import is_numeric
from xaibench.modalities.weights import trained_once

if TYPE_CHECKING:
    import pandas as pd

MOST_CATEGORIES = 100  # per column; rarer ones get no element
BATCH = 256


@model("mlp")
def mlp(
    training_set: TrainingSet,
    *,
    widths: Annotated[list[Count], MinLen(1)] = [64, 64],  # noqa: B006
    epochs: Count = 12,
    learning_rate: Positive = 0.003,
) -> Classifier:
    """A ReLU network for tables, trained on first use."""
    encode, x, y = _prepared(training_set)

    def build() -> nn.Sequential:
        sizes = [x.shape[1], *widths]
        hidden = (part for a, b in zip(sizes, widths, strict=False) for part in (nn.Linear(a, b), nn.ReLU()))
        return nn.Sequential(*hidden, nn.Linear(widths[-1], len(training_set.classes) or 1))

    @torch.enable_grad()
    def refit(x: Tensor, y: Tensor) -> nn.Module:
        network, centre, scale = build(), 0.0, 1.0
        if y.is_floating_point():
            centre, scale = float(y.mean()), float(y.std()) or 1
            y = ((y - centre) / scale).float()
        *_, weight, bias = training.fit(
            network, [x.float().cpu()], y.cpu(), epochs, learning_rate, BATCH
        ).values()
        weight.mul_(scale)
        bias.mul_(scale).add_(centre)
        return network

    code, network = [Path(__file__), Path(training.__file__)], build()
    recipe = widths, epochs, learning_rate, x
    network.load_state_dict(
        trained_once("mlp", recipe, code, training_set, lambda: (refit(x, y).state_dict(), {}))[0]
    )
    return _classifier(network, encode, training_set, refit)


@model("linear")
def linear(training_set: TrainingSet, *, penalty: Positive = 1.0) -> Classifier:
    """Logistic or ridge regression for tables, as one linear layer."""
    from sklearn.linear_model import LogisticRegression, Ridge

    def refit(x: Tensor, y: Tensor) -> nn.Module:
        learner = (
            Ridge(penalty) if y.is_floating_point() else LogisticRegression(alpha=penalty, max_iter=1000)
        )
        learner.fit(x.double().cpu().numpy(), y.cpu().numpy())
        weight = np.atleast_2d(learner.coef_)
        layer = nn.Linear(*weight.shape[::-1])
        layer.load_state_dict(
            {"weight": torch.tensor(weight), "bias": torch.tensor(np.atleast_1d(learner.intercept_))}
        )
        return layer

    encode, x, y = _prepared(training_set)
    return _classifier(refit(x, y), encode, training_set, refit)


@model("gbm")
def gbm(
    training_set: TrainingSet, *, trees: Count = 100, depth: Count = 4, learning_rate: Positive = 0.1
) -> Classifier:
    """scikit-learn's gradient-boosted trees for tables."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    encode, x, y = _prepared(training_set)
    learner = (HistGradientBoostingRegressor if y.is_floating_point() else HistGradientBoostingClassifier)(
        max_iter=trees,
        max_depth=depth,
        learning_rate=learning_rate,
        min_samples_leaf=max(1, min(20, len(y) // 20)),
        early_stopping=False,
        random_state=training_set.seed % 2**32,
    )
    return _classifier(learner.fit(x.numpy(), y.numpy()), encode, training_set)


def standardiser(frame: "pd.DataFrame") -> Callable[["pd.DataFrame"], np.ndarray]:
    """Numbers and dates are standardised, with a flag if they have gaps. Categories are one-hot."""
    encoders = [
        _numbers(c) if is_numeric(c) or c.dtype.kind == "M" else _categories(c) for _, c in frame.items()
    ]
    return lambda rows: np.hstack(
        [encode(rows[name]) for name, encode in zip(frame.columns, encoders, strict=True)]
    )


def _numbers(column: "pd.Series") -> Callable[["pd.Series"], np.ndarray]:
    def floats(cells: "pd.Series") -> np.ndarray:
        return (
            (cells - column.min()).dt.total_seconds().to_numpy()
            if column.dtype.kind == "M"
            else cells.astype(float).to_numpy()
        )

    known = floats(column.dropna())
    mean, deviation = (known.mean(), known.std() or 1) if len(known) else (0, np.inf)
    flagged = column.hasnans

    def encode(cells: "pd.Series") -> np.ndarray:
        values = (floats(cells) - mean) / deviation
        return np.column_stack([np.nan_to_num(values), np.isnan(values)][: 1 + flagged])

    return encode


def _categories(column: "pd.Series") -> Callable[["pd.Series"], np.ndarray]:
    import pandas as pd

    def written(cells: "pd.Series") -> "pd.Series":
        """One file may have a category as a number, and another as a word."""
        codes, distinct = cells.factorize()
        words = [f"{cell:.15g}" if isinstance(cell, float) else str(cell).casefold() for cell in distinct]
        return pd.Series(np.array([*words, ""], object)[codes])

    counts = written(column).value_counts().sort_index().sort_values(ascending=False, kind="stable")
    levels = counts.index[:MOST_CATEGORIES]
    return lambda cells: levels.get_indexer(written(cells))[:, None] == np.arange(len(levels))


def _prepared(data: TrainingSet) -> tuple[Callable[["pd.DataFrame"], np.ndarray], Tensor, Tensor]:
    frame = data.frame
    encode = standardiser(frame)
    return encode, torch.tensor(encode(frame), dtype=torch.float64), torch.tensor(np.array(data.targets))


def _classifier(module: Any, encode: Any, data: TrainingSet, refit: Any = None) -> Classifier:
    if not data.classes:
        return Classifier(module, encode, task="regression", refit=refit)
    return Classifier(module, encode, list(map(str, data.classes)), refit=refit)
