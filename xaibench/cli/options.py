"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from xaibench.errors import InputError

Model = Annotated[
    str, typer.Argument(help="As in a suite: timm:resnet18.a1_in1k, hf:ID, lstm, '{name: lstm, epochs: 3}'.")
]
Data = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="The data set's folder, or one that holds it by name; else XAIBENCH_DATA."
    ),
]
Out = Annotated[
    Path, typer.Option(metavar="DIR", help="The folder for results, their cache and MLflow's store.")
]
Device = Annotated[
    str | None, typer.Option(metavar="DEV", help="cpu, cuda or cuda:N; by default CUDA if present.")
]
Features = Annotated[str | None, typer.Option(metavar="KIND", help="As in a suite, such as word or token.")]
Plugins = Annotated[list[str] | None, typer.Option("--plugin", metavar="FILE.py", help="May be repeated.")]


def entry(written: str) -> Any:
    """A name, or a suite's entry in braces."""
    if not written.lstrip().startswith("{"):
        return written
    from ruamel.yaml import YAML, YAMLError

    try:
        return YAML(typ="safe", pure=True).load(written)
    except YAMLError as error:
        raise InputError(f"{written} is not an entry such as '{{name: ig, steps: 8}}'") from error
