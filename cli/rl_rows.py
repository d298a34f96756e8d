"""`kernelgrove rl-rows`."""

import contextlib
import dataclasses
import json
import sys
from typing import Annotated

import typer
from typer import Option

from . import options


def rl_rows(
    out: options.Out,
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SOURCE]...", help="Problems, as for `run`. Default: the run's own, else the starters."
        ),
    ] = None,
    level: Annotated[list[str] | None, Option(help="Only these levels, such as 1,2.")] = None,
    ids: Annotated[list[str] | None, Option(help="Only these numbers, such as 1-20,25.")] = None,
    split: Annotated[str | None, Option(help="Only this split of a dataset, such as train.")] = None,
    max_bytes: Annotated[str | None, Option(help="Shrink larger problems to this size, such as 512MB.")] = None,
    min_bytes: Annotated[str | None, Option(help="Grow smaller ones to this. Default: only toy modules.")] = None,
    backend: Annotated[options.Backends | None, Option(help="What the prompts ask for. Default: the device's.")] = None,
    device: options.Device = None,
    precision: options.Precision = None,
    mode: options.Mode = None,
    address: options.Address = None,
    gpus: options.Gpus = None,
    allow_unconfined: options.AllowUnconfined = None,
    as_json: options.AsJson = False,
) -> None:
    """Write RL prompts for TRL and verl, one for each problem that can be verified.

    \b
    Example:
      kernelgrove rl-rows problems.jsonl --out runs/rl
    """
    from .. import generate
    from .terminal import Terminal

    settings = generate.load_settings(
        sources=sources,
        level=level,
        ids=ids,
        split=split,
        max_bytes=max_bytes,
        min_bytes=min_bytes,
        device=device,
        precision=precision,
        mode=mode,
        address=address,
        gpus=gpus,
        allow_unconfined=allow_unconfined,
    )
    with contextlib.closing(Terminal(settings)) as terminal, contextlib.redirect_stdout(sys.stderr):
        files = generate.write_rl_rows(out, settings, backend, listener=terminal)
    if as_json:
        typer.echo(json.dumps(dataclasses.asdict(files), default=str))
    else:
        typer.echo(
            f"Rows: {files.rows}. Problems left out: {files.unverifiable}.\nTRL: {files.trl}\nverl: {files.verl}"
        )
