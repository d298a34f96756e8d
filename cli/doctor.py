"""`kernelgrove doctor`."""

import dataclasses
import json
from typing import Annotated

import typer

from . import options


def doctor(
    device: Annotated[options.Devices | None, typer.Option(help="Default: cuda if there is a GPU.")] = None,
    model: Annotated[str | None, typer.Option(help="Check that the endpoint serves this model.")] = None,
    base_url: Annotated[str | None, typer.Option(help="Default: $OPENAI_BASE_URL.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a check.")] = False,
) -> None:
    """Check the compiler, GPU, sandbox, endpoint and Hub login. Exits with 1 if a run would fail.

    \b
    Example:
      kernelgrove doctor --model NAME --base-url http://localhost:8000/v1
    """
    from ..generate.doctor import diagnose

    broken = False
    for finding in diagnose(device, model, base_url):
        broken |= finding.state == "broken"
        line = f"{finding.state:7} {finding.subject:26} {finding.text}"
        typer.echo(json.dumps(dataclasses.asdict(finding)) if as_json else line)
    raise typer.Exit(int(broken))
