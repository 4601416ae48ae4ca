"""Tables as people save them, and suites on them."""

import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import xaibench
from tests.tables import loans
from xaibench import InputError
from xaibench.core.rows import frame_of
from xaibench.modalities.canvas import AGAINST, FOR
from xaibench.modalities.table import datasets, draw

CLEAN = "amount,job,opened,label\n1234.5,clerk,2021-03-04,good\n,nurse,2020-12-31,bad\n-0.25,clerk,,good\n"


def read(path, **options):
    samples = datasets.table_file(path=Path(path), **options)
    return frame_of(sample.data for sample in samples), [sample.label for sample in samples]


def written(text, **options):
    Path("table.csv").write_text(text, encoding="utf-8")
    return read("table.csv", **options)


def assert_clean(frame, labels):
    expected = {
        "amount": [1234.5, np.nan, -0.25],
        "job": ["clerk", "nurse", "clerk"],
        "opened": pd.to_datetime(["2021-03-04", "2020-12-31", None]),
    }
    pd.testing.assert_frame_equal(frame, pd.DataFrame(expected), check_dtype=False)
    assert labels == ["good", "bad", "good"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        "Loans, by branch, 2021-22\n" + CLEAN,
        CLEAN.replace("-0.25", "0.25-") + "Total,,,\n",
        "\ufeffLoans, by branch\n\n" + CLEAN.replace("\n", "\r\n,,,\r\n"),
        "amount;job;opened;Label\n1.234,5;clerk;04.03.2021;Good\nNA;nurse;31.12.2020;BAD\n-0,25;clerk;;good\n",
        ',amount,job,opened,label\n0,"$1,234.50",Clerk,3/4/2021,good\n1,?,nurse,12/31/2020,bad\n2,-25%,clerk,-,good\n',
        "amount | job | opened | label\n1234.5 | clerk | 4 Mar 2021 | good\n"
        " | nurse | Dec 31, 2020 | bad\n(0.25) | clerk | | good",
    ],
)
def test_every_spelling_gives_the_same_table(text):
    assert_clean(*written(text))


def test_commas_in_every_cell_do_not_outvote_semicolons():
    frame, labels = written("Price, EUR;Weight, kg; LABEL \n1,5;2,5;a\n3,5;4,5;b\n")
    assert frame.to_dict("list") == {"Price, EUR": [1.5, 3.5], "Weight, kg": [2.5, 4.5]}
    assert labels == ["a", "b"]


def test_excel_and_parquet_give_the_same_table():
    frame = pd.read_csv(io.StringIO(CLEAN), parse_dates=["opened"])
    frame.to_parquet("table.parquet")
    with pd.ExcelWriter("table.xlsx") as book:
        pd.DataFrame([["Notes"], ["Exported today"]]).to_excel(book, sheet_name="Cover", index=False)
        pd.DataFrame([["Loans"]]).to_excel(book, header=False, index=False)
        frame.to_excel(book, startrow=2, startcol=1)
    assert_clean(*read("table.parquet"))
    assert_clean(*read("table.xlsx"))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ('a,label\n"1,234",x\n5,y\n', {}, r"csv:2: '1,234' in the column 'a' is ambiguous: set `decimal`"),
        ("a,label\n01/02/2024,x\n03/04/2024,y\n", {}, "set `day_first`"),
        ("a,label\n" + "1,x\n" * 9 + "l2,y\n", {}, r"csv:11: 'l2' in the column 'a' is no number"),
        ("a,label\nkg,\n1.5,x\n2.5,y\n", {}, "csv:2: 'kg' in the column 'a' is no number"),
        ("1,2.5,3\n4,5,6\n", {}, "name the columns with `header`"),
        ("a,a,label\n1,2,x\n", {}, "repeats 'a'"),
        ("a,b,label\n" + "1,2,x\n" * 3 + "1,2,3,y\n", {}, "csv:5: the row has 4 cells"),
        (
            "id,a,label\n" + "".join(f"{n},{n % 3},x\n" for n in range(30)),
            {},
            "'id' names or numbers the rows",
        ),
        ("n,a,label\n" + "".join(f"{n * 7 % 61},{n % 3},x\n" for n in range(30)), {}, "'n' names or numbers"),
        ("a,label\n13/02/2024,x\n02/13/2024,y\n", {}, "another order of day and month"),
        (CLEAN, {"label_column": "lable"}, "did you mean 'label'"),
        (CLEAN, {"task": "regression"}, "holds no numbers"),
        ("a,label\n", {}, "holds no rows"),
        ("a,b,label\nu,v,w,x\n1,2,x\n", {}, "csv:2: the row has 4 cells"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(text, options, message):
    with pytest.raises(InputError, match=message):
        written(text, **options)


def test_a_table_beyond_the_limits_is_refused_before_its_cells_are_read(monkeypatch):
    monkeypatch.delattr(datasets, "typed")
    with pytest.raises(InputError, match="1 to 5,000 columns, not 1 and 5001"):
        written(",".join(f"c{at}" for at in range(5001)) + "\n" + "1," * 5000 + "1")
    os.truncate("table.csv", 2**28 + 1)
    with pytest.raises(InputError, match="larger than 256 MiB"):
        read("table.csv")


def test_options_settle_what_is_unclear():
    options = {
        "header": ["n", "day", "zip", "id", "y"],
        "ignore": ["id"],
        "categorical": ["zip"],
        "label_column": "y",
    }
    frame, labels = written(
        "1.234;01/02/2024;7;a;1,5\n2.000;03/04/2024;9;b;2\n", decimal=",", day_first=True, **options
    )
    assert frame["n"].tolist() == [1234, 2000] and frame["day"].dt.month.tolist() == [2, 4]
    assert (
        list(frame.columns) == ["n", "day", "zip"]
        and frame["zip"].dtype == "category"
        and labels == [1.5, 2.0]
    )


@pytest.mark.parametrize("label", ["class", "risk"])
def test_the_built_in_models_learn_a_file_and_are_explained(label, command):
    frame, labels, risk = loans(400)
    frame.rename(columns={"job": "<b>job"}).assign(label=labels if label == "class" else risk).to_csv(
        "loans.csv"
    )
    Path("loans.yaml").write_text(
        "{datasets: [{name: table_file, path: loans.csv, categorical: [branch]}], samples: 12,"
        " models: [mlp, linear, {name: gbm, trees: 30}], methods: [ig, shapley_exact, shap_tree],"
        " metrics: [{name: fidelity, fill: shuffle}, shapley_error]}"
    )
    status, output = command("run", "loans.yaml", "--no-track")
    assert status == 0, output
    result = xaibench.Result.load("results/loans")
    for facts, board in result.boards():
        figures = facts["quality"]["classifiers"]["model"]
        assert figures["accuracy" if label == "class" else "r2"] > 0.7 and facts["modality"] == "table"
        means = board.leaderboard.set_index(["metric", "method"])["mean"]
        assert means["fidelity", "shapley_exact"] > means["fidelity", "random"]
        assert np.isnan(means["fidelity", "ig"]) == (facts["model"] == "gbm")
        assert board.picture("shapley_exact", "") and len(board.pictured) == 4
        if facts["model"] == "linear":
            assert means["shapley_error", "ig"] < 0.01
    assert "Computed: nothing" in command("run", "loans.yaml", "--no-track", "--methods", "shapley_exact")[1]
    assert command("explain", "linear", "--dataset", "loans.csv", "--methods", "ig")[0] == 0


def test_a_changed_estimator_is_not_taken_from_the_cache():
    import joblib
    from sklearn.tree import DecisionTreeRegressor

    frame, _, risk = loans()
    frame.drop(columns="job").assign(label=risk).to_parquet("loans.parquet")
    Path("mine.py").write_text("import joblib\n\ndef load():\n    return joblib.load('tree.joblib')\n")
    Path("s.yaml").write_text(
        "{datasets: [{name: table_file, path: loans.parquet}], models: [mine.py:load], samples: 3,"
        " methods: [occlusion], metrics: [fidelity]}"
    )
    tree, computed = DecisionTreeRegressor(max_depth=4).fit(frame[["debt", "age"]], risk), []
    for change in (0, 0, 1):
        tree.tree_.value[-1] += change  # a leaf that few rows reach
        joblib.dump(tree, "tree.joblib")
        computed.append(xaibench.run("s.yaml", track=False).manifest["boards"][0]["computed"])
    assert list(map(bool, computed)) == [True, False, True]


def run_on(test, train, model="linear"):
    test.to_csv("test.csv", index=False)
    train.to_csv("train.csv", index=False)
    Path("s.yaml").write_text(
        "{datasets: [{name: table_file, path: test.csv, train: {name: table_file, path: train.csv}}],"
        f" models: [{model}], samples: 3, methods: [occlusion], metrics: [fidelity]}}"
    )
    result = xaibench.run("s.yaml", track=False)
    assert not result.failed
    return result.manifest["boards"][0]


def test_copied_rows_never_reach_the_test_split_but_rows_that_are_equal_by_chance_do():
    frame, labels, _ = loans(300)
    frame = frame.assign(label=labels)
    quality = run_on(frame[100:][::-1], frame[:200])["quality"]
    assert quality["train"] - 100 <= quality["repeats"] == 200 - quality["test"] > 60
    few = frame[["job", "branch", "label"]]
    assert run_on(few[200:], few[:200])["quality"]["test"] == 100


def test_a_test_file_is_read_as_its_training_file_is():
    grades = pd.DataFrame({"grade": ["1", "2", "X"] * 20, "label": ["a", "b", "c"] * 20})
    assert run_on(grades[grades["grade"] != "X"][:8], grades)["accuracy"] == 1
    frame, _, risk = loans()
    whole = frame.assign(label=(100 * risk).round())
    assert run_on(whole[:9], whole[9:])["quality"]["classifiers"]["model"]["r2"] > 0.5
    assert run_on(frame[:9], whole[9:])["regression"]


def test_a_suite_takes_an_estimator_that_takes_no_gaps():
    from sklearn.linear_model import Ridge

    frame, _, risk = loans()
    frame = frame[["debt", "branch"]]
    xaibench.model("ridge")(lambda: Ridge().fit(frame, risk))
    assert run_on(frame[:9], frame[9:], "ridge")["regression"]


def test_a_spreadsheets_numbers_are_never_thousands():
    pd.DataFrame({"a": [1.234, 2.345], "b": ["1,5", "2,5"], "c": ["3,5", "4,5"]}).to_excel("table.xlsx")
    with pytest.raises(InputError, match="no number"):
        read("table.xlsx")


def test_bars_have_the_scores_lengths_and_colours():
    png = draw.bars(["up", "down"], np.array([1.5, "a"], object), np.array([3.0, -1.0]))
    pixels = np.asarray(Image.open(io.BytesIO(png)))
    red, blue = ((pixels == colour).all(2).sum() for colour in (FOR, AGAINST))
    assert red / blue == pytest.approx(3, abs=0.1)


def test_uci_tables(data):
    adult, german = datasets.adult(data / "adult"), datasets.german_credit(data / "german_credit")
    frame = adult[0].data.table.frame
    assert frame.shape == (48_842, 14) and frame.isna().any(axis=1).sum() == 3620  # as adult.names says
    assert {sample.label for sample in adult} == {"<=50k", ">50k"}
    assert sum(sample.split == "train" for sample in adult) == 32_561
    assert sum(sample.label == "bad" for sample in german) == 300
    assert german[0].data.table.frame.select_dtypes("number").shape == (1000, 7)
