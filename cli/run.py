"""`kernelgrove run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from . import options

if TYPE_CHECKING:
    from ..generate import Estimate, Settings


@options.with_judging_options
def run(
    out: options.Out,
    sources: options.Sources = None,
    level: options.Levels = None,
    ids: options.Ids = None,
    max_bytes: options.MaxBytes = None,
    min_bytes: options.MinBytes = None,
    split: options.Split = None,
    searches: Annotated[int | None, Option(help="Independent searches a problem. Default: 1.")] = None,
    rounds: Annotated[int | None, Option(help="Rounds of ideas after the translation. Default: 4.")] = None,
    attempts: Annotated[
        int | None, Option(help="Translations in round 0, or 0 with --start. Default: as --branches.")
    ] = None,
    ideas: Annotated[int | None, Option(help="Ideas for each parent in a round. Default: 3.")] = None,
    branches: Annotated[int | None, Option(help="Implementations of each idea. Default: 2.")] = None,
    beam: Annotated[int | None, Option(help="Parents in a round. Default: 2.")] = None,
    repairs: Annotated[int | None, Option(help="Tries to mend a failed candidate. Default: 1.")] = None,
    sweep: Annotated[
        int | None, Option(help="Variants to try of a kernel with `tune:` marks; 0: none. Default: 12.")
    ] = None,
    patience: Annotated[
        int | None, Option(help="Stop after so many rounds with no gain; 0: never. Default: 3.")
    ] = None,
    seed: Annotated[int | None, Option(help="Of the first search on each problem. Default: 0.")] = None,
    backend: options.Backend = None,
    model: Annotated[
        list[str] | None, Option(help="Writes the kernels. Searches take several in turn. Default: the built-in rules.")
    ] = None,
    idea_model: Annotated[str | None, Option(help="Proposes the ideas. Default: the search's model.")] = None,
    style: Annotated[
        options.Styles | None, Option(help="short: the training rows' prompts, for a tuned model. Default: guided.")
    ] = None,
    base_url: options.BaseUrl = None,
    batch: options.Batch = None,
    max_tokens: options.MaxTokens = None,
    max_cost: options.MaxCost = None,
    reply_tokens: options.ReplyTokens = None,
    concurrency: options.Concurrency = None,
    bank: Annotated[list[Path] | None, Option(metavar="RUN", help="Take examples from this run too.")] = None,
    suggest: Annotated[list[str] | None, Option(metavar="IDEA", help="An idea of your own. Repeatable.")] = None,
    start: Annotated[list[str] | None, Option(metavar="[NAME=]FILE", help="A starting kernel of your own.")] = None,
    prompts: options.Prompts = None,
    counters: Annotated[bool | None, Option("--counters/--no-counters", help="Show Nsight Compute counters.")] = None,
    config: options.Config = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate requests, tokens and cost.")] = False,
    as_json: options.AsJson = False,
    **judging: Any,
) -> None:
    """Search for fast kernels, then write the dataset. The same command resumes a run.

    \b
    Examples:
      kernelgrove run --out runs/starters
      kernelgrove run KernelBench --level 1 --ids 1-20 --model NAME --max-tokens 5M --out runs/first

    Exit status: 0 done, 1 failed, 2 bad input, 3 paused (for budget, batch replies, a GPU or a signal).
    """
    given = {name: value for name, value in locals().items() if name not in ("out", "dry_run", "as_json", "judging")}
    from .. import generate
    from .terminal import Terminal, attend

    settings = generate.load_settings(**given, **judging)
    if dry_run:
        estimate = generate.dry_run(out, settings, listener=Terminal(settings))
        typer.echo(estimate.model_dump_json() if as_json else _described(estimate, settings))
    else:
        attend(out, settings, lambda listener: generate.run(out, settings, listener=listener), as_json)


def _described(estimate: "Estimate", settings: "Settings") -> str:
    from ..generate.authors.model.budget import exceeded_limit

    work = f"{estimate.problems} problems, {estimate.searches} searches, about {estimate.candidates:,} candidates"
    if not estimate.requests:
        return f"{work}\n0 requests: with no --model, the built-in rules write them"
    cost = "give prices in --config for the cost" if estimate.cost is None else f"a cost of about {estimate.cost:,.2f}"
    lines = [
        work,
        f"About {estimate.requests:,} requests, and at most {estimate.most_requests:,}",
        f"About {estimate.prompt_tokens:,} prompt and {estimate.completion_tokens:,} completion tokens; {cost}",
        "That is for the whole run, if no search stops early. A reasoning model writes several times as much.",
    ]
    if exceeded_limit(settings, estimate.prompt_tokens + estimate.completion_tokens, estimate.cost or 0.0):
        lines.append("This is over the budget, so expect a pause; the same command with a larger one goes on.")
    return "\n".join(lines)
