"""Concept attributes (Guan et al. 2019): does a state keep a word itself, or only its kind?

With p = N(the word's embedding, sigma^2 I), an attribute is a mean of log p, less its mean over random words.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from xaibench.analyses.layers import chosen_layers
from xaibench.analyses.result import Analysis
from xaibench.analyses.states import FINAL, log_sigma
from xaibench.analyses.study import Dataset, Model, open_study, texts_of, words_of
from xaibench.core.probe import Probe
from xaibench.errors import InputError
from xaibench.harness.settings.choice import Spec
from xaibench.modalities.records import read_records
from xaibench.modalities.text.modality import Texts

Concepts = Mapping[str, Sequence[str]] | str | Path
ATTRIBUTES = ["word_attribute", "concept_attribute", "beyond_concept"]


def concept_attributes(
    model: Model,
    dataset: Dataset = None,
    *,
    concepts: Concepts,
    layers: Sequence[str] = (),
    method: Spec = "word_information",
    samples: int = 4,
    **settings: Any,
) -> Analysis:
    """For each layer and each word of the texts that one of the `concepts` lists."""
    lists, layers = _word_lists(concepts), [layers] if isinstance(layers, str) else layers
    with open_study([model], dataset, [method], samples=samples, **settings) as study:
        (board,), (example, chosen) = study.boards, chosen_layers(study.boards[0], layers, "layers")
        texts = texts_of(example)
        anything = texts.embed(torch.tensor(list(texts.tokenizer.common_words), dtype=torch.long))
        members = {name: _embedded(texts, name, words) for name, words in lists.items()}

        def attributes(one: Probe) -> list[list[Any]]:
            (words,), rows = words_of(one), []
            listed = [
                (at, name) for at, word in enumerate(words) for name in lists if word.lower() in lists[name]
            ]
            for layer in chosen if listed else []:
                sigma = log_sigma(study.methods[0], one, layer).exp().tolist()
                for at, name in listed:
                    own = one.x[0][one.batch.features[0, :, 0] == at].mean(0)
                    word, beyond = (
                        float((others - own).square().sum(1).mean()) / (2 * sigma[at] ** 2)
                        for others in (anything, members[name])
                    )
                    rows.append(
                        [
                            layer or FINAL,
                            one.batch.ids[0],
                            words[at],
                            name,
                            sigma[at],
                            word,
                            word - beyond,
                            beyond,
                        ]
                    )
            return rows

        found = study.each_alone(board, attributes)
        columns = ["state", "sample", "word", "concept", "sigma", *ATTRIBUTES]
        table = pd.DataFrame([row for rows in found for row in rows], columns=columns)
        if table.empty:
            raise InputError(
                f"none of the {len(found)} texts has a word of the concepts; use more samples, or --text"
            )
        summary = table.groupby(["concept", "state"], sort=False, as_index=False)[ATTRIBUTES].mean()
        return Analysis("concepts", table, summary, _figure(summary), study.remarks)


def _word_lists(concepts: Concepts) -> dict[str, list[str]]:
    if isinstance(concepts, str | Path):
        lists = defaultdict(list)
        for _, row in read_records(Path(concepts), ["concept", "word"]):
            if row["word"]:
                lists[row["concept"].lower()].append(row["word"])
        concepts = lists
    if not concepts or not all(name and not isinstance(words, str) for name, words in concepts.items()):
        raise InputError("concepts must give each list of words a name, as in {'animal': ['cat', 'dog']}")
    return {name: [*dict.fromkeys(word.lower() for word in words)] for name, words in concepts.items()}


def _embedded(texts: Texts, name: str, words: list[str]) -> Tensor:
    """A word of several tokens is their mean. Words that the model does not know are left out."""
    known = [
        ids
        for ids in map(texts.tokenizer.ids, words)
        if ids and texts.tokenizer.special.get("unk") not in ids
    ]
    if len(known) < 2:
        raise InputError(
            f"the concept {name!r} needs two or more words that the model knows, and has {len(known)}"
        )
    return torch.stack([texts.embed(torch.tensor(ids)).mean(0) for ids in known])


def _figure(summary: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    titles = {
        "concept_attribute": "The concept, against random words",
        "beyond_concept": "The word, against its concept",
    }
    for axes, (column, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for name, rows in summary.groupby("concept", sort=False):
            axes.plot(rows["state"], rows[column], marker="o", label=name)
        axes.set(title=title, ylabel="nats")
        axes.tick_params("x", labelrotation=30, labelsize=8)
        axes.legend()
    return figure
