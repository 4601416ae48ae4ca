"""The commands that list and check what is registered."""

from enum import StrEnum
from importlib.metadata import entry_points
from typing import Annotated

import typer

from xaibench.cli.options import entry
from xaibench.errors import InputError
from xaibench.harness.settings.shipped import Listing, listings

app = typer.Typer()
Topic = StrEnum("Topic", ["methods", "metrics", "datasets", "models", "suites"])
MODEL_FORMS = {
    "timm:NAME": "A timm model, such as timm:resnet18.a1_in1k.",
    "torchvision:NAME": "A torchvision model, such as torchvision:resnet50.",
    "hf:ID": "A Hugging Face image or text classifier, by id or folder.",
    "FILE.py:NAME": "Your nn.Module class, or a function that returns a model or a Classifier.",
}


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
