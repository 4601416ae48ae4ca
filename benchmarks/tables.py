"""Methods on tables against shap and Captum, for the same model, baseline and number of model calls."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import shap
import torch
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

from benchmarks.peers import captum_ig
from benchmarks.race import Bench, Race, worst_l2
from benchmarks.timing import floor

ORDERS = 16


def methods(bench: Bench) -> Iterator[Race]:
    for count in (200, 1):
        yield from estimators(bench, 10, count)
        yield from estimators(bench, 40, count) if count > 1 else ()
        yield network(bench, 40, count)


def estimators(bench: Bench, columns: int, count: int) -> Iterator[Race]:
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(2000, columns))).add_prefix("c")
    coded = list(x.columns[: columns // 3])
    x[coded] = random.integers(0, 6, (len(x), len(coded))).astype(float)  # shap takes no strings
    y = np.sin(x.iloc[:, -1] * x.iloc[:, -2]) + x.to_numpy() @ random.normal(size=columns)
    encode = make_column_transformer((OneHotEncoder(), coded), remainder=StandardScaler(), sparse_threshold=0)
    trees = HistGradientBoostingRegressor(max_depth=4, early_stopping=False)
    models = {
        "trees": trees.fit(x, y),
        "pipeline": make_pipeline(
            encode, HistGradientBoostingRegressor(max_depth=4, early_stopping=False)
        ).fit(x, y),
    }
    rows, baseline = x[1 : count + 1], x[:1]

    def race(
        method: str, kind: str, explainer: Any, call: dict[str, Any], tolerance: float = 1e-3, **options: Any
    ) -> Race:
        peer = explainer(models[kind] if method == "shap_tree" else models[kind].predict, baseline)
        return Race(
            f"`{method}`",
            f"{kind}, {count} x {columns}",
            "shap",
            lambda: peer(rows, **call).values,
            bench.explaining(models[kind], method, rows, baseline=baseline, background=x, **options),
            count,
            distance=lambda ours, theirs: worst_l2([np.array(ours)], [theirs]),
            tolerance=tolerance,
        )

    evaluations = {"max_evals": ORDERS // 2 * (2 * columns + 1), "silent": True}
    for kind in models:
        if columns <= 14:
            yield race("shapley_exact", kind, shap.ExactExplainer, {"silent": True})
        if columns > 14 or count == 1:  # both sides only estimate, so they agree roughly
            yield race("shapley_sampling", kind, shap.PermutationExplainer, evaluations, 0.15, orders=ORDERS)
    if columns > 14:
        yield race("shap_tree", "trees", shap.TreeExplainer, {"check_additivity": False})


def network(bench: Bench, columns: int, count: int) -> Race:
    model = nn.Sequential(nn.Linear(columns, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))
    x = torch.randn(count, columns, device=bench.device)
    target = x.new_ones(count, dtype=torch.long)
    return Race(
        "`ig`, 32 steps",
        f"MLP, {count} x {columns}",
        "Captum",
        partial(captum_ig, model.requires_grad_(False).to(bench.device), x, target),
        bench.explaining(model, "ig", x, target),
        count,
        (1024, 4096, 16_384),
        floor=floor(partial(model, x), bench.device, 2 * 32),
    )
