"""`kernelgrove status`."""

from pathlib import Path
from typing import Annotated

import typer

from . import options


def status(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, finished or not.")],
    as_json: options.AsJson = False,
) -> None:
    """Say where a run stands, what it has spent, and what holds it back.

    \b
    Example:
      kernelgrove status runs/starters --json
    """
    from .. import generate
    from .terminal import printable, show_best, show_counts

    summary = generate.status(run)
    if as_json:
        typer.echo(summary.model_dump_json())
        return
    show_best(summary)
    show_counts(summary)
    if summary.unanswered_tokens:
        cost = f" (cost {summary.unanswered_cost:.2f})" if summary.unanswered_cost else ""
        typer.echo(f"Requests with no reply count as {summary.unanswered_tokens:,} more tokens{cost} in the budget")
    state = "running, or was killed" if summary.state == "unfinished" else summary.state
    typer.echo(f"{summary.searches_ended} of {summary.searches} searches have ended. The run is {state}")
    if summary.reason:
        typer.echo(printable(summary.reason))
