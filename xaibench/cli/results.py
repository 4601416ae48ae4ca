"""The commands that work on stored results."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from xaibench.cli.options import Out
from xaibench.core import caches
from xaibench.outputs import server

app = typer.Typer()
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A suite's results, such as results/imagenet.")]


@app.command()
def diff(
    before: Annotated[Path, typer.Argument(metavar="A", help="The earlier results, such as old/imagenet.")],
    after: Annotated[Path, typer.Argument(metavar="B", help="The later ones.")],
) -> None:
    """Show what changed significantly between two runs. Exit status 1 means that something got worse."""
    from xaibench import api
    from xaibench.outputs.terminal import show_difference

    show_difference(difference := api.diff(before, after))
    raise typer.Exit(int(difference.regressed))


@app.command()
def report(folder: Folder) -> None:
    """Write report.html, leaderboard.md and leaderboard.tex again, and print the leaderboard."""
    from xaibench.outputs.result import Result
    from xaibench.outputs.terminal import show

    result = Result.load(folder)
    result.write_views(folder)
    show(result, fresh=False)
    print(f"Report: {folder}{os.sep}report.html")


@app.command()
def publish(folder: Folder) -> None:
    """Log stored results to MLflow, for example after a run on a machine without it."""
    from xaibench import api
    from xaibench.harness.results.store import out_of

    for link in api.publish(folder):
        print_link(link, out_of(folder) if (folder / "manifest.json").exists() else folder)


@app.command()
def cache(
    out: Out = Path("results"),
    prune: Annotated[
        float | None,
        typer.Option(metavar="DAYS", min=0, help="Delete cached scores unused for so long; 0 deletes all."),
    ] = None,
) -> None:
    """Show the size of the caches, and prune the one of scores. Saved results are never touched."""
    from rich.filesize import decimal

    if prune is not None:
        print(f"Freed {decimal(caches.prune(out, prune))}.")
    scores = list(caches.contents(out / caches.RESULTS))
    print(f"Scores, maps and pictures: {decimal(sum(own.size for own in scores))} in {out / caches.RESULTS}")
    for days in (1, 7, 30):
        if size := sum(own.size for own in scores if own.idle_days >= days):
            print(f"  --prune {days} would free {decimal(size)}")
    others = list(caches.contents(caches.cache_folder()))
    print(
        f"Data sets and trained models: {decimal(sum(own.size for own in others))} in {caches.cache_folder()}"
    )
    for own in others:
        print(f"  {own.folder.name}: {decimal(own.size)}")


@app.command()
def ui(out: Out = Path("results"), port: int = server.UI_PORT) -> None:
    """Serve MLflow's UI for the results, and open it in a browser."""
    raise typer.Exit(server.serve(out, port))


def print_link(link: str, out: Path) -> None:
    elsewhere = out.resolve() != Path("results").resolve()
    command = "xaibench ui" + f" --out {shlex.quote(str(out))}" * elsewhere
    local = link.startswith(server.UI_ADDRESS) and not server.tracking_uri(out).startswith("http")
    print(f"MLflow (after `{command}`): {link}" if local else f"MLflow: {link}")
