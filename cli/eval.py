"""`kernelgrove eval`."""

import contextlib
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from . import options
from .outputs import tell

if TYPE_CHECKING:
    from ..generate import Evaluation


@options.with_judging_options
def eval_(
    out: options.Out,
    sources: options.Sources = None,
    model: Annotated[
        list[str] | None, Option(help="A model to score. Repeatable. With none, only shows the run's scores.")
    ] = None,
    samples: Annotated[int | None, Option(metavar="K", help="Answers to each problem. Default: 1.")] = None,
    split: options.Split = None,
    level: options.Levels = None,
    ids: options.Ids = None,
    max_bytes: options.MaxBytes = None,
    min_bytes: options.MinBytes = None,
    style: Annotated[
        options.Styles | None, Option(help="guided: a search's long prompt. Default: short, as in the training rows.")
    ] = None,
    temperature: Annotated[float | None, Option(help="Default: the server's.")] = None,
    seed: Annotated[int | None, Option(help="Gives each sample's seed. Default: 0.")] = None,
    backend: options.Backend = None,
    base_url: options.BaseUrl = None,
    batch: options.Batch = None,
    max_tokens: options.MaxTokens = None,
    max_cost: options.MaxCost = None,
    reply_tokens: options.ReplyTokens = None,
    concurrency: options.Concurrency = None,
    prompts: options.Prompts = None,
    config: options.Config = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object for each model, a line each.")] = False,
    **judging: Any,
) -> None:
    """Score models: pass@k, fast_p and speedup, with intervals. The same command resumes an eval.

    \b
    Examples:
      kernelgrove eval dataset --split test --model base --model tuned --samples 4 --out runs/eval
      kernelgrove eval --out runs/imported

    Exit status: 0 done, 1 failed, 2 bad input, 3 paused (for budget, batch replies, a GPU or a signal).
    """
    given = {name: value for name, value in locals().items() if name not in ("out", "as_json", "judging")}
    from .. import generate
    from ..schemas import InputError, KernelgroveError
    from .terminal import Terminal

    settings = generate.load_settings(**given, **judging)
    if not settings.model and not settings.sources and (out / "log").is_dir():
        evaluation = generate.score(out)
        if not evaluation.models:
            raise InputError(f"{out} holds no samples: name a --model, or import rows that have a `model` column")
        show_scores(evaluation, out, as_json)
        return
    try:
        # Ray prints news of lost nodes to stdout, which is for the result alone.
        with contextlib.closing(Terminal(settings)) as terminal, contextlib.redirect_stdout(sys.stderr):
            evaluation = generate.evaluate(out, settings, listener=terminal)
    except KernelgroveError as error:
        if not isinstance(error, InputError) and (out / "log").is_dir() and (so_far := generate.score(out)).models:
            tell(["The eval is not finished, so these scores are of a part of it"])
            show_scores(so_far, out, as_json)
        raise
    if not evaluation.models:
        raise InputError("no problem is verifiable here, so there is nothing to score")
    show_scores(evaluation, out, as_json)


def show_scores(evaluation: "Evaluation", run: Path, as_json: bool) -> None:
    """Prints them, and writes their page."""
    from ..export.report.file import free_place, write_page
    from ..generate.evaluation.page import render_page, tables
    from .terminal import printable

    if as_json:
        for scores in evaluation.models:
            typer.echo(json.dumps({"model": scores.model} | scores.model_dump(mode="json")))
    for table in [] if as_json else tables(evaluation):
        widths = [max(map(len, column)) for column in zip(*table.rows, strict=True)]
        typer.echo(f"{table.title}. {table.note}")
        for row in table.rows:
            typer.echo(printable("  ".join(map(str.ljust, row, widths)).rstrip()))
        typer.echo()
    if unjudged := sum(scores.unjudged for scores in evaluation.models):
        tell([f"{unjudged} samples have no verdict and are not counted; the command that drew them tries again"])
    page = free_place(run / "eval.html")
    tell(write_page(page, render_page(evaluation)))
    typer.echo(f"Wrote {page}", err=as_json)
