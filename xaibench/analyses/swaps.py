"""The word-swap attack, with the texts before and after."""

from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from xaibench.analyses.result import Analysis
from xaibench.analyses.study import Dataset, Model, example, open_study, outcome, texts_of
from xaibench.analyses.words import check_count, importance, occurrences
from xaibench.core.probe import Probe
from xaibench.errors import InputError, NotApplicable
from xaibench.harness.scoring.board import Board
from xaibench.harness.settings.choice import Spec
from xaibench.metrics.order import places
from xaibench.metrics.swap import swaps_needed
from xaibench.modalities.text.modality import Vocabulary
from xaibench.modalities.text.tokens import Tokenizer

BUDGETS = (1, 2, 3, 5, 10)


def word_swaps(
    model: Model,
    dataset: Dataset = None,
    *,
    method: Spec = "lrp",
    samples: int = 200,
    min_count: int = 3,
    **settings: Any,
) -> Analysis:
    """Replace words by those that the vocabulary table ties to the runner-up, until the prediction flips.

    Each text is attacked twice: top words first, by `method`, and in a random order.
    """
    check_count(min_count)
    with open_study([model], dataset, [method], samples=samples, **settings) as study:
        (board,), scores = study.boards, occurrences(study)
        by_text = dict(list(scores.groupby(["sample", "class"])["score"]))
        texts = texts_of(example(board))
        texts = replace(texts, vocabulary=_vocabulary(importance(scores, min_count, True), texts.tokenizer))

        def attack(probe: Probe) -> list[list[dict[str, Any]]]:
            probe = replace(probe, batch=replace(probe.batch, modality=texts))
            keys = list(zip(probe.batch.ids, probe.target.tolist(), strict=True))
            if any(key not in by_text for key in keys):
                raise NotApplicable("the method gave no scores to attack by")
            own = torch.nn.utils.rnn.pad_sequence([torch.tensor(by_text[key].tolist()) for key in keys], True)
            orders = {study.methods[0].label: own.to(probe.x), "random order": probe.noise("random")}
            attacks = [_attack(board, probe, name, places(probe, order)) for name, order in orders.items()]
            return [list(both) for both in zip(*attacks, strict=True)]

        table = pd.DataFrame([row for both in study.each(board, attack) for row in both]).astype(
            {"swaps": "Int64"}
        )
        summary = pd.DataFrame(
            {
                "order": name,
                "texts": len(swaps),
                **{f"flipped by {budget}": _flip_rate(swaps, budget) for budget in BUDGETS},
                "flipped at all": swaps.notna().mean(),
                "mean swaps to flip": swaps.mean(),
            }
            for name, swaps in table.groupby("order", sort=False)["swaps"]
        )
        return Analysis("swaps", table, summary, _figure(table), study.remarks)


def _vocabulary(table: pd.DataFrame, tokenizer: Tokenizer) -> Vocabulary:
    """Of the table's words, those that the model knows as one token."""
    scores = table.pivot(index="word", columns="class", values="importance")
    pieces = {word: tokenizer.ids(word) for word in scores.index if word.isalpha()}
    known = {
        word: ids[0]
        for word, ids in pieces.items()
        if len(ids) == 1 and ids[0] not in tokenizer.special.values()
    }
    if not known:
        raise InputError("the vocabulary table has no word to swap in; lower min_count, or use more samples")
    return torch.tensor(list(known.values())), torch.tensor(scores.loc[list(known)].to_numpy())


def _attack(board: Board, probe: Probe, name: str, order: Tensor) -> list[dict[str, Any]]:
    needed, batch = swaps_needed(probe, order), probe.batch
    kept = order >= needed.nan_to_num(0)[:, None]
    after = probe.filled("swap").masked(kept[:, None], "prediction")[:, 0].tolist()
    texts, rows = texts_of(probe), []
    words = texts.substitutes(probe.classes, torch.arange(batch.width).to(order).expand_as(order)).tolist()
    for row, tokens in enumerate(batch.sources or []):
        swapped = {at: texts.tokenizer.word(words[row][at]) for at in (~kept[row]).nonzero()[:, 0].tolist()}
        text = tokens.rewritten(batch.setting, swapped)
        rows.append(
            {
                "sample": batch.ids[row],
                "order": name,
                "swaps": len(swapped) or None,
                "class_before": board.class_name(int(probe.target[row])),
                "class_after": board.class_name(outcome(probe, text, after[row])) if swapped else None,
                "before": tokens.text.whole,
                "after": text.whole if swapped else None,
            }
        )
    return rows


def _flip_rate(swaps: pd.Series, budget: int) -> float:
    return (swaps <= budget).sum() / len(swaps)


def _figure(table: pd.DataFrame) -> Figure:
    figure, budgets = Figure(figsize=(6, 4), layout="constrained"), range(max(BUDGETS) + 1)
    axes = figure.subplots()
    for name, swaps in table.groupby("order", sort=False)["swaps"]:
        axes.plot(budgets, [_flip_rate(swaps, budget) for budget in budgets], marker="o", label=name)
    axes.set(xlabel="words swapped, at most", ylabel="share of predictions flipped", ylim=(0, 1.02))
    axes.legend()
    return figure
