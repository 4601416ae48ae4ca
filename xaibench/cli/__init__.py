"""The command line. Exit status: 0 done; 1 something failed or got worse; 2 bad input; 130 stopped."""

import errno
import logging
import os
import shlex
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any

import typer

from xaibench.cli import analyse, results
from xaibench.cli.options import Data, Device, Features, Model, Out, Plugins, entry
from xaibench.errors import InputError, PublishError, WorkerError
from xaibench.harness.settings.shipped import Listing, listings

app = typer.Typer(
    help="Which attribution method should I trust on my model and data, and what does it cost?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(results.app)
app.add_typer(analyse.app, name="analyse")
Names = Annotated[str | None, typer.Option(metavar="A,B", help="Replaces the suite's list.")]
Topic = StrEnum("Topic", ["methods", "metrics", "datasets", "models", "suites"])
MODEL_FORMS = {
    "timm:NAME": "A timm model, such as timm:resnet18.a1_in1k.",
    "torchvision:NAME": "A torchvision model, such as torchvision:resnet50.",
    "hf:ID": "A Hugging Face image or text classifier, by id or folder.",
    "FILE.py:NAME": "Your nn.Module class, or a function that returns a model or a Classifier.",
}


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
        results.print_link(result.link, out)
    if result.failed:
        print("Some cells failed; --debug shows their tracebacks.", file=sys.stderr)
    raise typer.Exit(1 if result.failed or (track and not result.link) else 0)


@app.command()
def explain(
    model: Model,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[INPUT]...",
            help="Images or folders; texts or SMILES, or files of them; a table. By default, from --dataset.",
        ),
    ] = None,
    methods: Annotated[str, typer.Option(metavar="A,B")] = "lrp,gradcam,ig",
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="explanation.png, or .html for texts; also .jpg, .pdf or .svg."),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="CLASS", help="An index, else a name; by default the prediction.")
    ] = None,
    pair: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="Each text's second text.")] = None,
    features: Features = None,
    dataset: Annotated[
        str | None, typer.Option(metavar="NAME", help="Trains a built-in model, and gives the background.")
    ] = None,
    samples: Annotated[
        int, typer.Option(metavar="N", min=1, max=32, help="How many of --dataset's, if there is no INPUT.")
    ] = 4,
    data: Data = None,
    plugin: Plugins = None,
    device: Device = None,
) -> None:
    """Write the maps of several methods side by side, as one picture."""
    from xaibench.core.device import choose_device, exact_arithmetic
    from xaibench.harness.planning.adhoc import is_suite_file, open_boards
    from xaibench.harness.running.gallery import gallery, read_inputs
    from xaibench.harness.settings.suite import split_names
    from xaibench.outputs.sheet import holds_texts, write_sheet
    from xaibench.outputs.terminal import say, show_texts

    if out and out.suffix.lower() not in (".png", ".jpg", ".jpeg", ".pdf", ".svg", ".html"):
        raise InputError(f"--out {out} must end in .png, .jpg, .pdf, .svg or .html")
    if not inputs and not dataset and not is_suite_file(model):
        raise InputError("give the inputs to explain, or a --dataset to take them from")
    given = read_inputs(inputs, pair or []) if inputs else None
    picture = out or Path("explanation.png")
    if picture.resolve() in (
        sample.data.resolve() for sample in given or [] if isinstance(sample.data, Path)
    ):
        raise InputError(f"--out {picture} would overwrite an input")
    settings: dict[str, Any] = {
        "methods": split_names(methods),
        "plugins": plugin or [],
        "features": features,
    }
    settings["samples"] = None if given else samples
    opened = open_boards(
        [entry(model)], dataset and entry(dataset), given, data, choose_device(device), say, **settings
    )
    with exact_arithmetic(), opened as (suite, (board,)):
        rows = gallery(board, given, suite.methods, target)
    out = out or Path("explanation.html" if board.modality.name == "text" else "explanation.png")
    write_sheet(rows, out)
    statuses = dict.fromkeys(
        f"{title.strip()}: {text}" for row in rows for title, text in row if isinstance(text, str)
    )
    if holds_texts(rows):
        show_texts(rows)
    else:
        print(*statuses, sep="\n", end="\n" * bool(statuses))
    if cut := board.facts.get("truncated"):
        print(f"{cut} of {len(rows)} texts were cut at {board.facts['max_tokens']} tokens.")
    print(f"Wrote {out}")
    raise typer.Exit(int(any(": failed" in status for status in statuses)))


@app.command("list")
def list_(topic: Annotated[Topic | None, typer.Argument()] = None) -> None:
    """List the methods, metrics, data sets, models or suites."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    known = [
        *listings(),
        *(Listing("model", form, "", text) for form, text in MODEL_FORMS.items()),
        *_installed(),
    ]
    for shown in [topic] if topic else Topic:
        table = Table(
            box=None, title=shown.value, title_justify="left", title_style="bold", show_header=False
        )
        table.add_column(no_wrap=True, style="cyan")
        for item in sorted(item for item in known if f"{item.kind}s" == shown):
            table.add_row(
                Text(item.name), Text(item.summary) + Text(f" {item.parameters}".rstrip(), style="dim")
            )
        Console().print(table)


@app.command()
def check(
    plugin: Annotated[str, typer.Argument(help="A .py file, or a registered method's or metric's name.")],
    parameters: Annotated[str, typer.Option(metavar="{A: B}", help="Settings, such as '{steps: 4}'.")] = "{}",
) -> None:
    """Try a method or metric on tiny models: shapes, determinism, batches, and the model left untouched."""
    from xaibench.testing import findings, problems_in

    if not isinstance(settings := entry(parameters), dict):
        raise InputError("--parameters must be in braces, such as '{steps: 4}'")
    found = findings(plugin, **settings)
    print(*found, *(problem for problem in problems_in(found) if problem not in map(str, found)), sep="\n")
    raise typer.Exit(int(bool(problems_in(found))))


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # a legacy code page has no arrows
    warnings.filterwarnings("ignore", "`torch.jit.script` is")  # PyG calls it on import
    try:
        app()
    except (InputError, PublishError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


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


def _installed() -> list[Listing]:
    """Installed plugins, which have to be imported to be known."""
    if not entry_points(group="xaibench.plugins"):
        return []
    from xaibench.core.registry import REGISTRY
    from xaibench.harness.settings.plugins import load_installed

    load_installed()
    return [
        Listing(
            entry.kind,
            entry.name,
            " ".join(
                f"{name}={p.default!r}" for name, p in entry.parameters.items() if p.default is not p.empty
            ),
            (entry.function.__doc__ or "").strip().partition("\n")[0],
        )
        for entry in REGISTRY.values()
        if entry.source and entry.kind != "rule"
    ]
