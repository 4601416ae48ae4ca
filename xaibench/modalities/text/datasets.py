"""Text data sets."""

import html
import random
import re
from collections import defaultdict
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from xaibench.core.data import Sample, Text
from xaibench.core.parameters import Count
from xaibench.core.registry import dataset
from xaibench.modalities.download import find_file, locate
from xaibench.modalities.records import naming, read_records
from xaibench.modalities.text.files import read_marks, read_texts
from xaibench.modalities.text.tokens import text_of, whole_texts

SST2 = "https://dl.fbaipublicfiles.com/glue/data/SST-2.zip"
AMAZON = "https://www.kaggle.com/datasets/snap/amazon-fine-food-reviews"
GITHUB = "https://raw.githubusercontent.com"
RUSSIAN = f"{GITHUB}/AAndreevich/NLP_PyTorch_MultyClass/c065e4229e437577df7461d8c2a96b38d5cd1c52/Reviews.csv"
RATIONALES = (
    f"{GITHUB}/terne/Being_Right_for_Whose_Right_Reasons/8fa3b888992a01f093871bbcdd650dd9f8a741c9/data/SST/"
)
RATIONALE_FILES = [f"{group}_processed.csv" for group in ("BO", "BY", "LO", "LY", "WO", "WY")]
KEYWORDS = {"positive": "good great fine lovely superb", "negative": "bad awful poor dull weak"}
FILLERS = "the a film plot cast was is and with its story end scene music long new old quite very today"


@dataset("text_file")
def text_file(
    *,
    path: Path,
    text_column: str = "text",
    label_column: str | None = None,
    pair_column: str | None = None,
    split_column: str | None = None,
    rationale_column: str | None = None,
    labels: bool = True,
) -> list[Sample]:
    """Your CSV, TSV or JSON Lines file at `path`, with a text per row, in any language."""
    with naming("text_file", path, "text"):
        samples = read_texts(
            path, text_column, label_column, pair=pair_column, split=split_column, rationale=rationale_column
        )
    return samples if labels else [replace(sample, label=None) for sample in samples]


@dataset("sentences")
def sentences() -> list[Sample]:
    """Shipped sentences about films, with model-labelled sentiment and rationales."""
    samples = read_texts(Path(__file__).with_name("sentences.tsv"), "text", "label")
    starred = whole_texts(samples)
    texts = (Text(s.replace("*", ""), rationale=["*" in word for word in s.split()]) for s in starred)
    return [replace(sample, data=text) for sample, text in zip(samples, texts, strict=True)]


@dataset("keywords")
def keywords(*, size: Count = 3000) -> list[Sample]:
    """Generated texts whose class follows from one keyword, which a "not" before it reverses."""
    samples = []
    for number in range(size):
        phrases = [[word] for word in random.choices(FILLERS.split(), k=random.randint(7, 10))]
        if random.random() < 0.5:  # one that reverses nothing
            random.choice(phrases).insert(0, "not")
        label, cue = random.choice([*KEYWORDS, *KEYWORDS, "neutral"]), []
        if label in KEYWORDS:
            polarity = random.choice([label, *KEYWORDS])
            cue = ["not"] * (polarity != label) + [random.choice(KEYWORDS[polarity].split())]
        phrases.insert(random.randrange(len(phrases) + 1), cue)
        marks = [phrase is cue for phrase in phrases for _ in phrase]
        samples.append(Sample(str(number), Text(" ".join(chain(*phrases)), rationale=marks), label))
    return samples


@dataset("sst2", locates=True)
def sst2(folder: Path) -> list[Sample]:
    """SST-2 as in GLUE: film review phrases to train on, and the 872 development sentences."""
    train, dev = locate("sst2", folder, ["SST-2/train.tsv", "SST-2/dev.tsv"], SST2)
    names = {"0": "negative", "1": "positive"}
    return [
        Sample(
            f"{name}-{sample.id}", sample.data, names[str(sample.label)], "test" if path is dev else "train"
        )
        for name, path in (("train", train), ("dev", dev))
        for sample in read_texts(path, "sentence", "label")
    ]


@dataset("sst_rationales", locates=True)
def sst_rationales(folder: Path) -> list[Sample]:
    """SST sentences outside SST-2's training split, with crowd workers' rationales."""
    merged = find_file(folder, "rationales.csv")
    downloads = (locate("sst_rationales", folder, [name], RATIONALES + name)[0] for name in RATIONALE_FILES)
    paths = [merged] if merged else list(downloads)
    columns = ["text_id", "sentence", "original_label", "label", "sst2_split", "rationale_binary"]
    votes = defaultdict(list)
    for _, row in (record for path in paths for record in read_records(path, columns)):
        # A worker who chose another label marked the words for that one.
        if row["sst2_split"] != "train" and row["label"] == row["original_label"]:
            votes[row["text_id"], row["sentence"], row["label"]].append(read_marks(row["rationale_binary"]))
    return [
        Sample(name, Text(text, rationale=(np.mean(marks, 0) >= 0.5).tolist()), label, "test")
        for (name, text, label), marks in votes.items()
    ]


@dataset("amazon_food", locates=True)
def amazon_food(folder: Path) -> list[Sample]:
    """Amazon Fine Food reviews with their 1 to 5 stars, from Kaggle's Reviews.csv."""
    (path,) = locate("amazon_food", folder, ["Reviews.csv"], AMAZON, login=True)
    return [
        replace(sample, data=_without_markup(text_of(sample))) for sample in read_texts(path, "Text", "Score")
    ]


@dataset("ru_reviews", locates=True)
def ru_reviews(folder: Path) -> list[Sample]:
    """Russian reviews of a banking app, with their 1 to 5 stars."""
    (path,) = locate("ru_reviews", folder, ["reviews.csv"], RUSSIAN)
    return read_texts(path, "Content", "Rating")


def _without_markup(review: Text) -> Text:
    return Text(" ".join(html.unescape(re.sub(r"</?(br|a|p|span)\b[^>]*>", " ", review.text)).split()))
