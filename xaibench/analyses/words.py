"""Vocabulary importance: what each word does for each class, on average over its occurrences."""

from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure

from xaibench.analyses.result import Analysis
from xaibench.analyses.study import Dataset, Model, Study, open_study, words_of
from xaibench.core.parameters import Count
from xaibench.core.probe import Probe
from xaibench.errors import InputError
from xaibench.harness.scoring.evaluate import attribute
from xaibench.harness.settings.choice import Spec
from xaibench.harness.settings.validation import Place, validate
from xaibench.modalities.canvas import AGAINST, FOR

SHOWN_WORDS, SHOWN_CLASSES = 10, 12


def vocabulary(
    model: Model,
    dataset: Dataset = None,
    *,
    method: Spec = "deep_shap",
    samples: int = 500,
    min_count: int = 5,
    position_correction: bool = True,
    **settings: Any,
) -> Analysis:
    """Each word's mean score per class, over at least `min_count` occurrences.

    With `position_correction`, a score is first divided by the mean absolute score at its position.
    """
    check_count(min_count)
    with open_study([model], dataset, [method], samples=samples, **settings) as study:
        scores = occurrences(study)
        table, weights = importance(scores, min_count, position_correction), position_weights(scores)
        table["class"] = table["class"].map(study.boards[0].class_name)
        summary = pd.DataFrame(
            {"class": name, "for": " ".join(favoured["word"]), "against": " ".join(opposed["word"])}
            for name, (favoured, opposed) in _extremes(table).items()
        )
        positions = weights.rename("weight").reset_index()
        return Analysis(
            "vocabulary", table, summary, _figure(table, weights), study.remarks, {"positions": positions}
        )


def check_count(min_count: object) -> None:
    validate({"min_count": min_count}, {"min_count": (Count, ...)}, Place(), "argument")


def occurrences(study: Study) -> pd.DataFrame:
    """`sample, class, position, word, score` for every word of every text, and every class."""
    (board,), (method,) = study.boards, study.methods
    if method.entry.classless:
        raise InputError(f"{method.label} gives one map for all classes, so it ties no word to a class")

    def explain(probe: Probe) -> list[pd.DataFrame]:
        maps = [
            probe.pool(attribute(method, probe.explaining(torch.full_like(probe.target, index)))).cpu()
            for index in range(probe.engine.class_count)
        ]
        return [
            pd.DataFrame(
                [
                    (sample, index, position, word.lower(), score)
                    for index, scores in enumerate(maps)
                    for position, (word, score) in enumerate(zip(words, scores[row].tolist(), strict=False))
                ],
                columns=["sample", "class", "position", "word", "score"],
            )
            for row, (sample, words) in enumerate(zip(probe.batch.ids, words_of(probe), strict=True))
        ]

    return pd.concat(study.each(board, explain), ignore_index=True)


def position_weights(scores: pd.DataFrame) -> pd.Series:
    return scores["score"].abs().groupby(scores["position"]).mean()


def importance(scores: pd.DataFrame, min_count: int, position_correction: bool) -> pd.DataFrame:
    """By class, the most favourable word first."""
    values = scores["score"]
    if position_correction:
        values = (values / scores["position"].map(position_weights(scores))).fillna(0)
    parts = pd.DataFrame(
        {"importance": values, "positive": values.clip(lower=0), "negative": values.clip(upper=0)}
    )
    groups = parts.groupby([scores["class"], scores["word"]])
    table = groups.mean().assign(count=groups.size()).query("count >= @min_count").reset_index()
    if table.empty:
        raise InputError(f"no word occurs {min_count} times; lower min_count, or use more samples")
    table["polarity"] = table["importance"] / (table["positive"] - table["negative"])
    return table.sort_values(["class", "importance"], ascending=[True, False], ignore_index=True)


def _extremes(table: pd.DataFrame) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
    return {
        name: (
            rows.query("importance > 0").head(SHOWN_WORDS),
            rows[::-1].query("importance < 0").head(SHOWN_WORDS),
        )
        for name, rows in table.groupby("class", sort=False)
    }


def _figure(table: pd.DataFrame, weights: pd.Series) -> Figure:
    extremes = list(_extremes(table).items())[:SHOWN_CLASSES]
    figure = Figure(figsize=(max(7, 2.5 * len(extremes)), 6.5), layout="constrained")
    grid = figure.add_gridspec(2, height_ratios=[3, 1])
    top, bottom = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    for axes, (name, (favoured, opposed)) in zip(top.subplots(1, len(extremes)), extremes, strict=True):
        rows = pd.concat([opposed, favoured[::-1]])
        axes.barh(range(len(rows)), rows["positive"], color=f"#{bytes(FOR).hex()}", tick_label=rows["word"])
        axes.barh(range(len(rows)), rows["negative"], color=f"#{bytes(AGAINST).hex()}")
        axes.set(title=name, xlabel="against · for")
    axes = bottom.subplots()
    axes.plot(weights, color="black")
    axes.set(xlabel="position in the text", ylabel="mean |score|", ylim=0)
    return figure
