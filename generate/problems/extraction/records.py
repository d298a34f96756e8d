"""What is asked of the sandbox, and what comes back from it."""

import re
from typing import Literal

from pydantic import Field, computed_field

from ....schemas import Device, Frozen, InputError
from ....schemas.varying import SizeRange

Dtype = Literal["float32", "bfloat16", "float16"]


class ExtractionTask(Frozen):
    code: str | None = None
    """Of a problem file."""
    config: str | None = None
    """Or else the text of a transformers model's config.json."""
    folder: str | None = None
    device: Device
    dtype: Dtype | None
    sizes: dict[str, SizeRange]
    min_share: float
    top: int | None = None


class LeftLayer(Frozen):
    layer: str
    """The name of its class or function."""
    calls: int
    """In one call of the model."""
    share: float = Field(ge=0, le=1)
    """Of the model's time, in all those calls, at the usual sizes."""
    reason: str


class ExtractedLayer(Frozen):
    name: str = Field(pattern=r"^[a-z0-9_]{1,80}$")
    """Of the problem, and of its file without `.py`."""
    layer: str
    places: tuple[str, ...]
    """Its names in the model, once for each call."""
    share: float = Field(ge=0, le=1)
    varying: dict[str, SizeRange]
    variant: str | None = None
    """Set if the model has it only when it is called in this other way, in place of a layer that is counted already."""
    code: str = Field(exclude=True, max_length=1 << 20)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ceiling(self) -> float | None:
        return _ceiling(self.share)


class Extraction(Frozen):
    device: Device
    sizes: dict[str, SizeRange]
    model_ms: float
    """One call, at the usual sizes."""
    layers: tuple[ExtractedLayer, ...]
    """By falling share, and then their variants."""
    left: tuple[LeftLayer, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def share(self) -> float:
        return min(1.0, sum(layer.share for layer in self.layers if not layer.variant))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ceiling(self) -> float | None:
        return _ceiling(self.share)


def _ceiling(share: float) -> float | None:
    """Amdahl's law: the model's speedup if this part took no time at all. None if the part is the whole."""
    return 1 / (1 - share) if share < 0.999 else None


def parse_size(text: str) -> tuple[str, SizeRange]:
    """`tokens=1:512:4096` is the least, the usual and the greatest size; `batch=8` does not vary."""
    found = re.fullmatch(r"\s*(\w+)\s*=\s*(\d{1,9})(?::(\d{1,9}):(\d{1,9}))?\s*", text)
    low, usual, high = (int(found[group] or found[2]) for group in (2, 3, 4)) if found else (0, 0, 0)
    if not found or not 1 <= low <= usual <= high:
        raise InputError(f"--size {text}: write the least, the usual and the greatest, as in tokens=1:512:4096, or one")
    return found[1], SizeRange(low, high, usual)
