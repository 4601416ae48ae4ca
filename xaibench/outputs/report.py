"""One self-contained HTML page: verdicts, leaderboards, charts and heatmaps."""

import io
from base64 import b64encode
from functools import cache
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from xaibench.core.batch import Picture
from xaibench.harness.results.result import OVERVIEW, Result
from xaibench.outputs import charts
from xaibench.outputs.numbers import number
from xaibench.outputs.summary import across_boards, heading, judged, judged_caption, legend, merits, summarise
from xaibench.outputs.words import as_html


def page(result: Result) -> str:
    return render(
        "report.html.j2",
        manifest=result.manifest,
        boards=[_board(facts, board) for facts, board in result.boards()],
        legend=legend(result),
        across=across_boards(result),
        judged=judged(result) if len(result.judgement) else None,
        judgement=len(result.judgement) and judged_caption(result),
        suite=suite_file(result),
    )


def fragment(result: Result) -> str:
    """For a notebook: the verdicts and leaderboards, without scripts."""
    return render(
        "notebook.html.j2",
        summaries=[summarise(board) for _, board in result.boards()],
        legend=legend(result),
    )


def suite_file(result: Result) -> str:
    """With every default written out."""
    from ruamel.yaml import YAML

    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.width, writer.representer.sort_base_mapping_type_on_output = 110, False
    writer.dump(
        {key: value for key, value in result.manifest["suite"].items() if value not in (None, [])}, text
    )
    return text.getvalue()


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values)


def _board(facts: dict[str, Any], board: Result) -> dict[str, Any]:
    summary, pictures = summarise(board), board.pictures
    verdict, headline = summary.verdict, [name for name, column in board.columns.items() if column.headline]
    agreement = board.agreement[
        board.agreement["metric"].isin(headline) & board.agreement["other"].isin(headline)
    ]
    scores, worst = board.compact_scores, [sample for own in facts["worst"].values() for sample in own]
    values = scores[(scores["metric"] == facts["worst_by"]) & scores["sample"].isin(worst)]
    return {
        "facts": facts,
        "summary": summary,
        "front": charts.cost_front(verdict),
        "curves": charts.curves(board),
        "pairs": verdict.pairs.set_index(["method", "other"]).to_dict("index") if verdict else {},
        "agreement": agreement.set_index(["metric", "other"])["tau"].dropna().to_dict(),
        "samples": board.pictured,
        "overviews": list(pictures.loc[pictures["sample"] == OVERVIEW, "method"]),
        "drawn": [method for method in summary.rows if method in set(pictures["method"])],
        "picture": board.picture,
        "value": values.set_index(["method", "sample"])["value"].to_dict(),
        "predicted": dict(zip(board.predictions["sample"], board.predictions["predicted_name"], strict=True)),
    }


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("xaibench.outputs", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "picture": _picture,
        "number": lambda value: "" if pd.isna(value) else number(value),
    }
    templates.globals |= {"heading": heading, "merits": merits}
    return templates


def _picture(picture: Picture, title: str) -> Markup:
    if isinstance(picture, bytes):
        return Markup('<img src="data:image/png;base64,{0}" alt="{1}" title="{1}">').format(
            b64encode(picture).decode(), title
        )
    return Markup("<small>no map</small>" if picture is None else as_html(picture))
