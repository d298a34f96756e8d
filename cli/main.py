"""The `kernelgrove` command. Each subcommand imports its work only when it runs, so that `--help` is quick."""

import sys
from typing import Annotated

import typer

from .doctor import doctor
from .eval import eval_
from .export import export
from .extract import extract
from .import_ import import_
from .package import package
from .problems import problems
from .report import report
from .rl_rows import rl_rows
from .run import run
from .serve import serve
from .status import status
from .synth import synth
from .verify import verify

app = typer.Typer(
    help="Search for fast kernels, verify them, and export the result as training data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from ..schemas import package_version

        typer.echo(package_version())
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


app.command()(run)
app.command()(status)
app.command("import")(import_)
app.command("eval")(eval_)
app.command()(verify)
app.command()(serve)
app.command()(rl_rows)
app.command()(problems)
app.command()(synth)
app.command()(extract)
app.command()(export)
app.command()(package)
app.command()(report)
app.command()(doctor)


def main() -> None:
    try:
        app()
    except Exception as error:
        from ..schemas import KernelgroveError

        if not isinstance(error, KernelgroveError):
            raise
        print(f"kernelgrove: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
