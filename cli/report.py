"""`kernelgrove report`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from . import options
from .outputs import tell


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders, finished or not.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Default: RUN/report.html; for several, ./report.html.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Show runs as one HTML page that works offline. Safe while a run goes on.

    \b
    Examples:
      kernelgrove report runs/starters
      kernelgrove report runs/* --out all.html
    """
    from ..export import write_report

    out = out or (runs[0] if len(runs) == 1 else Path()) / "report.html"
    tell(write_report(runs, out))
    typer.echo(json.dumps({"out": str(out)}) if as_json else f"Wrote {out}")
