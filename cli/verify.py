"""`kernelgrove verify`."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from . import options

if TYPE_CHECKING:
    from ..schemas import Verdict


def verify(
    problem: Annotated[Path, typer.Argument(help="A file with Model, get_inputs and get_init_inputs.")],
    candidates: Annotated[list[Path], typer.Argument(help="Python files that define ModelNew, or saved replies.")],
    device: Annotated[options.Devices | None, typer.Option(help="Default: cuda if there is a GPU.")] = None,
    precision: Annotated[options.Precisions, typer.Option(help="The least exact class to accept.")] = "reduced",
    mode: Annotated[options.Modes, typer.Option(help="The models' mode.")] = "train",
    timeout: Annotated[float, typer.Option(min=0.001, max=1e6, help="Seconds for one call of a candidate.")] = 30,
    build_timeout: Annotated[float, typer.Option(min=0.001, max=1e5, help="Seconds for one build.")] = 600,
    allow_unconfined: options.AllowUnconfined = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON verdict a candidate.")] = False,
) -> None:
    """Judge candidates for one problem. Exits with 1 unless all are verified.

    \b
    Example:
      kernelgrove verify problem.py kernel.py reply.md --device cpu --json
    """
    import json

    from ..generate.problems import load_problems
    from ..generate.problems.tables import read_text
    from ..schemas import InputError, VerifySettings
    from ..verify import Verifier, extract_code, gpu_count

    found = load_problems([str(problem.absolute())])
    if len(found) != 1:
        raise InputError(f"{problem} holds {len(found)} problems: name the file of one")
    texts = [read_text(path) for path in candidates]
    codes = [
        extract_code(text) or (text if path.suffix == ".py" else "")
        for path, text in zip(candidates, texts, strict=True)
    ]
    settings = VerifySettings(
        device=device or ("cuda" if gpu_count() else "cpu"),
        precision=precision,
        mode=mode,
        timeout_s=timeout,
        build_timeout_s=build_timeout,
        allow_unconfined=bool(allow_unconfined),
    )
    all_verified = True
    with Verifier(settings) as verifier:
        for path, verdict in zip(candidates, verifier.verify_many((found[0], code) for code in codes), strict=True):
            all_verified &= verdict.status == "verified"
            fields = {"candidate": str(path), **verdict.model_dump(mode="json")}
            typer.echo(json.dumps(fields) if as_json else f"{path}: {_in_words(verdict)}")
    raise typer.Exit(0 if all_verified else 1)


def _in_words(verdict: "Verdict") -> str:
    if verdict.timing is None:
        return f"{verdict.status}\n{textwrap.indent(verdict.detail, '    ')}"
    eager = verdict.timing.eager
    notes = [f"{verdict.timing.candidate_ms:.4g} ms against {eager.baseline_ms:.4g} ms"]
    if (own := f"{verdict.timing.on_own_draw.median:.2f}") != f"{eager.median:.2f}":
        notes.append(f"lowest on {verdict.timing.timed_on}; {own}x on the problem's own draw")
    if verdict.own_kernel_share is not None:
        notes.append(f"{verdict.own_kernel_share:.0%} in its own kernels")
    if verdict.timing.below_floor:
        notes.append("faster than the memory bandwidth allows")
    if verdict.stale_buffers:
        notes.append(f"leaves {', '.join(verdict.stale_buffers)} stale")
    return (
        f"verified, {verdict.precision}, {eager.median:.2f}x ({eager.low:.2f} to {eager.high:.2f}); {'; '.join(notes)}"
    )
