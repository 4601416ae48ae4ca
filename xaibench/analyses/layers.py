"""Word information across layers, time steps, models or training checkpoints."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from xaibench.analyses.result import Analysis
from xaibench.analyses.states import FINAL, RIVALS, StateExplainer, blocks, log_sigma
from xaibench.analyses.study import Dataset, Model, Study, example, open_study, words_of
from xaibench.core.data import Classifier
from xaibench.core.parameters import check_layer
from xaibench.core.probe import Probe
from xaibench.core.registry import REGISTRY
from xaibench.errors import InputError, unknown
from xaibench.harness.scoring.board import Board
from xaibench.harness.settings.choice import Choice, Spec, choose, name_of
from xaibench.harness.settings.plugins import load_installed
from xaibench.harness.settings.validation import Place

VIEWS = ("layers", "time", "models", "checkpoints")
SHOWN_WORDS = 48


def information(
    model: Model | Sequence[Model],
    dataset: Dataset,
    *,
    across: str | None = None,
    layers: Sequence[str] = (),
    method: Spec = "word_information",
    samples: int = 4,
    **settings: Any,
) -> Analysis:
    """What hidden states discard of each word, of each text and of the corpus.

    `across` is "layers", "time", "models" or "checkpoints"; by default the first for one model.
    """
    models: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
    layers = [layers] if isinstance(layers, str) else layers
    across = across or ("models" if len(models) > 1 else "layers")
    if across not in VIEWS:
        raise InputError(f"across: {unknown('view', across, VIEWS)}")
    if across != "models" and len(models) != 1:
        raise InputError(f"across {across} takes one model, not {len(models)}")
    if across != "layers" and len(layers) > 1:
        raise InputError(f"across {across} takes one layer, not {len(layers)}")
    models = _checkpoints(models[0]) if across == "checkpoints" else models
    with open_study(models, dataset, [method], samples=samples, **settings) as study:
        table = pd.concat([part for board in study.boards for part in _tables(study, board, across, layers)])
        table = table.reset_index(drop=True)
        texts = table.groupby(["state", "sample"], sort=False)["discarded"].agg(words="size", discarded="sum")
        corpus = texts.groupby("state", sort=False).agg(
            texts=("words", "size"), per_text=("discarded", "mean")
        )
        by_state = table.groupby("state", sort=False)
        corpus = corpus.assign(per_word=by_state["discarded"].mean(), median_sigma=by_state["sigma"].median())
        for name in RIVALS:
            corpus[f"agrees_with_{name}"] = _agreement(table, name)
        figure = _figure(table, corpus["per_word"])
        return Analysis(
            "information", table, corpus.reset_index(), figure, study.remarks, {"texts": texts.reset_index()}
        )


def chosen_layers(board: Board, layers: Sequence[str], across: str) -> tuple[Probe, list[str | None]]:
    """A probe to learn the model's anatomy from, and the layers to read. None is the classifier's input."""
    probe = example(board)
    for name in layers:
        check_layer(name, {name: [part] for name, part in board.model.module.model.named_modules()})
    default: dict[str, list[str | None]] = {"layers": [*blocks(probe), None], "time": [*blocks(probe)[-1:]]}
    return probe, list(layers) or default.get(across) or [None]


def _checkpoints(model: Model) -> list[Model]:
    load_installed()
    known = None if isinstance(model, Classifier) else REGISTRY.get(("model", name_of(model, Place())))
    if isinstance(model, Classifier) or not (known and known.wants("checkpoint") and known.wants("epochs")):
        raise InputError("only the built-in models keep checkpoints; pass yours as several models")
    given = {"name": model} if isinstance(model, str) else model
    epochs = choose("model", model, Place()).parameters["epochs"]
    return [{**given, "checkpoint": epoch, "label": f"epoch {epoch}"} for epoch in range(epochs + 1)]


def _tables(study: Study, board: Board, across: str, layers: Sequence[str]) -> Iterator[pd.DataFrame]:
    probe, chosen = chosen_layers(board, layers, across)
    for layer in chosen:
        name = (layer or FINAL) if across == "layers" else board.model_name
        reader = _Reader(study.methods[0], StateExplainer(probe, layer), layer, name)
        yield from study.each_alone(board, reader.by_step if across == "time" else reader.whole, name)
        study.notes += reader.rivals.refusals.values()
    board.model.release()


@dataclass(frozen=True)
class _Reader:
    """Makes one text's rows for one layer."""

    method: Choice
    rivals: StateExplainer
    layer: str | None
    name: str

    def whole(self, one: Probe) -> pd.DataFrame:
        return self._rows(one, self.name, None)

    def by_step(self, one: Probe) -> pd.DataFrame:
        """The state at each word's last token."""
        ends = {word: at for at, word in enumerate(one.batch.features[0, :, 0].tolist()) if word >= 0}
        return pd.concat(self._rows(one, f"step {word + 1}", at) for word, at in ends.items())

    def _rows(self, one: Probe, state: str, position: int | None) -> pd.DataFrame:
        logs, (words,) = log_sigma(self.method, one, self.layer, position).double(), words_of(one)
        values = one.pool(torch.ones_like(one.x))[0].cpu()  # the embedding's width, times a word's tokens
        rivals = self.rivals(one, position)
        return pd.DataFrame(
            {
                "state": state,
                "sample": one.batch.ids[0],
                "position": range(len(words)),
                "word": words,
                "sigma": logs.exp(),
                "discarded": values * (logs + math.log(2 * math.pi * math.e) / 2),
                **rivals,
            }
        )


def _agreement(table: pd.DataFrame, name: str) -> pd.Series:
    """The mean over texts of Spearman's correlation between -sigma and a method's absolute scores."""
    pairs = pd.DataFrame({"kept": -table["sigma"], "score": table[name].abs()})
    texts = pairs.groupby([table["state"], table["sample"]], sort=False)
    return texts.apply(lambda rows: rows.corr("spearman").iloc[0, 1]).groupby("state").mean()


def _figure(table: pd.DataFrame, corpus: pd.Series) -> Figure:
    first = table[(table["sample"] == table["sample"].iloc[0]) & (table["position"] < SHOWN_WORDS)]
    first, words = first.assign(kept=-np.log(first["sigma"])), first.groupby("position")["word"].first()
    height = 1.2 + 0.19 * first["state"].nunique()
    figure = Figure(figsize=(max(11, 6 + 0.55 * len(words)), 2 * height + 3.2), layout="constrained")
    rows = figure.add_gridspec(2, height_ratios=[2 * height, 3.2])
    top, bottom = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
    for axes, name in zip(top.subplots(2, 2, sharey=True).flat, ["kept", *RIVALS], strict=True):
        grid = first.pivot(index="state", columns="position", values=name).loc[first["state"].unique()]
        if name == "kept":
            top.colorbar(axes.imshow(grid, cmap="Reds", aspect="auto"))
        else:
            axes.imshow(
                grid.div(grid.abs().max(axis=1), axis=0), cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto"
            )
        axes.set_title(
            "word information: -log sigma" if name == "kept" else f"{name}, scaled per row", fontsize=10
        )
        axes.set_xticks(range(len(words)), words, rotation=60, ha="right", rotation_mode="anchor", fontsize=9)
        axes.set_yticks(range(len(grid)), grid.index, fontsize=8)
    axes = bottom.subplots()
    axes.plot(corpus.to_numpy(), marker="o", color="black")
    axes.set_xticks(range(len(corpus)), corpus.index, rotation=20, ha="right", fontsize=8)
    axes.set(ylabel="nats per word", title=f"Information discarded, over {table['sample'].nunique()} texts")
    return figure
