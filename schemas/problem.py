"""A problem, and what the verifier learnt about it before any candidate was written."""

from typing import Literal, Self

from pydantic import Field

from .base import Frozen, content_id
from .varying import SizeRange

EVALUATION_ONLY = "evaluation-only"
"""The licence of a problem whose source forbids training on it."""


class Problem(Frozen):
    """A KernelBench-format file: `Model`, `get_inputs` and `get_init_inputs`."""

    kind: Literal["problem"] = "problem"
    id: str
    """A hash of the code. Name, level and number are only labels."""
    code: str
    name: str
    level: int | None = None
    number: int | None = None
    origin: str | None = None
    """Whom to credit: "KernelBench", "kernelgrove", a Hub dataset id or a repository. Never a local path."""
    license: str | None = None
    """As its source states it."""
    graph: str | None = None
    """An id of its traced operator graph, equal for problems that differ only in spelling, sizes and constants."""
    folder: str | None = Field(default=None, exclude=True)
    """Where its file lay on the user's disk. Its code may read what is there. It is never logged or exported."""
    has_toy_sizes: bool = False
    """Its source gives only token sizes, as KernelBook does, so a run grows it unless told not to."""
    variant_of: str | None = None
    """The id of the problem that this one was shrunk or grown from."""
    variant_note: str | None = None
    """Which sizes the variant changed."""

    @classmethod
    def from_code(cls, code: str, name: str = "problem", **labels: object) -> Self:
        """The same problem gets the same id however an editor saved it."""
        code = code.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").strip("\n").rstrip() + "\n"
        return cls.model_validate({"id": content_id(code), "code": code, "name": name, **labels})


def license_of(problem: Problem) -> str | None:
    """The stated one, or that of a source that we know."""
    return problem.license or ("mit" if problem.origin in ("KernelBench", "kernelgrove") else None)


class TensorSpec(Frozen):
    name: str
    shape: tuple[int, ...]
    dtype: str
    """Without the "torch." prefix."""
    strides: tuple[int, ...]
    axes: tuple[str | None, ...] = ()
    """Where sizes vary: for each dimension the size that it equals, "*" if it varies otherwise, or null if fixed."""


class Qualification(Frozen):
    """Whether a problem can tell right from wrong on one kind of hardware, and the facts that prompts need."""

    kind: Literal["qualification"] = "qualification"
    problem_id: str
    hardware: str
    """`Hardware.name`."""
    verifiable: bool
    reason: str | None = None
    """Why it is not verifiable."""
    may_pass_later: bool = False
    """The cause may be the machine's, such as a missing package, so a later command may log another record."""
    varying: dict[str, SizeRange] = {}
    """The sizes that vary. The shapes and figures below are those at the usual sizes."""
    inputs: tuple[TensorSpec, ...] = ()
    """The tensors among the arguments of `forward`, named by position: "0", "1", or "2.0" when nested."""
    other_inputs: dict[str, str] = {}
    """The `repr` of each argument that is no tensor, by position."""
    init_inputs: str | None = None
    """The `repr` of the constructor's arguments."""
    outputs: tuple[TensorSpec, ...] = ()
    updated_inputs: tuple[str, ...] = ()
    """The inputs that the reference updates for its caller, such as a KV cache. A kernel must update them too."""
    weights: tuple[TensorSpec, ...] = ()
    operators: tuple[str, ...] = ()
    """The distinct ATen operators that the reference computes with, in order of first use."""
    has_products: bool = False
    """Whether it holds a matrix product, convolution or attention, so that precision `reduced` exists."""
    eager_ms: float | None = None
    floor_bytes: int | None = None
    """Inputs, weights and outputs: what a kernel that needs them all must move."""
    unread_bytes: int = 0
    """Those of them that the reference does not read, such as most rows of an embedding."""
    output_bytes: int = 0
    flops: int | None = None
    """Of the matrix products, convolutions and attention alone."""
