"""What the user may choose about written problems, and what is known of each. Imports no torch."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from ....schemas import Device
from ....schemas.base import Frozen

Level = Literal[1, 2, 3, 4]
Dtype = Literal["float32", "bfloat16", "float16"]
Sizes = Literal["mixed", "round", "odd"]

# Shares of the tries. Level 1 has only a few hundred graphs, so a large set soon holds them all.
LEVEL_SHARES: dict[Level, float] = {1: 4, 2: 48, 3: 35, 4: 13}
DTYPE_SHARES: dict[Dtype, float] = {"float32": 50, "bfloat16": 30, "float16": 20}
ODD_SHARES: dict[Sizes, float] = {"mixed": 0.3, "round": 0, "odd": 1}


class SynthSettings(Frozen):
    seed: int = 0
    device: Device = "cuda"
    """What the sizes are chosen for. Writing needs no such device."""
    levels: tuple[Level, ...] = Field(default=(1, 2, 3, 4), min_length=1)
    """1: one operator. 2: a chain of two to five. 3: a graph with branches. 4: a block of a network."""
    dtypes: tuple[Dtype, ...] = Field(default=("float32", "bfloat16", "float16"), min_length=1)
    sizes: Sizes = "mixed"
    """Odd sizes are no multiples of 8."""


@dataclass(frozen=True)
class Written:
    graph: str
    code: str
    name: str
    level: int
    dtype: str
    odd: bool
    operators: tuple[str, ...]
    families: tuple[str, ...]
    predicted_ms: float
