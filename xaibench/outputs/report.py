"""One self-contained HTML page with the leaderboards and heatmaps."""

from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from xaibench.core.batch import Picture
from xaibench.core.files import replacing
from xaibench.harness.result import OVERVIEW, Result
from xaibench.outputs.summary import heading, judged, judged_caption, legend, merits, summarise
from xaibench.outputs.words import as_html


def write_report(result: Result, path: Path) -> None:
    boards = [
        {
            "facts": facts,
            "summary": summarise(facts, board),
            "samples": board.pictured,
            "overviews": list(board.pictures.loc[board.pictures["sample"] == OVERVIEW, "method"]),
            "picture": board.picture,
            "predicted": dict(
                zip(board.predictions["sample"], board.predictions["predicted_name"], strict=True)
            ),
        }
        for facts, board in result.boards()
    ]
    page = render(
        "report.html.j2",
        manifest=result.manifest,
        boards=boards,
        columns=result.columns,
        heading=heading,
        merits=merits,
        legend=legend(result),
        judged=judged(result) if len(result.judgement) else None,
        judgement=len(result.judgement) and judged_caption(result),
    )
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def render(template: str, **values: Any) -> str:
    templates = Environment(
        loader=PackageLoader("xaibench.outputs", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["picture"] = _picture
    return templates.get_template(template).render(**values)


def _picture(picture: Picture, title: str) -> Markup:
    if isinstance(picture, bytes):
        return Markup('<img src="data:image/png;base64,{0}" alt="{1}" title="{1}">').format(
            b64encode(picture).decode(), title
        )
    return Markup("<small>no map</small>" if picture is None else as_html(picture))
