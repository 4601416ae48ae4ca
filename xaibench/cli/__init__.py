"""The command line. Exit status: 0 done; 1 something failed or got worse; 2 bad input; 130 stopped."""

import sys
import warnings

import typer

from xaibench.cli import analyse, explain, registry, results, suites
from xaibench.errors import InputError, PublishError

app = typer.Typer(
    help="Which attribution method should I trust on my model and data, and what does it cost?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (suites, explain, registry, results):
    app.add_typer(commands.app)
app.add_typer(analyse.app, name="analyse")


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # a legacy code page has no arrows
    warnings.filterwarnings("ignore", "`torch.jit.script` is")  # PyG calls it on import
    try:
        app()
    except (InputError, PublishError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
