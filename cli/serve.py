"""`kernelgrove serve`."""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from . import options


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="Keep what is judged in this run folder.")] = None,
    queue: Annotated[int | None, typer.Option(help="The most candidates to hold at once. Default: 512.")] = None,
    deadline: Annotated[float | None, typer.Option(metavar="S", help="For a request. Default: 900.")] = None,
    judge_limit: Annotated[
        float | None, typer.Option(metavar="S", help="The longest that a candidate may hold a judge. Default: 180.")
    ] = None,
    device: options.Device = None,
    precision: options.Precision = None,
    mode: options.Mode = None,
    timeout: options.Timeout = None,
    address: options.Address = None,
    gpus: options.Gpus = None,
    allow_unconfined: options.AllowUnconfined = None,
    as_json: Annotated[bool, typer.Option("--json", help="Once ready, print the address as one JSON object.")] = False,
) -> None:
    """Serve the verifier over HTTP, for RL trainers.

    Clients send the token in $KERNELGROVE_TOKEN. If that is not set, a new one is printed.

    \b
    Examples:
      kernelgrove serve --port 8000
      kernelgrove serve --out runs/rollouts
    """
    from pydantic import ValidationError

    from .. import generate
    from ..generate.driver.settings import option
    from ..generate.service.server import RunningService
    from ..schemas import InputError
    from ..verify.wire import TOKEN_VARIABLE
    from .terminal import Terminal

    settings = generate.load_settings(
        device=device,
        precision=precision,
        mode=mode,
        timeout=timeout,
        address=address,
        gpus=gpus,
        allow_unconfined=allow_unconfined,
    )
    given = {"host": host, "port": port, "queue": queue, "deadline": deadline, "judge_limit": judge_limit}
    try:
        service = generate.ServiceSettings.model_validate({k: v for k, v in given.items() if v is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{option(str(first['loc'][0]))}: {first['msg']}") from None
    stdout = sys.stdout

    def announce(running: RunningService) -> None:
        new_token = None if os.environ.get(TOKEN_VARIABLE, "").strip() else running.token
        if as_json:
            typer.echo(json.dumps({"url": running.url, "token": new_token}), stdout)
        else:
            token_line = f"\nGive clients this token: export {TOKEN_VARIABLE}={new_token}" if new_token else ""
            typer.echo(f"Serving at {running.url} (API docs: {running.url}/docs){token_line}", stdout)

    # Ray prints news of lost nodes to stdout, which is for the address alone.
    with contextlib.closing(Terminal(settings)) as terminal, contextlib.redirect_stdout(sys.stderr):
        generate.serve(settings, service, out, on_ready=announce, listener=terminal)
