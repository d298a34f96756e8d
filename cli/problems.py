"""`kernelgrove problems`."""

import contextlib
import json
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .options import AllowUnconfined

if TYPE_CHECKING:
    from ..schemas import Problem, Qualification


def problems(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SOURCE]...",
            help="A KernelBench checkout, a folder, a .py, JSONL, JSON, CSV or parquet file, an exported dataset, "
            "a Hub dataset id, "
            "`starters` (the default) or `crfm`.",
        ),
    ] = None,
    level: Annotated[list[str] | None, typer.Option(help="Only these levels, such as 1,2.")] = None,
    ids: Annotated[list[str] | None, typer.Option(help="Only these numbers, such as 1-20,25.")] = None,
    max_bytes: Annotated[str | None, typer.Option(help="Shrink larger problems to this size, such as 512MB.")] = None,
    min_bytes: Annotated[
        str | None,
        typer.Option(help="Grow smaller problems to this size. Default: toy modules, for --device. 0: none."),
    ] = None,
    split: Annotated[str | None, typer.Option(help="Only this split of a dataset, such as test.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Run each problem, and say if it can be verified.")] = False,
    graphs: Annotated[bool, typer.Option("--graphs", help="Trace each problem, and show its graph's id.")] = False,
    device: Annotated[Literal["cpu", "cuda"] | None, typer.Option(help="Default for --check: cuda if any.")] = None,
    mode: Annotated[Literal["train", "eval"], typer.Option(help="The models' mode, for --check.")] = "train",
    allow_unconfined: AllowUnconfined = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a problem.")] = False,
) -> None:
    """List problems, and check which of them can be verified.

    \b
    Examples:
      kernelgrove problems starters
      kernelgrove problems KernelBench --level 1 --ids 19-32 --max-bytes 64MB --check
    """
    from ..generate.problems import grow_toys, load_problems, parse_bytes, parse_least_bytes, parse_numbers, with_graphs
    from ..generate.problems.sources import to_stderr

    if check and device is None:
        from ..verify import gpu_count

        device = "cuda" if gpu_count() else "cpu"
    most = None if max_bytes is None else parse_bytes(max_bytes)
    found = load_problems(
        sources or [],
        levels=None if level is None else parse_numbers(level),
        ids=None if ids is None else parse_numbers(ids),
        max_bytes=most,
        min_bytes=None if min_bytes is None else parse_least_bytes(min_bytes),
        split=split,
        allow_unconfined=bool(allow_unconfined),
    )
    if device and min_bytes is None:
        found = grow_toys(found, device, most, to_stderr, allow_unconfined=bool(allow_unconfined))
    found = with_graphs(found, allow_unconfined=bool(allow_unconfined)) if graphs else found
    width = max(len(problem.name) for problem in found)
    verifiable = 0
    with contextlib.ExitStack() as stack:
        verifier = None
        if check and device:
            from ..schemas import VerifySettings
            from ..verify import Verifier

            settings = VerifySettings(device=device, mode=mode, allow_unconfined=bool(allow_unconfined))
            verifier = stack.enter_context(Verifier(settings))
        if not as_json:
            typer.echo(f"{'id':16}  level  number  name")
        for problem in found:
            result = verifier.qualify(problem) if verifier else None
            verifiable += bool(result and result.verifiable)
            typer.echo(_as_json(problem, result) if as_json else _as_line(problem, result, width, graphs))
    if not as_json:
        typer.echo(f"{len(found)} problem{'s' * (len(found) != 1)}" + (f", {verifiable} verifiable" if check else ""))


def _as_json(problem: "Problem", result: "Qualification | None") -> str:
    fields = problem.model_dump(exclude={"kind", "code"})
    return json.dumps(fields | (result.model_dump(exclude={"kind", "problem_id"}) if result else {}))


def _as_line(problem: "Problem", result: "Qualification | None", width: int, graphs: bool) -> str:
    level, number = ("-" if label is None else label for label in (problem.level, problem.number))
    cells = [problem.id, f"{level:>5}", f"{number:>6}", problem.name.ljust(width)]
    if graphs:
        cells.append(problem.graph or "cannot be traced")
    if result:
        cells.append("verifiable" if result.verifiable else f"unverifiable: {' '.join(str(result.reason).split())}")
    if problem.variant_note:
        cells.append(f"({problem.variant_note})")
    return "  ".join(cells).rstrip()
