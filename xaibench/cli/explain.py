"""The command that draws maps side by side."""

from pathlib import Path
from typing import Annotated, Any

import typer

from xaibench.cli.options import Data, Device, Features, Model, Plugins, entry
from xaibench.errors import InputError

app = typer.Typer()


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
