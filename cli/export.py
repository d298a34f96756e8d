"""`kernelgrove export`."""

import functools
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import AllowUnconfined
from .outputs import tell

if TYPE_CHECKING:
    from ..export import ExportSummary
    from ..schemas import Problem

# The settings whose options are not simply their names with hyphens.
_OPTIONS = {"precisions": "precision", "levels": "level", "authors": "author"}


def export(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders, finished or not.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="An empty folder, or an earlier export to replace.")],
    min_speedup: Annotated[float, typer.Option(help="Only kernels this much faster than eager PyTorch.")] = 0.0,
    min_own_share: Annotated[float, typer.Option(help="Only kernels that take this part of the time, 0 to 1.")] = 0.0,
    precision: Annotated[list[str] | None, typer.Option(help="Only these classes, such as fp32,reduced.")] = None,
    level: Annotated[list[str] | None, typer.Option(help="Only these levels, such as 1,2. Repeatable.")] = None,
    author: Annotated[
        list[str] | None, typer.Option(help="Only this model, or kind: model, rules, user, import. Repeatable.")
    ] = None,
    max_per_problem: Annotated[int | None, typer.Option(help="Keep this many rows a problem, the fastest.")] = None,
    include_rules: Annotated[
        bool, typer.Option("--include-rules", help="Train on rule-written kernels beside model-written ones.")
    ] = False,
    include_mostly_pytorch: Annotated[
        bool, typer.Option("--include-mostly-pytorch", help="Train on kernels that leave over 90% of the time to it.")
    ] = False,
    max_length: Annotated[int | None, typer.Option(metavar="CHARS", help="Leave out longer training rows.")] = None,
    reasoning: Annotated[bool, typer.Option("--reasoning", help="Begin completions with the reasoning.")] = False,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE", help="Drop a benchmark's problems, however spelt or sized.")
    ] = None,
    test_share: Annotated[
        float | None, typer.Option(help="The part of the problem families to hold out. Default: 0.1.")
    ] = None,
    licence: Annotated[
        str | None, typer.Option("--license", help="A licence's Hub identifier. Default: the folder's own, else mit.")
    ] = None,
    push: Annotated[str | None, typer.Option(metavar="REPO", help="Publish to this Hub dataset, privately.")] = None,
    public: Annotated[bool, typer.Option("--public", help="With --push: let everyone see it.")] = False,
    allow_unconfined: AllowUnconfined = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as one JSON object.")] = False,
) -> None:
    """Turn runs into a deduplicated Hugging Face dataset.

    \b
    Examples:
      kernelgrove export runs/starters --out dataset
      kernelgrove export runs/* --out dataset --min-speedup 1 --exclude KernelBench --push me/kernels
    """
    from pydantic import ValidationError

    from ..export import ExportSettings, export_dataset, push_dataset
    from ..export.dataset.hub import check_push
    from ..generate.problems import parse_numbers, with_graphs
    from ..schemas import InputError

    if push is not None:
        check_push(push)
    elif public:
        raise InputError("--public needs --push REPO")
    try:
        settings = ExportSettings.model_validate(
            {
                "min_speedup": min_speedup,
                "min_own_share": min_own_share,
                "precisions": [name.strip() for names in precision or () for name in names.split(",")],
                "levels": [number for numbers in level or () for number in parse_numbers(numbers)],
                "authors": author or (),
                "max_per_problem": max_per_problem,
                "include_rules": include_rules,
                "include_mostly_pytorch": include_mostly_pytorch,
                "max_length": max_length,
                "reasoning": reasoning,
                "exclude": [problem for source in exclude or () for problem in _benchmark(source)],
                **({} if test_share is None else {"test_share": test_share}),
                **({} if licence is None else {"license": licence.lower()}),
            }
        )
    except ValidationError as error:
        first = error.errors()[0]
        option = _OPTIONS.get(name := str(first["loc"][0]), name.replace("_", "-"))
        raise InputError(f"--{option} {first['input']}: {first['msg']}") from None

    summary = export_dataset(
        runs, out, settings, trace=functools.partial(with_graphs, allow_unconfined=bool(allow_unconfined))
    )
    if not as_json:
        _print_table(summary, out)
    tell(filter(None, [*summary.notes, _warning(summary)]))
    if push and (own := summary.origins.get("unstated")):
        notice = f"the whole source of your own problems ({own} of unstated origin) is pushed"
        tell([f"{notice}, under --license {summary.license}"])
    url = push_dataset(out, push, public) if push else None
    if as_json:
        typer.echo(json.dumps({**summary.model_dump(mode="json"), "out": str(out), "url": url}))
    elif url:
        typer.echo(f"Pushed to {url} ({'public' if public else 'private'})")


def _benchmark(source: str) -> list["Problem"]:
    """All of it, even what this machine could not run: a problem that was passed over would get into the dataset."""
    from ..generate.problems.load import Broken, read_problem
    from ..generate.problems.sources import find
    from ..schemas import InputError, Problem
    from ..schemas.families import defines_model

    def refuse(fault: str) -> None:
        raise InputError(f"--exclude needs every problem of the benchmark: {fault}")

    problems = []
    for found in find(source, refuse):
        try:
            problems.append(read_problem(found))
        except Broken:  # It cannot be traced, but its text can be compared.
            problems.append(Problem.from_code(found.code))
            if not defines_model(problems[-1].code):
                refuse(f"{found.place} is not Python that defines a class")
    if not problems:
        refuse(f"{source} holds none")
    return problems


def _print_table(summary: "ExportSummary", out: Path) -> None:
    typer.echo(f"{'config':12}  {'train':>8}  {'test':>8}  dropped")
    for name, config in summary.configs.items():
        dropped = ", ".join(f"{reason} {count}" for reason, count in config.dropped.items())
        typer.echo(
            f"{name:12}  {config.splits.get('train', 0):8}  {config.splits.get('test', 0):8}  {dropped}".rstrip()
        )
    typer.echo(f"Wrote {out}")


def _warning(summary: "ExportSummary") -> str | None:
    steps = summary.configs["steps"]
    if not steps.rows:
        return "no verified step is left, so there is no `steps` config to load"
    if "train" not in steps.splits:
        return "every problem fell into the test split; --test-share 0 puts them all into train"
    if not summary.configs["sft"].rows and "rule_written" in summary.configs["sft"].dropped:
        return "no model-written row is left to train on; --include-rules keeps the rule-written ones"
    return None
