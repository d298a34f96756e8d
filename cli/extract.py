"""`kernelgrove extract`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from . import options

if TYPE_CHECKING:
    from ..generate.problems.extraction import Extraction

_LEAST_SHOWN = 0.005


def extract(
    model: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="A problem file, or a transformers model: its folder or its Hub name."),
    ],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to write the problems.")],
    device: Annotated[options.Devices | None, typer.Option(help="Default: cuda if there is a GPU.")] = None,
    dtype: Annotated[
        Literal["float32", "bfloat16", "float16"] | None,
        typer.Option(help="Of a transformers model. Default: its config's."),
    ] = None,
    size: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=LOW:USUAL:HIGH", help="A size's range, such as tokens=1:512:4096, or batch=1."),
    ] = None,
    min_share: Annotated[float, typer.Option(help="Skip layers with less of the model's time.")] = 0.02,
    top: Annotated[int | None, typer.Option(metavar="N", help="Only the N layers with the most time.")] = None,
    timeout: Annotated[float, typer.Option(metavar="S", min=1, help="For the whole model.")] = 900,
    allow_unconfined: options.AllowUnconfined = None,
    as_json: options.AsJson = False,
) -> None:
    """Write a model's hot layers as problems.

    \b
    Examples:
      kernelgrove extract HuggingFaceTB/SmolLM2-135M-Instruct --out layers
      kernelgrove extract my_model.py --size tokens=1:512:4096 --out layers
    """
    from ..generate.problems import extraction
    from .terminal import printable

    found = extraction.extract(
        model,
        out,
        device=device,
        dtype=dtype,
        sizes=dict(map(extraction.parse_size, size or ())),
        min_share=min_share,
        top=top,
        timeout_s=timeout,
        allow_unconfined=bool(allow_unconfined),
    )
    typer.echo(found.model_dump_json() if as_json else "\n".join(map(printable, _as_lines(found, out))))


def _as_lines(found: "Extraction", out: Path) -> list[str]:
    def most(ceiling: float | None) -> str:
        return f"{ceiling:.2f}x" if ceiling else "any"

    usual = ", ".join(f"{name}={ends.usual}" for name, ends in found.sizes.items())
    lines = [f"The model takes {found.model_ms:,.2f} ms on {found.device}" + f", at {usual}" * bool(usual)]
    lines.append(f"{'share':>7} {'at most':>8} {'calls':>6}  problem")
    for layer in found.layers:
        notes = [f"{name} {low} to {high}" for name, (low, high, _) in layer.varying.items()]
        notes += [layer.variant] if layer.variant else []
        file = f"{layer.name}.py" + f"  ({'; '.join(notes)})" * bool(notes)
        lines.append(f"{layer.share:7.1%} {most(layer.ceiling):>8} {len(layer.places):6}  {file}")
    for left in found.left:
        if left.share >= _LEAST_SHOWN:
            lines.append(f"{left.share:7.1%} {'-':>8} {left.calls:6}  none for {left.layer}: {left.reason}")
    if not found.layers:
        return [*lines, "No layer is worth a kernel, so nothing was written"]
    count = f"{len(found.layers)} problem{'s' * (len(found.layers) != 1)}"
    gain = f", so the model can get at most {found.ceiling:.2f} times as fast" if found.ceiling else ""
    lines.append(f"Wrote {count} to {out}. They take {found.share:.0%} of the time{gain}")
    if not found.sizes:
        lines.append(
            "No size varies, so kernels will serve only these shapes. Add VARYING to the model's file for more"
        )
    return lines
