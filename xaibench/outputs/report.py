"""One self-contained HTML page with the leaderboards and heatmaps."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from xaibench.harness.result import Result
from xaibench.harness.shelf import replacing
from xaibench.outputs.summary import LEGEND, heading, summarise


def write_report(result: Result, path: Path) -> None:
    boards = []
    for facts, board in result.boards():
        pictures: dict[str, dict[str, str]] = {}
        for row in board.pictures.itertuples():
            pictures.setdefault(row.method, {})[row.sample] = b64encode(row.png).decode()
        predicted = dict(zip(board.predictions["sample"], board.predictions["predicted_name"], strict=True))
        summary = summarise(facts, board)
        boards.append({"facts": facts, "summary": summary, "pictures": pictures, "predicted": predicted})
    templates = Environment(
        loader=PackageLoader("xaibench.outputs", "."), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("report.html.j2").render(
        manifest=result.manifest, boards=boards, columns=result.columns, heading=heading, legend=LEGEND
    )
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")
