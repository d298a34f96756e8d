"""The options that several commands share. None leaves the choice to the config file, or to the default."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import typer

Command = TypeVar("Command", bound=Callable[..., None])

# As in `schemas`, which takes too long to import for `--help`. A test keeps the two alike.
Devices = Literal["cpu", "cuda"]
Backends = Literal["cpp", "cuda", "triton"]
Precisions = Literal["fp32", "reduced", "loose"]
Styles = Literal["guided", "short", "chat"]
Modes = Literal["train", "eval"]

Out = Annotated[Path, typer.Option(metavar="RUN", help="The run folder. One that exists is resumed or extended.")]
Device = Annotated[Devices | None, typer.Option(help="Default: the run's, else cuda if there is a GPU.")]
Precision = Annotated[Precisions | None, typer.Option(help="The least exact class to accept. Default: reduced.")]
Mode = Annotated[Modes | None, typer.Option(help="The mode that models run in. Default: train.")]
Timeout = Annotated[float | None, typer.Option(metavar="S", help="For one call of a candidate. Default: 30.")]
Recheck = Annotated[bool | None, typer.Option("--recheck/--no-recheck", help="Measure winners again. Default: yes.")]
CompileBaseline = Annotated[
    bool | None,
    typer.Option("--compile-baseline/--no-compile-baseline", help="Time torch.compile beside winners. Default: yes."),
]
Address = Annotated[str | None, typer.Option(help="A Ray cluster to join: HOST:PORT or auto. Default: a private one.")]
Gpus = Annotated[int | None, typer.Option(help="How many GPUs to use. Default: all that the cluster has or can start.")]
AllowUnconfined = Annotated[
    bool | None,
    typer.Option("--allow-unconfined", help="Run others' code even where it could reach your files and the network."),
]
Config = Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Settings by these names. Options override it.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SOURCE]...",
        help="Problems: a KernelBench checkout, a folder, a .py, JSONL, JSON, CSV or parquet file, "
        "or a dataset, here or on the Hub. Default: the run's own, else the starters.",
    ),
]
Levels = Annotated[list[str] | None, typer.Option(help="Only these levels, such as 1,2. Repeatable.")]
Ids = Annotated[list[str] | None, typer.Option(help="Only these numbers, such as 1-20,25. Repeatable.")]
MaxBytes = Annotated[str | None, typer.Option(help="Shrink larger problems to this size, such as 512MB.")]
MinBytes = Annotated[str | None, typer.Option(help="Grow smaller ones to this. Default: only toy modules. 0: none.")]
Split = Annotated[str | None, typer.Option(help="Only this split of a dataset, such as test.")]

Backend = Annotated[Backends | None, typer.Option(help="Default: the device's own.")]
BaseUrl = Annotated[str | None, typer.Option(help="An OpenAI-compatible endpoint. Default: $OPENAI_BASE_URL.")]
Batch = Annotated[bool | None, typer.Option("--batch/--no-batch", help="Reach the model through RUN/batch/.")]
MaxTokens = Annotated[str | None, typer.Option(metavar="N", help="Pause before the run spends more, such as 5M.")]
MaxCost = Annotated[str | None, typer.Option(metavar="N", help="Pause before it costs more, at the config's prices.")]
ReplyTokens = Annotated[str | None, typer.Option(metavar="N", help="The limit on one reply. Default: 32768.")]
Concurrency = Annotated[int | None, typer.Option(help="Requests in flight. Default: 32.")]
Prompts = Annotated[Path | None, typer.Option(metavar="DIR", help="Templates that override ours.")]

_FOR_JUDGING = {
    "device": Device,
    "precision": Precision,
    "mode": Mode,
    "timeout": Timeout,
    "recheck": Recheck,
    "compile_baseline": CompileBaseline,
    "address": Address,
    "gpus": Gpus,
    "allow_unconfined": AllowUnconfined,
}


def with_judging_options(command: Command) -> Command:
    """For a command that judges kernels into a run. Its `**judging` gets the options, under their settings' names."""
    signature = inspect.signature(command)
    *own, _ = signature.parameters.values()
    keyword = inspect.Parameter.KEYWORD_ONLY
    shared = [inspect.Parameter(name, keyword, default=None, annotation=kind) for name, kind in _FOR_JUDGING.items()]
    command.__signature__ = signature.replace(parameters=[*own, *shared])  # type: ignore[attr-defined]
    command.__annotations__ |= _FOR_JUDGING
    return command
