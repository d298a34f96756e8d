"""`kernelgrove package`."""

from pathlib import Path
from typing import Annotated

import typer

from . import options
from .outputs import tell


def package(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders, finished or not.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="An empty folder, or an earlier collection to replace.")],
    everything: Annotated[
        bool, typer.Option("--all", help="Also package winners that are slower, within the noise or measured once.")
    ] = False,
    name: Annotated[
        str | None,
        typer.Option(help="What to install and import it as. Default: the earlier collection's, else grove_kernels."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Turn the best kernels into packages that work without kernelgrove.

    \b
    Example:
      kernelgrove package runs/* --out best && pip install ./best
    """
    from ..export import package_kernels
    from .terminal import printable

    summary = package_kernels(runs, out, everything=everything, name=name)
    tell(summary.notes)
    if as_json:
        typer.echo(summary.model_dump_json())
        return
    for kernel in summary.kernels:
        typer.echo(f"{kernel.speedup:7.2f}x  {kernel.path}" + (f"  ({kernel.caveat})" if kernel.caveat else ""))
    for problem, reason in summary.without_kernel.items():
        typer.echo(printable(f"{'-':>8}  {problem}: {reason}"))
    count = sum(kernel.packaged for kernel in summary.kernels)
    typer.echo(f"Wrote {out}: {count} packaged, {len(summary.kernels) - count} kept as source only")
