"""Reading texts as people save them, and finding or downloading public data sets."""

import gzip
import json
import zipfile

import pytest
import torch

from tests.conftest import save_image
from tests.texts import save_rows
from xaibench import InputError, Sample, Text
from xaibench.errors import NotApplicable
from xaibench.harness.planning.splits import divide
from xaibench.harness.running.gallery import read_inputs
from xaibench.modalities.content import content_digest
from xaibench.modalities.text import datasets
from xaibench.modalities.text.datasets import text_file
from xaibench.modalities.text.vectors import read_vectors
from xaibench.modalities.text.words import words

ROWS = [
    {"text": 'Очень "удобно", да; нет', "label": "5"},
    {"text": "two\nlines | and\ta tab", "label": "1"},
    {"text": "NA", "label": "5"},
]


def read(path, **options):
    return [{"text": sample.data.text, "label": sample.label} for sample in text_file(path=path, **options)]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("before", ["", "\ufeff", "Reviews, 2026\n\n", "Text, with stars\n"])
def test_delimited_files_give_the_same_texts(separator, before, tmp_path):
    spelled = [{" Text": row["text"], "LABEL": row["label"] + ",0"} for row in ROWS]
    path = save_rows(tmp_path / "a.CSV", spelled, delimiter=separator)
    path.write_bytes(before.encode() + path.read_bytes() + f"\r\n{separator}\r\n".encode())
    assert read(path) == ROWS


def test_joined_files_from_two_systems(tmp_path):
    path = tmp_path / "données.csv"
    path.write_text("text,label\na,\xe9lev\xe9\ntext,label\nb,e\u0301leve\u0301\n", encoding="utf-8")
    assert read(path) == [{"text": "a", "label": "élevé"}, {"text": "b", "label": "élevé"}]


def test_a_missing_or_legacy_file_is_named_as_such(tmp_path):
    with pytest.raises(InputError, match=r"there is no file .*a\.csv$"):
        read(tmp_path / "a.csv")
    (tmp_path / "a.csv").write_bytes("text\nfine\ncafé\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"a\.csv:3: it is not UTF-8"):
        read(tmp_path / "a.csv")


def test_a_text_beyond_the_limit_is_refused_before_it_is_tokenized():
    assert content_digest(Text("a" * 10**6))
    with pytest.raises(NotApplicable, match="longer than 1,000,000 characters"):
        content_digest(Text("a" * (10**6 + 1)))


def test_json_lines_and_gzip(tmp_path):
    lines = "\n\n".join(json.dumps({"Text": row["text"], "label": float(row["label"])}) for row in ROWS)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    assert read(tmp_path / "a.jsonl.gz") == ROWS


@pytest.mark.parametrize("texts", [['"Great" film', "dull"], ['"it opens', "in between", 'and closes"']])
def test_quotes_in_an_unquoted_tsv_are_text(texts, tmp_path):
    (tmp_path / "a.tsv").write_text("text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts))
    assert [row["text"] for row in read(tmp_path / "a.tsv")] == texts


def test_pairs_splits_and_rationales(tmp_path):
    rows = [{"a": "good film", "b": "yes", "Split": "Dev", "why": "[1, 0, 0]"}]
    path = save_rows(tmp_path / "a.csv", rows)
    (sample,) = text_file(path=path, text_column="a", pair_column="b", rationale_column="why")
    assert sample == Sample("1", Text("good film", "yes", [1, 0, 0]), None, "test")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("texts,label\na,b", {}, "did you mean 'texts'"),
        ("text,label\na,b", {"label_column": "stars"}, "unknown column 'stars'"),
        ("text,label\nfine,1\ngood, not great,2", {}, "a.csv:3: the row has 3 cells"),
        ('text,label\n"open,1\nnext,2', {}, "a.csv:2: a quoted cell"),
        ("text,label,split\na,b,trian", {}, "a.csv:2: unknown split 'trian'"),
        ("text,why\na b,1 0 0", {"rationale_column": "why"}, "a.csv:2: the rationale has 3 marks"),
        ("text,label\n", {}, "no rows"),
        ('{"text": {"0": "a"}}', {}, "holds a dict, not one value"),
        ('{"text": "a"}\n[1]', {}, "a.csv:2: each line must be one JSON object"),
    ],
)
def test_bad_files_name_the_place(content, options, message, tmp_path):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.csv", **options)


def test_explain_takes_the_current_folder_as_a_folder(tmp_path):
    save_image(tmp_path / "a.png")
    assert [sample.id for sample in read_inputs(["."])] == ["a.png"]


def test_words_in_any_script():
    assert words("Don't, Ёж 好看 👍🏽 नमस्ते") == ["don't", ",", "ёж", "好", "看", "👍🏽", "नमस्ते"]


def test_no_text_is_in_both_splits():
    samples = [
        Sample(str(at), Text(f"Text  {at % 200}" if at % 3 else f"text {at % 200} "), "a")
        for at in range(600)
    ]
    splits = divide(samples, 0, to_train=True)
    train, test = ({sample.data.text.split()[1] for sample in part} for part in (splits.train, splits.test))
    assert not train & test and len(train | test) == 200 and 25 < len(test) < 55 and splits.repeats == 400
    assert divide(samples, 0, to_train=False).test == samples


def test_vectors_are_read_for_the_wanted_words(tmp_path):
    (tmp_path / "a.vec").write_text("3 2\nGood 9 9 \nother 0 0\ngood 1 -2e-1\n", encoding="utf-8")
    found = read_vectors(tmp_path / "a.vec", {"good", "3"})
    assert list(found) == ["good"] and torch.equal(found["good"], torch.tensor([1, -0.2]))
    (tmp_path / "a.vec").write_text("good 1 2\nbad 1\n")
    with pytest.raises(InputError, match=r"a.vec:2: .*expected 2 finite numbers"):
        read_vectors(tmp_path / "a.vec", {"good", "bad"})


def test_a_public_set_is_downloaded_once_or_its_place_is_named(server, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "SST2", f"{server}/SST-2.zip")
    with pytest.raises(
        InputError, match=r"needs train.tsv, and its download failed .* put it in .*data.sst2"
    ):
        datasets.sst2(tmp_path / "data")
    with zipfile.ZipFile(tmp_path / "site" / "SST-2.zip", "w") as archive:
        for name in ("train", "dev"):
            archive.writestr(f"SST-2/{name}.tsv", f"sentence\tlabel\n{name} text \t1\n")
    expected = [
        Sample("train-1", Text("train text"), "positive", "train"),
        Sample("dev-1", Text("dev text"), "positive", "test"),
    ]
    assert datasets.sst2(tmp_path / "data") == expected
    (tmp_path / "site" / "SST-2.zip").unlink()
    assert datasets.sst2(tmp_path / "data") == expected


def test_a_set_behind_a_login_names_its_file(tmp_path):
    with pytest.raises(InputError, match=r"needs Reviews.csv, which is behind a login"):
        datasets.amazon_food(tmp_path)
    save_rows(tmp_path / "reviews.CSV", [{"Score": 4, "Text": "Tea.<br /><br />Good &amp; hot <3"}])
    assert datasets.amazon_food(tmp_path) == [Sample("1", Text("Tea. Good & hot <3"), "4")]
