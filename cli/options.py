"""The options that `run` and `import` share. None leaves the choice to the config file, or to the default."""

from pathlib import Path
from typing import Annotated, Literal

import typer

Out = Annotated[Path, typer.Option(metavar="RUN", help="The run folder. One that exists is resumed or extended.")]
Device = Annotated[Literal["cpu", "cuda"] | None, typer.Option(help="Default: the run's, else cuda if there is a GPU.")]
Precision = Annotated[
    Literal["fp32", "reduced", "loose"] | None, typer.Option(help="The least exact class to accept. Default: reduced.")
]
Mode = Annotated[Literal["train", "eval"] | None, typer.Option(help="The mode that models run in. Default: train.")]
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
