"""The commands that write and run a suite."""

import errno
import logging
import os
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from xaibench.cli.options import Data, Device, Model, Out, Plugins, entry
from xaibench.cli.results import print_link
from xaibench.errors import WorkerError

app = typer.Typer()
Names = Annotated[str | None, typer.Option(metavar="A,B", help="Replaces the suite's list.")]


@app.command()
def init(
    model: Model,
    data: Annotated[
        Path, typer.Argument(help="A folder of images, or a table of texts, SMILES or features.")
    ],
    checkpoint: Annotated[Path | None, typer.Option(metavar="FILE", help="The model's weights.")] = None,
    preprocess: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="Or for images, such as '{resize: [64, 64]}'.")
    ] = None,
    column: Annotated[str | None, typer.Option(metavar="NAME", help="Of the texts or SMILES.")] = None,
    label_column: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    out: Annotated[Path, typer.Option(metavar="FILE")] = Path("suite.yaml"),
) -> None:
    """Write a first suite for your model and data."""
    from xaibench.harness.planning.starter import write_starter

    given = entry(model)
    options = {"checkpoint": checkpoint, "preprocess": preprocess and entry(preprocess)}
    own = (given if isinstance(given, dict) else {"name": given}) | {k: v for k, v in options.items() if v}
    print(write_starter(out, own, data, column, label_column))
    print(f"Wrote {out}. Check it, then: xaibench run {shlex.quote(str(out))}")


@app.command()
def run(
    suite: Annotated[str, typer.Argument(help="A shipped suite's name, or a YAML file.")],
    data: Data = None,
    out: Out = Path("results"),
    samples: Annotated[int | None, typer.Option(metavar="N", help="Samples per data set.")] = None,
    datasets: Names = None,
    models: Names = None,
    methods: Names = None,
    metrics: Names = None,
    plugin: Plugins = None,
    until_separated: Annotated[
        bool, typer.Option("--until-separated", help="Double the samples until one method leads alone.")
    ] = False,
    max_samples: Annotated[
        int | None, typer.Option(metavar="N", help="The cap for that; by default 1024.")
    ] = None,
    device: Device = None,
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", help="Processes on a local Ray, one per GPU; by default no Ray."),
    ] = None,
    ray_address: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Join a Ray cluster, by default with all its GPUs."),
    ] = None,
    track: Annotated[bool, typer.Option(help="Log the results to MLflow.")] = True,
    debug: Annotated[bool, typer.Option("--debug", help="Print the traceback of each failing cell.")] = False,
) -> None:
    """Run a suite, or only what is new in it, and print its leaderboard."""
    if debug:
        logging.getLogger("xaibench").addHandler(logging.StreamHandler())
        logging.getLogger("xaibench").setLevel(logging.DEBUG)
    with _resumable(out):
        from xaibench import api
        from xaibench.outputs.terminal import show

        result = api.run(
            suite,
            data=data,
            out=out,
            samples=samples,
            datasets=datasets,
            models=models,
            methods=methods,
            metrics=metrics,
            plugins=plugin or [],
            until_separated=until_separated,
            max_samples=max_samples,
            device=device,
            workers=workers,
            ray_address=ray_address,
            track=track,
        )
    show(result)
    print(f"Report: {result.folder}{os.sep}report.html")
    if result.link:
        print_link(result.link, out)
    if result.failed:
        print("Some cells failed; --debug shows their tracebacks.", file=sys.stderr)
    raise typer.Exit(1 if result.failed or (track and not result.link) else 0)


@contextmanager
def _resumable(out: Path) -> Iterator[None]:
    """A scheduler's SIGTERM counts as Ctrl-C."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except (KeyboardInterrupt, OSError, WorkerError) as error:
        if isinstance(error, OSError) and error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        if isinstance(error, OSError):
            cause = f"The disk is full. `xaibench cache --out {shlex.quote(str(out))}` shows what can go."
        else:
            cause = f"error: {error}" if isinstance(error, WorkerError) else "Stopped."
        again = shlex.join(["xaibench", *sys.argv[1:]])
        print(
            f"{cause}\nWhat is finished is cached. To resume, run the same command:\n  {again}",
            file=sys.stderr,
        )
        raise typer.Exit(130 if isinstance(error, KeyboardInterrupt) else 1) from None
    finally:
        signal.signal(signal.SIGTERM, before)
