"""What the user may choose about written problems, and what is known of each. Imports no torch."""

from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

from pydantic import Field, field_validator
from pydantic_core import PydanticCustomError

from ....schemas import Device
from ....schemas.base import Frozen
from .operators import OPERATORS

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
    varying: float = Field(default=0.25, ge=0, le=1)
    """The share of the problems whose batch size and sequence length vary, as far as each can."""
    operators: tuple[str, ...] = ()
    """Only these operators, or families of them. Letter case matters only to tell `Attention` from `attention`."""

    @field_validator("operators")
    @classmethod
    def _by_their_own_names(cls, wanted: tuple[str, ...]) -> tuple[str, ...]:
        known: dict[str, list[str]] = {}
        for operator in OPERATORS.values():
            for word in (operator.family, operator.name, operator.name.format(n="N", width="")):
                known.setdefault(word.lower(), []).append(operator.name)
        for word in wanted:
            if word.lower() not in known:
                families = ", ".join(sorted({operator.family for operator in OPERATORS.values()}))
                near = "".join(f" Did you mean {each}?" for each in get_close_matches(word.lower(), known, 1))
                message = "no operator or family is called {word}.{near} The families are {families}"
                raise PydanticCustomError("operator", message, {"word": word, "near": near, "families": families})
        return tuple(
            sorted({name for word in wanted for name in ([word] if word in OPERATORS else known[word.lower()])})
        )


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
    """At the greatest sizes."""
    varying: tuple[str, ...]
