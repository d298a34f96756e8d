"""`kernelgrove import`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from . import options
from .eval import show_scores


@options.with_judging_options
def import_(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="FILE_OR_FOLDER",
            help="JSONL, JSON, CSV or parquet with a problem and a kernel in each row, a KernelBench runs/ folder, "
            "or a dataset of ours.",
        ),
    ],
    out: options.Out,
    problem_column: Annotated[str, typer.Option(help="The column that holds the problem's code.")] = "problem",
    kernel_column: Annotated[str, typer.Option(help="The column with the kernel, or a model's reply.")] = "kernel",
    problems: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE", help="The problems of a runs/ folder. Default: the checkout that holds it."),
    ] = None,
    as_json: options.AsJson = False,
    **judging: Any,
) -> None:
    """Verify kernels made elsewhere into a run, trusting no recorded verdict.

    Rows with a `model` or a `sample` column are scored as by `kernelgrove eval`.

    \b
    Examples:
      kernelgrove import kernels.jsonl --out runs/imported
      kernelgrove import runs/starters/dataset --out runs/here
    """
    from .. import generate
    from .terminal import attend

    settings = generate.load_settings(sources=problems, **judging)
    attend(
        out,
        settings,
        lambda listener: generate.import_kernels(
            source, out, settings, problem_column=problem_column, kernel_column=kernel_column, listener=listener
        ),
        as_json,
    )
    if not as_json and (evaluation := generate.score(out)).models:
        typer.echo()
        show_scores(evaluation, out, as_json)
