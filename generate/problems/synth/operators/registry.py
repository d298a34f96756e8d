"""What an operator is to the writer of problems, and when it makes sense to use one.

Facts about a value keep silly steps from being written at all:

    raw       an input, untouched
    affine    an affine function of a product's result, so that another product or a sum would fold into that product
    squashed  out of a bounded or one-sided function, and not yet mixed or normalised again
    ties      many elements are equal, so that their order is free
    wild      its scale depends on the problem's sizes, so that only a norm may follow
    repeated  upsampled or padded, which pooling would partly undo
    pooled    each sample was reduced to one row
    rounded   quantised before, so that values would lie on the edges of a second quantisation's steps
    final     nothing may follow

What depends on the numbers is left to probe.py.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from ..draft import Draft, Value

Role = Literal["source", "product", "norm", "activation", "arithmetic", "mixer", "ending", "motif"]
Write = Callable[[Draft, Value], Value]

ANY = "rows tokens signal image volume"
FLAT = "rows tokens"
GRID = "signal image volume"
_LASTING = frozenset({"repeated", "pooled", "rounded"})


@dataclass(frozen=True)
class Operator:
    name: str
    phrase: str
    """For the docstring. `{n}` is the number of spatial axes, and `{width}` is "features" or "channels"."""
    write: Write
    family: str
    role: Role
    on: str = ANY
    weight: float = 1
    needs: str = ""
    avoids: str = ""
    gives: str = ""
    keeps: str = ""
    reshapes: bool = False
    float32_only: bool = False
    """PyTorch lacks it in half precision, or its result there is mostly rounding."""

    def suits(self, draft: Draft, x: Value) -> bool:
        return (
            x.facts.isdisjoint(self.avoids.split())
            and x.facts.issuperset(self.needs.split())
            and "final" not in x.facts
            and ("wild" not in x.facts or self.role == "norm")
            and (draft.dtype == "float32" or not self.float32_only)
        )

    def apply(self, draft: Draft, x: Value) -> Value:
        start, told = len(draft.lines), len(draft.story)
        with draft.undone_if_unfit():
            result = self.write(draft, x)
        if result.shape == x.shape and self.role != "source":
            # The probe looks at the value on either side of these marks, and tries the problem without the step.
            mark = len(draft.operators)
            draft.lines.insert(start, f"@_before{mark} = {x}")
            draft.lines.append(f"@{result} = _step(_before{mark}, {result})")
        draft.operators.append(self.name)
        if self.phrase:
            words = {"n": x.rank, "width": x.width_word}
            draft.story[told:] = [(self.name.format(**words), self.phrase.format(**words))]
        facts = x.facts & {*self.keeps.split(), *_LASTING} | {*self.gives.split(), *["final"] * (self.role == "ending")}
        return replace(result, facts=facts)


OPERATORS: dict[str, Operator] = {}


class Group:
    """Registers operators that share their family, role and other traits."""

    def __init__(self, family: str, role: Role, **traits: Any) -> None:
        self._traits = {"family": family, "role": role, **traits}

    def __call__(self, name: str, phrase: str, **traits: Any) -> Callable[[Write], Write]:
        def register(write: Write) -> Write:
            assert name not in OPERATORS, name
            OPERATORS[name] = Operator(name, phrase, write, **(self._traits | traits))
            return write

        return register

    def formula(
        self,
        name: str,
        phrase: str,
        template: str,
        passes: float = 1,
        layer: str = "",
        constants: dict[str, Sequence[float]] | None = None,
        **traits: Any,
    ) -> None:
        """An operator of one line that keeps the shape. Some people would write it as the given `layer`.

        In the template, `{x}` is the value, `{dim}` its feature axis, and `{name}` a constant. `{+name}` is a new input
        of the same shape, `{?name}` a new mask, `{*name}` a learnt gain for each channel and `{~name}` a learnt offset.
        """

        def write(draft: Draft, x: Value) -> Value:
            if layer and draft.chance(0.3):
                member = draft.layer(name.lower(), layer.format(dim=x.axis))
                return draft.step(x, f"{member}({x})", passes=passes)
            filled = {"x": x.name, "dim": str(x.axis)}
            for field in re.findall(r"\{(.+?)\}", template):
                filled[field] = filled.get(field) or _fill(draft, x, field, constants or {})
            return draft.step(x, re.sub(r"\{(.+?)\}", lambda match: filled[match[1]], template), passes=passes)

        self(name, phrase, **traits)(write)


def _fill(draft: Draft, x: Value, field: str, constants: dict[str, Sequence[float]]) -> str:
    match field[0]:
        case "+":
            return draft.input(field[1:], x.shape)
        case "?":
            return draft.input(field[1:], x.shape, f"torch.rand({{shape}}) < {draft.pick(0.5, 0.7, 0.8)}", "bool")
        case "*":
            return draft.parameter(field[1:], x.per_channel, "torch.rand({shape}) + 0.5")
        case "~":
            return draft.parameter(field[1:], x.per_channel, "0.5 * torch.randn({shape})")
    return draft.constant(field, *constants[field])
