"""A small table of loans, with categories and gaps."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def loans(size=200, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 70, size).astype(float),
            "job": random.choice(["clerk", "nurse", "pilot"], size, p=[0.5, 0.3, 0.2]),
            "debt": random.lognormal(7, 1, size).round(2),
            "branch": random.choice([10, 20, 30], size, p=[0.2, 0.6, 0.2]),
        }
    )
    risk = (
        frame["debt"] / 1500 - frame["age"] / 40 + (frame["job"] == "pilot") + 0.3 * random.normal(size=size)
    )
    frame.loc[random.choice(size, size // 10, replace=False), "age"] = np.nan
    return frame, pd.Series(np.where(risk > 0, "bad", "good")), risk


def encoder():
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    return make_column_transformer((OneHotEncoder(), ["job", "branch"]), (numbers, ["debt", "age"]))


def typical(frame):
    return {"age": frame["age"].mean(), "job": "clerk", "debt": frame["debt"].mean(), "branch": 20}
