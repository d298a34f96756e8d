"""What a collection holds. It is stored beside the collection's README, which is made from it."""

import re
from pathlib import Path

from ...schemas import Device, Frozen, Precision
from ...schemas.varying import SizeRange

SUMMARY_FILE = "kernelgrove-kernels.json"
DEFAULT_NAME = "grove_kernels"


class BestKernel(Frozen):
    """The best for one problem, kind of hardware, mode and precision class."""

    name: str
    problem: str
    problem_id: str
    candidate_id: str
    hardware: str
    device: Device
    arch: str
    mode: str
    precision: Precision
    speedup: float
    """Over eager PyTorch: the lowest on the problem's own draw and on ordinary data."""
    own_draw_speedup: float | None = None
    """On the problem's own draw alone."""
    drop_in_speedup: float | None = None
    """What is left of `speedup` when the cost of the drop-in's checks is added to each call."""
    varying: dict[str, SizeRange] = {}
    superseded: bool = False
    """Its problem has been edited since."""
    older_checks: bool = True
    """It was judged before release 0.2's checks, as was all in a collection that lacks this field."""
    packaged: bool
    caveat: str | None
    """Why it is not packaged by default."""
    path: str
    """Of the package's folder, or else of the kernel's source, relative to the output folder."""
    prebuilt: bool
    """It loads without a compiler."""


class PackageSummary(Frozen):
    kernelgrove: str
    name: str = DEFAULT_NAME
    """Under which the collection is imported."""
    kernels: tuple[BestKernel, ...]
    without_kernel: dict[str, str]
    """Why a problem has no verified kernel, by its name and id."""
    older_checks: int = 0
    """How many of the kernels were judged before release 0.2's checks."""
    notes: tuple[str, ...] = ()
    """What the user should know, such as which of their files were kept. They are not stored."""


def earlier_summary(out: Path) -> PackageSummary:
    try:
        return PackageSummary.model_validate_json((out / SUMMARY_FILE).read_bytes())
    except (OSError, ValueError):
        return PackageSummary(kernelgrove="", kernels=(), without_kernel={})


def slug(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))[:56].strip("-")
