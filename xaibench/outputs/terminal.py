"""Progress bars and the leaderboard in the terminal."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import pandas as pd
from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from xaibench.harness.results.difference import Difference
from xaibench.harness.results.result import Result
from xaibench.harness.running.gallery import Panel
from xaibench.harness.running.sweep import Progress
from xaibench.outputs.summary import (
    Summary,
    across_boards,
    heading,
    judged,
    judged_caption,
    legend,
    summarise,
)
from xaibench.outputs.words import for_terminal

MOST_REMARKS, MOST_RANK_COLUMNS = 20, 6
LOG_WIDTH = 160  # for a file or a pipe, which has no width


def say(message: str) -> None:
    Console(stderr=True).print(Text(message), soft_wrap=True)


@contextmanager
def progress_bar(title: str) -> Iterator[Progress]:
    console = Console(stderr=True)
    columns: list[str | progress.ProgressColumn] = [
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        "spent,",
        progress.TimeRemainingColumn(),
        "left",
        progress.TextColumn("{task.fields[method]}", markup=False),
    ]
    # Methods differ a hundredfold in cost, so only a long average predicts the time left.
    bar = progress.Progress(*columns, console=console, speed_estimate_period=86_400, refresh_per_second=2)
    task = bar.add_task(title, method="", visible=False)
    logged = -1

    def update(method: str, done: int, total: int) -> None:
        nonlocal logged
        bar.update(task, method=method, completed=done, total=total, visible=True)
        if console.is_interactive or console.is_jupyter:
            bar.start()
        elif 10 * done // total > logged:
            logged = 10 * done // total
            Console(stderr=True, width=LOG_WIDTH).print(bar.get_renderable())

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()


def show(result: Result, fresh: bool = True) -> None:
    """A `fresh` result also says what its run computed."""
    console = _console()
    for facts, board in result.boards():
        summary = summarise(board)
        console.print(Text(f"\n{summary.title}", style="bold"), soft_wrap=True)
        for sentence in summary.findings:
            console.print(for_terminal([(sentence, None)]), soft_wrap=True)
        console.print(end="\n" * bool(summary.findings))
        for table in _tables(summary, console.width):
            console.print(table, "")
        for remark in summary.remarks[:MOST_REMARKS]:
            console.print(Text(remark, style="red" if "): failed" in remark else "yellow"), soft_wrap=True)
        if len(summary.remarks) > MOST_REMARKS:
            console.print(f"The report has {len(summary.remarks) - MOST_REMARKS} more remarks.")
        if summary.counterexamples:
            console.print(
                f"The report has a counterexample for each of the {len(summary.counterexamples)} failures."
            )
        cached = [method for method in summary.rows if method not in facts["computed"]]
        if cached and fresh:
            console.print(
                Text(f"Computed: {', '.join(facts['computed']) or 'nothing'}; the rest was stored.")
            )
    console.print(Text(legend(result), style="dim"))
    if (across := across_boards(result)) is not None:
        console.print(Text("\nAverage ranks; in brackets, on how many boards if not on all", style="bold"))
        show_table(across.iloc[:, : 1 + MOST_RANK_COLUMNS])
    if len(result.judgement):
        console.print(Text(f"\n{judged_caption(result)}", style="bold"))
        show_table(judged(result))


def as_text(result: Result) -> str:
    with redirect_stdout(io.StringIO()) as text:
        show(result, fresh=False)
    return text.getvalue().strip()


def show_difference(difference: Difference) -> None:
    console, changes = _console(), difference.changes
    for note in difference.notes:
        console.print(for_terminal([(note, None)]), soft_wrap=True)
    if len(changes):
        notes = [
            f"{row.lost} samples lost their score" if row.lost else "it had no score" * pd.isna(row.before)
            for row in changes.itertuples()
        ]
        shown = changes.assign(lost=notes, p=changes["p"].mask(list(map(bool, notes))))
        shown = shown.sort_values("change", ascending=False, kind="stable").drop(
            columns=[] if any(notes) else "lost"
        )
        show_table(shown.rename(columns={"p": "corrected p", "lost": ""}))
    counts = ", ".join(f"{count} {change}" for change, count in changes["change"].value_counts().items())
    console.print(f"Of {len(difference.cells)} cells: {counts or 'no significant change'}.", highlight=False)


def show_texts(rows: list[list[Panel]]) -> None:
    for row in rows:
        table = Table(box=None, show_header=False, pad_edge=False)
        for title, content in row:
            shown = for_terminal(content) if isinstance(content, list) else Text(str(content), style="dim")
            table.add_row(Text(" ".join(title.split())), shown)
        _console().print(table, "")


def show_table(frame: pd.DataFrame) -> None:
    console, table = (
        _console(),
        Table(*frame.columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False),
    )
    for row in frame.itertuples(index=False):
        cells = (
            "" if pd.isna(value) else f"{value:.4g}" if isinstance(value, float) else str(value)
            for value in row
        )
        table.add_row(*(for_terminal([(cell, None)]) for cell in cells))
    console.print(table)


def _console() -> Console:
    console = Console(force_jupyter=False)
    if not console.is_terminal:
        console.width = LOG_WIDTH
    return console


def _tables(summary: Summary, width: int) -> Iterator[Table]:
    """As many tables as it takes to fit the columns without cutting a figure."""
    groups: list[dict[str, list[Text]]] = []
    room = 0
    for name, column in summary.columns.items():
        if column.headline:
            cells = [Text(heading(name, column))]
            for figures in summary.rows.values():
                figure = figures[name]
                top = Text(f"{figure.mean} {figure.standing}".strip(), style="bold" if figure.best else "")
                cells.append(top + Text(f" {figure.interval}".rstrip(), style="not bold dim"))
            needed = max(cell.cell_len for cell in cells) + 3
            if needed > room:
                groups.append({})
                room = width - max(len("method"), *(len(summary.name(method)) for method in summary.rows)) - 1
            groups[-1][name] = cells
            room -= needed
    for group in groups:
        headings, *rows = zip(*group.values(), strict=True)
        table = Table("method", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for text in headings:
            table.add_column(text)
        for method, row in zip(summary.rows, rows, strict=True):
            table.add_row(Text(summary.name(method)), *row)
        yield table
