"""The verdicts and leaderboards as Markdown and LaTeX. Names stay text in both."""

import re
from collections.abc import Callable, Iterator

from xaibench.harness.results.result import Result
from xaibench.outputs.summary import Figure, Summary, heading, legend, summarise

MOST_COLUMNS = 4  # of a LaTeX table, so that it is legible once it fits a page
SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    **{character: f"{{{character}}}" for character in "[]*-"},
    '"': "{''}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "†": r"$\dagger$",
    "·": r"$\cdot$",
    "…": r"\ldots{}",
    "²": "$^2$",
    "\u00a0": "~",
}


def markdown_text(text: str) -> str:
    escaped = re.sub(
        r"[\\`*\[\]<>|~&$#!]|(?<![^\W_])_|_(?![^\W_])",
        r"\\\g<0>",
        text.replace("\n", " ").replace("\r", " "),
    )
    return re.sub(r"(?i)(?<=\w):(?=//)|(?<=www)\.|@", r"\\\g<0>", escaped)


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in re.sub(r"[\x00-\x1f]", " ", text))


def to_markdown(result: Result) -> str:
    lines = []
    for _, board in result.boards():
        summary = summarise(board)
        header, *rows = _cells(summary, _shown(summary), markdown_text, "**{}**", "{} <sub>{}</sub>")
        table = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]
        lines += [
            f"## {markdown_text(summary.title)}",
            "",
            *_bullets(summary.findings),
            *table,
            "",
            *_bullets(summary.remarks),
        ]
    return "\n".join([*lines, markdown_text(legend(result)), ""])


def to_latex(result: Result) -> str:
    """It needs the booktabs and graphicx packages."""
    lines = []
    for _, board in result.boards():
        summary = summarise(board)
        names, flags = _shown(summary), [f"† {method}: {flag}." for method, flag in summary.flags.items()]
        for start in range(0, len(names), MOST_COLUMNS):
            cells = _cells(
                summary,
                names[start : start + MOST_COLUMNS],
                latex_text,
                r"\textbf{{{}}}",
                r"{} {{\scriptsize {}}}",
            )
            header, *rows = (" & ".join(row) + r" \\" for row in cells)
            caption = latex_text(" ".join([f"{summary.title}.", legend(result), *flags]))
            lines += [r"\begin{table}", r"\centering\small", rf"\caption{{{caption}}}"]
            lines += [
                rf"{SHRINK_TO_FIT}{{\begin{{tabular}}{{{'l' * len(cells[0])}}}",
                r"\toprule",
                header,
                r"\midrule",
                *rows,
            ]
            lines += [r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""]
    return "\n".join(lines)


def _shown(summary: Summary) -> list[str]:
    return [name for name, column in summary.columns.items() if column.headline]


def _cells(
    summary: Summary, names: list[str], text: Callable[[str], str], bold: str, aside: str
) -> list[list[str]]:
    def cell(figure: Figure) -> str:
        mean, more = text(figure.mean), text(f"{figure.standing} {figure.interval}".strip())
        mean = bold.format(mean) if figure.best else mean
        return aside.format(mean, more) if more else mean

    rows = [
        [text(summary.name(method)), *(cell(own[name]) for name in names)]
        for method, own in summary.rows.items()
    ]
    return [["method", *(text(heading(name, summary.columns[name])) for name in names)], *rows]


def _bullets(sentences: list[str]) -> Iterator[str]:
    yield from (f"- {markdown_text(sentence)}" for sentence in sentences)
    yield from [""] * bool(sentences)
