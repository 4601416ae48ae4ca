"""Methods on tables and estimators, against closed forms, brute force and shap."""

import itertools
import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor
from torch import nn

import xaibench
from tests.networks import initialised, linear
from tests.tables import encoder, loans, typical
from xaibench import Explainer, InputError, NotApplicable

SHAPLEY = ["shapley_exact", "shapley_sampling", "shap_kernel", "shap_partition"]


def by_all_orders(score, row, baseline):
    """Shapley values of a row's columns, by their definition."""
    orders = list(itertools.permutations(row.index))
    steps = [baseline | row[list(order[:k])].to_dict() for order in orders for k in range(len(row) + 1)]
    gains = np.diff(score(pd.DataFrame(steps)[row.index]).reshape(len(orders), -1))
    return pd.DataFrame([dict(zip(*pair, strict=True)) for pair in zip(orders, gains, strict=True)]).mean()[
        row.index
    ]


@pytest.mark.parametrize("name", [*SHAPLEY, "occlusion", "captum_ablation"])
def test_a_linear_estimator_gives_weight_times_difference(name):
    x = np.random.default_rng(0).normal(3, 2, (40, 6))
    model = LinearRegression().fit(x, x @ np.arange(-3.0, 3) - 50)  # a negative output keeps its sign
    maps = Explainer(model, name, background=x)(x[:3])
    np.testing.assert_allclose(maps, model.coef_ * (x[:3] - x.mean(0)), atol=1e-6)


@pytest.mark.parametrize("name", [*SHAPLEY, "ig", "deeplift", "occlusion", "lrp"])
def test_a_linear_network_scores_each_column_once_however_it_is_encoded(name):
    frame, _, _ = loans()
    encode, weight = encoder().fit(frame), torch.randn(1, 9)
    x = encode.transform(frame)
    options = {"rules": [{"rule": "zero"}]} if name == "lrp" else {}
    settings = {
        "preprocess": encode.transform,
        "background": frame,
        "task": "regression",
        "precision": "float32",
    }
    maps = Explainer(linear(weight, torch.ones(1)), name, **settings, **options)(frame[:20])
    terms = weight.numpy() * (x[:20] - x.mean(0) * (name != "lrp"))
    expected = {"age": terms[:, 7:], "job": terms[:, :3], "debt": terms[:, 6:7], "branch": terms[:, 3:6]}
    expected = pd.DataFrame({column: own.sum(1) for column, own in expected.items()})
    pd.testing.assert_frame_equal(maps, expected, check_dtype=False, atol=1e-4)


@pytest.mark.parametrize("mixes", [False, True])
def test_a_pipeline_gets_the_shapley_values_of_its_original_columns(mixes):
    frame, labels, _ = loans()
    model = make_pipeline(encoder(), *[PCA(4)] * mixes, GradientBoostingClassifier(n_estimators=20)).fit(
        frame, labels
    )
    rows = pd.concat([frame[frame["age"].isna()][:1], frame[:2]])
    shuffled = rows[["debt", "job", "branch", "age"]].assign(note="unread")
    maps = Explainer(model, "shapley_exact", background=frame.assign(note=""))(shuffled, target="good")
    assert list(maps.index) == list(rows.index) and not maps["note"].any()
    for at, (_, row) in enumerate(rows.iterrows()):
        expected = by_all_orders(model.decision_function, row, typical(frame))
        np.testing.assert_allclose(maps.iloc[at][row.index], expected, atol=1e-8)


def test_sampled_shapley_values_converge():
    model, x = (
        initialised(nn.Sequential(nn.Linear(10, 16), nn.Tanh(), nn.Linear(16, 3))),
        2 * torch.randn(4, 10),
    )
    exact = Explainer(model, "shapley_exact")(x)
    errors = [
        float((Explainer(model, "shapley_sampling", orders=n)(x) - exact).norm() / exact.norm())
        for n in (4, 64, 1024)
    ]
    assert errors[0] > 2 * errors[1] > 4 * errors[2] and errors[2] < 0.03


@pytest.mark.parametrize("kind", ["forest", "boosted", "gaps", "three classes"])
def test_tree_shap_is_exact_and_generalized_ig_complete(kind):
    frame, labels, risk = loans()
    frame = frame.drop(columns="job")
    model = {
        "forest": lambda: RandomForestClassifier(10, random_state=0).fit(frame, labels),
        "boosted": lambda: GradientBoostingClassifier(n_estimators=20).fit(frame.fillna(0), labels),
        "gaps": lambda: HistGradientBoostingRegressor(max_iter=20).fit(frame, risk),
        "three classes": lambda: RandomForestClassifier(10, random_state=0).fit(
            frame, pd.qcut(risk, 3, labels=False)
        ),
    }[kind]()
    frame = frame.fillna(0) if kind == "boosted" else frame
    exact, tree, path = (
        Explainer(model, name, background=frame)(frame[:60])
        for name in ("shapley_exact", "shap_tree", "generalized_ig")
    )
    pd.testing.assert_frame_equal(tree, exact, atol=1e-5)
    np.testing.assert_allclose(path.sum(axis=1), exact.sum(axis=1), atol=1e-9)


@pytest.mark.parametrize(
    "kind", ["xgboost", "xgboost after a sparse encoder", "lightgbm", "lightgbm's booster"]
)
def test_boosting_libraries_are_explained_by_their_margin(kind):
    library, (frame, labels, _) = pytest.importorskip(re.match("[a-z]+", kind)[0]), loans()
    frame, y, options = (
        frame.dropna(),
        labels[frame["age"].notna()] == "good",
        {"n_estimators": 10, "n_jobs": 1},
    )
    if "sparse" in kind:
        encode = make_column_transformer(
            (OneHotEncoder(), ["job"]), remainder="passthrough", sparse_threshold=1
        )
        model = make_pipeline(encode, library.XGBClassifier(**options)).fit(frame, y)
    else:
        frame = frame.drop(columns="job")
        model = (
            library.XGBClassifier(**options)
            if kind == "xgboost"
            else library.LGBMClassifier(**options, verbose=-1)
        ).fit(frame, y)
    model = model.booster_ if "booster" in kind else model
    margin = partial(model.predict, **{"output_margin" if "xgboost" in kind else "raw_score": True})
    expected = by_all_orders(margin, frame.iloc[0], typical(frame) | {"branch": frame["branch"].mean()})
    for name in ("shapley_exact", "shap_tree", "generalized_ig"):
        scores = Explainer(model, name, background=frame)(frame[:1][frame.columns[::-1]], 1).iloc[0]
        assert scores.sum() == pytest.approx(expected.sum(), abs=1e-4)
        if name == "shapley_exact" or (name == "shap_tree" and "sparse" not in kind):
            np.testing.assert_allclose(scores[expected.index], expected, atol=1e-4)


def test_generalized_ig_credits_the_crossing_and_shares_a_corner():
    grid = np.array(list(itertools.product([0.0, 1], repeat=3)))
    both = DecisionTreeRegressor().fit(grid, 6 * grid[:, 0] * grid[:, 1] + grid[:, 2])  # splits at 0.5
    maps = Explainer(both, "generalized_ig", baseline=0)(
        np.array([[1, 0.7, 0.4], [0.7, 1, 1], [1, 1, 1], [0, 0, 0]])
    )
    np.testing.assert_allclose(maps, [[0, 6, 0], [6, 0, 1], [3, 3, 1], [0, 0, 0]], atol=1e-9)


def test_generalized_ig_is_the_limit_of_small_steps():
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 4))
    model = HistGradientBoostingRegressor(max_iter=5).fit(x, x[:, 0] * x[:, 1] + x[:, 2])
    path = np.linspace(x[0], x[1], 20_000)
    moved = [np.where(np.arange(4) == column, path[1:], path[:-1]) for column in range(4)]
    expected = [(model.predict(step) - model.predict(path[:-1])).sum() for step in moved]
    np.testing.assert_allclose(
        Explainer(model, "generalized_ig", baseline=x[0])(x[1:2])[0], expected, atol=1e-6
    )


def gaussian_pair():
    """Correlation 0.8, and an output that is the first column: the second is worth 0.8 x2 / 2."""
    x = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 1000)
    rows = np.array([[1.0, 1.0], [-0.5, 0.5]])
    second = (0.8 * rows[:, 1] - x[:, 0].mean()) / 2
    return x, rows, np.stack([rows[:, 0] - x[:, 0].mean() - second, second], axis=1)


def test_conditional_shap_meets_the_gaussian_closed_form():
    x, rows, expected = gaussian_pair()
    explain = Explainer(lambda x: x[:, 0], "conditional_shap", background=x, task="regression", draws=512)
    np.testing.assert_allclose(explain(rows), expected, atol=0.04)
    assert torch.equal(explain(rows[1:])[0], explain(rows)[1])


def test_conditional_shap_credits_a_category_that_stands_in_for_a_number():
    job = np.random.default_rng(0).choice(["b", "a", "c"], 600)
    frame = pd.DataFrame(
        {"pay": pd.Series(job).map({"a": 0.0, "b": 5, "c": 10}), "job": job, "luck": np.arange(600.0) % 7}
    )
    row = frame[frame["job"] == "c"][:1]
    for model, settings in [
        (lambda rows: rows["pay"], {}),
        (
            linear([[1.0, 0, 0, 0, 0]]),
            {
                "preprocess": lambda f: np.c_[
                    f["pay"], f["job"].to_numpy(str)[:, None] == ["b", "a", "c"], f["luck"]
                ]
            },
        ),
    ]:
        (scores,) = Explainer(model, "conditional_shap", background=frame, task="regression", **settings)(
            row
        ).to_numpy()
        assert scores[1] > 1.5 and abs(scores[2]) < 0.4 and scores.sum() == pytest.approx(5, abs=0.6)


def test_shapley_regression_meets_the_same_closed_form():
    x, rows, expected = gaussian_pair()
    model = LinearRegression().fit(x, x[:, 0])
    maps = Explainer(model, "shapley_regression", background=x, background_labels=x[:, 0])(rows)
    np.testing.assert_allclose(maps, expected, atol=0.03)
    with pytest.raises(NotApplicable, match="labelled training rows"):
        Explainer(model, "shapley_regression", background=x)(rows)


def test_gradient_methods_do_not_apply_to_an_estimator_and_none_fails():
    frame, labels, _ = loans()
    model = make_pipeline(encoder(), LogisticRegression()).fit(frame, labels)
    names = [item.name for item in xaibench.harness.settings.shipped.listings() if item.kind == "method"]
    metrics = [
        "fidelity",
        "sparsity",
        "occlusion_fidelity",
        "sanity",
        {"name": "max_sensitivity", "draws": 1},
    ]
    result = xaibench.compare(model, frame[:2], names, metrics, background=frame, labels=labels[:2])
    assert not result.failed, set(result.scores["status"])
    statuses = result.scores[result.scores["metric"] == "fidelity"].groupby("method")["status"].first()
    assert all(
        statuses[name].startswith("not applicable")
        for name in ("ig", "lrp", "saliency", "captum_ig", "shap_gradient", "shap_tree")
    )
    assert {statuses[name] for name in ("lime", "occlusion", "conditional_shap", "rise")} == {"ok"}
    assert result.manifest["boards"][0]["accuracy"] == model.score(frame[:2], labels[:2])


def test_regression_fidelity_follows_the_output_and_class_metrics_do_not_apply():
    frame = pd.DataFrame({"a": [3.0], "unread": [9.0], "b": [-1.0]})
    model = LinearRegression().fit(pd.DataFrame({"b": [0, 1, 0], "a": [0, 0, 1]}), [0, 1, 1])
    metrics = [{"name": "fidelity", "steps": 2}, "contrastivity"]
    result = xaibench.score(model, frame, {"true": frame}, metrics, baseline=0, control=False)
    values = result.scores.set_index("metric")
    assert values["value"][["deletion", "insertion"]].tolist() == pytest.approx(
        [0, 2]
    )  # 2, -1, 0 and 0, 3, 2
    assert values["status"]["contrastivity"] == "not applicable: a regression has no classes"


def test_a_function_gets_what_the_caller_passes_and_says_what_it_returns():
    x = torch.tensor([[0.5, -2.0]])
    chance = Explainer(lambda x: x.sum(1).sigmoid(), "occlusion", baseline=0, task="classification")(x, 1)
    torch.testing.assert_close(chance.float(), torch.tensor(-1.5).sigmoid() - x.flip(1).sigmoid())
    with pytest.raises(InputError, match="give its `task`"):
        Explainer(lambda x: x.sum(1), "occlusion", baseline=0)(x)
    with pytest.raises(InputError, match="class labels"):
        Explainer(lambda x: (x[:, 0] > 0) * 2, "occlusion", baseline=0, task="classification")(x)


def test_an_explainer_takes_categories_that_it_has_not_seen():
    frame, _, _ = loans()
    explain = Explainer(lambda rows: rows["job"].str.len(), "occlusion", background=frame, task="regression")
    assert explain(frame[:1].assign(job="nurse"))["job"].tolist() == [0]
    assert explain(frame[:1].assign(job="engineer"))["job"].tolist() == [3]


def test_codes_are_categories_wherever_their_encoder_is():
    frame, labels, risk = loans()
    row, numbers = frame[frame["branch"] == 20][:1], frame[["debt", "branch"]]
    late = make_pipeline(
        SimpleImputer(), make_column_transformer((OneHotEncoder(), [1]), remainder="passthrough"), Ridge()
    )
    for model, columns in [
        (
            CalibratedClassifierCV(make_pipeline(encoder(), LogisticRegression()), cv=2).fit(frame, labels),
            frame.columns,
        ),
        (GridSearchCV(late, {}, cv=2).fit(numbers, risk), numbers.columns),
        (lambda rows: np.c_[rows["debt"], rows["branch"].map({10: 1, 20: 5, 30: 2})], numbers.columns),
    ]:
        scores = Explainer(model, "occlusion", background=frame[columns][:150])(row[columns])
        assert abs(scores["branch"].item()) < 1e-9 < abs(scores["debt"].item())


def test_the_order_of_the_background_does_not_matter():
    x = pd.DataFrame({"a": np.linspace(0, 6, 3000), "b": 0.0})
    for model, name, settings in [
        (lambda rows: rows["a"], "conditional_shap", {}),
        (linear([[1.0, 0]]), "deep_shap", {"baseline": "mean"}),
    ]:
        assert Explainer(model, name, background=x, task="regression", **settings)(x[-1:])[
            "a"
        ].item() == pytest.approx(3, abs=0.2)
    maps = Explainer(linear([[1.0, 0]]), "deep_shap", background=x[["b", "a"]], task="regression")(x[-1:])
    assert maps[0, 0] == pytest.approx(3, abs=0.01)


def test_a_target_is_one_of_the_estimators_classes_and_its_flags_are_numbers():
    frame, labels, _ = loans()
    frame = pd.get_dummies(frame)
    model = RandomForestClassifier(5, random_state=0).fit(frame, labels.map({"bad": 1, "good": 2}))
    explain = Explainer(model, "shap_tree", background=frame)
    pd.testing.assert_frame_equal(explain(frame[:9], model.predict(frame[:9])), explain(frame[:9]))


def test_an_estimator_whose_scores_are_not_its_classes_is_refused():
    x = np.random.default_rng(0).normal(size=(90, 3))
    for model, y, message in [
        (SVC(decision_function_shape="ovo"), x.argmax(1), "highest-scoring"),
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.05), x[:, 0] > 0, "highest-scoring"),
        (RandomForestClassifier(3), x > 0, "several labels"),
    ]:
        with pytest.raises(InputError, match=message):
            Explainer(model.fit(x, y), "occlusion", background=x)(x)


def test_a_permuted_feature_map_keeps_each_score_in_its_column():
    x = torch.tensor([[1.0, 2, 3]])
    maps = Explainer(linear([[1.0, 10, 100]]), "occlusion", features=torch.tensor([2, 0, 1]))(x, 1)
    assert maps.tolist() == [[1, 20, 300]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, f: Explainer(m, "occlusion")(f), "pass training rows as `background`"),
        (
            lambda m, f: Explainer(m, "occlusion", background=f)(f.drop(columns="job")),
            "lacks one of the model's columns",
        ),
        (
            lambda m, f: Explainer(m, "occlusion", background=f[["age"]])(f),
            "lack the column 'job'",
        ),
        (lambda m, f: Explainer(m, "occlusion", background=f)(f, target="god"), "did you mean 'good'"),
        (lambda m, f: Explainer(m, "occlusion", background=f)(f.assign(debt=np.inf)), "infinity"),
        (lambda m, f: Explainer(LinearRegression(), "occlusion", background=f)(f), "not fitted"),
        (
            lambda m, f: Explainer(
                nn.Linear(4, 2),
                "ig",
                background=f,
                preprocess=make_pipeline(encoder(), PCA(4)).fit(f).transform,
            )(f),
            "several columns",
        ),
        (
            lambda m, f: Explainer(nn.Linear(6, 2), "ig", background=f, preprocess=pd.get_dummies)(f),
            "neighbours",
        ),
    ],
)
def test_bad_tables_are_named(call, message):
    frame, labels, _ = loans(60)
    with pytest.raises(InputError, match=message):
        call(make_pipeline(encoder(), LogisticRegression()).fit(frame, labels), frame)
