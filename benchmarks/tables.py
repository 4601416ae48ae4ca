"""Times methods on tables against shap and Captum, for the same model, baseline and number of model calls."""

import argparse
import warnings
from collections.abc import Callable, Iterator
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

import xaibench
from benchmarks.peers import captum_ig
from benchmarks.timing import heading, in_turn, row, seconds
from xaibench.harness.environment import hardware

Work = tuple[str, str, Callable[[], Any], Callable[[], Any], Callable[[], Any] | None]
"""What is timed and on which model; the peer; xaibench; and the exact values, if both only estimate them."""
ORDERS = 16


def estimators(columns: int, count: int) -> Iterator[Work]:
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
    for kind, model in models.items():

        def ours(name: str, model: Any = model, **options: Any) -> Callable[[], Any]:
            return partial(xaibench.Explainer(model, name, baseline=baseline, background=x, **options), rows)

        def values(explainer: Any, **options: Any) -> Callable[[], Any]:
            return lambda: explainer(rows, **options).values

        name = f"{kind}, {columns} columns"
        if columns <= 14:
            yield (
                "shapley_exact",
                name,
                values(shap.ExactExplainer(model.predict, baseline), silent=True),
                ours("shapley_exact"),
                None,
            )
        permutations = shap.PermutationExplainer(model.predict, baseline)
        peer = values(permutations, max_evals=ORDERS // 2 * (2 * columns + 1), silent=True)
        yield (
            "shapley_sampling",
            name,
            peer,
            ours("shapley_sampling", orders=ORDERS),
            ours("shapley_sampling", orders=16 * ORDERS),
        )
        if kind == "trees":
            yield (
                "shap_tree",
                name,
                values(shap.TreeExplainer(model, baseline), check_additivity=False),
                ours("shap_tree"),
                None,
            )


def networks(columns: int, count: int) -> Iterator[Work]:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(columns, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))
    x, target = torch.randn(count, columns), torch.ones(count, dtype=torch.long)
    peers = [
        partial(captum_ig, model.requires_grad_(False), x, target, chunk)
        for chunk in (1024, 4096, 16_384, 65_536)
    ]
    best = min(peers, key=lambda peer: min(seconds(peer), seconds(peer)))
    yield (
        "ig",
        f"MLP, {columns} columns",
        best,
        partial(xaibench.Explainer(model, "ig", device="cpu"), x, target),
        None,
    )


def distance(actual: Any, expected: Any) -> float:
    return float(np.linalg.norm(np.asarray(actual) - np.asarray(expected)) / np.linalg.norm(expected))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="1,200")
    parser.add_argument("--columns", default="10,40")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{hardware(torch.device('cpu'))}. Milliseconds per call.")
    heading("Work", "Model", "Rows", "Peer", "xaibench", "Ratio", "L2")
    for count in map(int, options.rows.split(",")):
        for columns in map(int, options.columns.split(",")):
            for work, model, peer, ours, exact in (*estimators(columns, count), *networks(columns, count)):
                theirs, own = peer(), ours()
                errors = (
                    [distance(side, exact()) for side in (theirs, own)] if exact else [distance(own, theirs)]
                )
                slow, fast = in_turn([peer, ours], options.repeats)
                times = f"{1000 * slow:.3g}", f"{1000 * fast:.3g}", f"{slow / fast:.1f}x"
                row(work, model, str(count), *times, " / ".join(f"{error:.2%}" for error in errors))


if __name__ == "__main__":
    main()
