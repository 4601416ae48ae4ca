"""The phrases whose removal changes a prediction."""

from itertools import groupby
from typing import Any

import pandas as pd

from xaibench.analyses.result import Analysis
from xaibench.analyses.study import Dataset, Model, open_study, outcome
from xaibench.core.probe import Probe
from xaibench.errors import InputError
from xaibench.harness.running.gallery import Panel
from xaibench.harness.scoring.board import Board
from xaibench.harness.scoring.evaluate import attribute, each_or_alone, with_own_fill
from xaibench.harness.settings.choice import Choice, Spec
from xaibench.outputs.sheet import text_figure

SHOWN_TEXTS = 24
COLUMNS = ["sample", "phrases", "words", "class_before", "class_after", "before", "after", "passes", "status"]


def minimal_erasures(
    model: Model,
    dataset: Dataset = None,
    *,
    method: Spec = "erasure_search",
    samples: int = 16,
    fill: str = "delete",
    **settings: Any,
) -> Analysis:
    """For each text, the phrases that `erasure_search` or `erasure_dqn` finds, and what remains."""
    with open_study([model], dataset, [method], samples=samples, fill=fill, **settings) as study:
        (board,), (chosen,) = study.boards, study.methods
        if not chosen.entry.name.startswith("erasure_"):
            raise InputError(f"the method must be erasure_search or erasure_dqn, not {chosen.entry.name}")
        found = study.each_alone(board, lambda one: _erase(board, chosen, one))
        table = pd.DataFrame([row for row, _ in found], columns=COLUMNS).astype({"words": "Int64"})
        figure = text_figure([[panel] for _, panel in found[:SHOWN_TEXTS]])
        summary = table.assign(phrases=table["phrases"].fillna(table["status"]))[COLUMNS[:5]]
        return Analysis("erasures", table, summary, figure, study.remarks)


def _erase(board: Board, method: Choice, one: Probe) -> tuple[dict[str, Any], Panel]:
    batch, started = one.batch, one.passes["forward"]
    assert batch.sources
    (tokens,), before = batch.sources, board.class_name(int(one.target))
    (dense,) = each_or_alone(lambda _: [attribute(method, one)], [0]).values()
    row = {"sample": batch.ids[0], "class_before": before, "before": tokens.text.whole}
    row["passes"] = one.passes["forward"] - started
    if isinstance(dense, str):
        return row | {"status": dense}, (f"{before}, no erasure", batch.modality.draw(batch, None))
    erased, spans = one.pool(dense)[0] > 0, tokens.feature_spans(batch.setting)
    runs = [
        [span for _, span in run]
        for gone, run in groupby(zip(erased.tolist(), spans, strict=True), lambda p: p[0])
        if gone
    ]
    rest = tokens.rewritten(batch.setting, dict.fromkeys(erased.nonzero()[:, 0].tolist(), ""))
    filled = with_own_fill(one, method)
    found = int(filled.masked(~erased[None, None], "prediction"))
    after = board.class_name(outcome(one, rest, found) if filled.batch.fill == "delete" else found)
    return row | {
        "phrases": " … ".join(tokens.text.whole[run[0][0] : run[-1][1]] for run in runs),
        "words": int(erased.sum()),
        "class_after": after,
        "after": rest.whole,
        "status": "ok",
    }, (f"{before} → {after}", batch.modality.draw(batch, dense[0]))
