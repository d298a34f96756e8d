"""`kernelgrove synth`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .options import AllowUnconfined

if TYPE_CHECKING:
    from collections import Counter

    from ..generate.problems.synth import SynthSummary


def synth(
    out: Annotated[Path, typer.Option(metavar="FILE.jsonl", help="The problem source to write.")],
    count: Annotated[str, typer.Option(metavar="N", help="How many problems, such as 5000 or 100k.")] = "1000",
    seed: Annotated[int, typer.Option(help="One seed always gives the same problems.")] = 0,
    device: Annotated[Literal["cpu", "cuda"], typer.Option(help="What to size them for. No GPU is needed.")] = "cuda",
    level: Annotated[
        list[str] | None,
        typer.Option(help="Only these levels: 1 (one operator), 2 (a chain), 3 (branches), 4 (a network's block)."),
    ] = None,
    dtype: Annotated[list[str] | None, typer.Option(help="Only these of float32, bfloat16 and float16.")] = None,
    operator: Annotated[
        list[str] | None, typer.Option(help="Only these operators or families of them, such as pointwise,Softmax.")
    ] = None,
    sizes: Annotated[Literal["mixed", "round", "odd"], typer.Option(help="Odd sizes are no multiples of 8.")] = "mixed",
    varying: Annotated[
        float, typer.Option(metavar="SHARE", help="The share of the problems whose sizes vary, from 0 to 1.")
    ] = 0.25,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE", help="Write no problem that this source has. KernelBench's never are written."),
    ] = None,
    allow_unconfined: AllowUnconfined = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as one JSON object.")] = False,
) -> None:
    """Write new problems, with no model, key or GPU.

    \b
    Examples:
      kernelgrove synth --count 10000 --out problems.jsonl
      kernelgrove synth --count 500 --level 1,2 --dtype bfloat16 --exclude problems.jsonl --out more.jsonl
    """
    from pydantic import ValidationError
    from tqdm import tqdm

    from ..generate.problems import parse_count, parse_numbers
    from ..generate.problems.synth import SynthSettings, synthesize
    from ..schemas import InputError

    chosen = {
        "varying": varying,
        "levels": level and parse_numbers(level),
        "dtypes": dtype and ",".join(dtype).lower().replace(",", " ").split(),
        "operators": operator and ",".join(operator).replace(",", " ").split(),
    }
    try:
        given = {name: value for name, value in chosen.items() if value is not None}
        settings = SynthSettings.model_validate({"seed": seed, "device": device, "sizes": sizes, **given})
    except ValidationError as error:
        first = error.errors()[0]
        value = "" if first["type"] == "operator" else f" {first['input']}"
        raise InputError(f"--{str(first['loc'][0]).removesuffix('s')}{value}: {first['msg']}") from None
    total = parse_count(count)
    with tqdm(total=total, unit=" problems", disable=None, leave=False) as bar:
        summary = synthesize(
            out, total, settings, exclude or (), progress=bar.update, allow_unconfined=bool(allow_unconfined)
        )
    typer.echo(json.dumps({"out": str(out), **vars(summary)}) if as_json else _as_text(summary, out, device))


def _as_text(summary: "SynthSummary", out: Path, device: str) -> str:
    def shares(counts: "Counter[int] | Counter[str]") -> str:
        return ", ".join(f"{name}: {count:,}" for name, count in sorted(counts.items()))

    lines = [
        f"Wrote {summary.written:,} problem{'s' * (summary.written != 1)} for {device} to {out}",
        f"  levels     {shares(summary.levels)}",
        f"  dtypes     {shares(summary.dtypes)}",
        f"  odd sizes  {summary.odd_sizes:,}",
        f"  varying    {summary.varying:,}",
        f"  operators  {len(summary.operators)}",
        f"Dropped {summary.dropped.total():,}",
        *(f"  {count:>9,}  {reason}" for reason, count in summary.dropped.most_common()),
    ]
    return "\n".join(lines)
