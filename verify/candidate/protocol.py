"""What the referee asks of a candidate's process, and the answers, which it treats as untrusted."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from ...schemas import Frozen, Hardware, KernelProfile, VerifySettings
from ..build.extension import Compiled, Extension
from ..device.arena import Slot

Manner = Literal["watched", "traced", "sabotaged", "timed", "rehearsed", "profiled"]
"""How a call is made. The first three poison fresh memory and note whether a kernel of its own ran."""
End = Literal["start", "end"]
Failure = Literal["no_code", "build_error", "runtime_error", "incorrect", "tampered", "out_of_memory", "harness_error"]


@dataclass(frozen=True)
class LoadCandidate:
    code: str
    neighbours: dict[str, bytes]
    """The files beside the problem that it uses, which a copy of its constructor needs too."""
    compiled: list[Compiled]
    hardware: Hardware
    settings: VerifySettings
    init_inputs: bytes
    init_seed: int
    born_on: str
    default_device: str | None


@dataclass(frozen=True)
class UseArena:
    """For the calls from now on. There is one for each choice of sizes. Its file descriptor follows."""

    size: int
    arguments: Any
    """Of `forward`, with None in the place of each tensor."""
    outputs: dict[str, Slot]
    outputs_last: bool
    """What a call returns must survive later calls."""
    changed_inputs: frozenset[str]


@dataclass(frozen=True)
class Instantiate:
    """Construct another `ModelNew`, and give it the weights that lie in the arena."""

    instance: str
    weights: dict[str, Slot]
    parameters: frozenset[str]


@dataclass(frozen=True)
class CallForward:
    instance: str
    inputs: dict[str, Slot]
    manner: Manner
    core: int
    """Where both sides are timed."""
    head_start_ms: float = 0
    fenced_at: End | None = None
    """Tensors lie with this end against unmapped memory."""
    warm_up: bool = False
    """A call on older inputs goes first, untimed."""


@dataclass(frozen=True)
class Deliver:
    """Copy the last call's outputs to the arena."""

    buffers: tuple[str, ...] = ()
    """Also summarise these buffers, named as in the reference."""
    release_memory: bool = False
    drop: tuple[str, ...] = ()
    """The instances that are not needed again."""


Command = LoadCandidate | UseArena | Instantiate | CallForward | Deliver | None


class Trace(Frozen):
    ran: bool = False
    """A kernel of its own was run."""
    wrote: bool = False
    """Its own kernel wrote values that no tensor held before."""
    likeness: int = 0
    """The closest that something computed without its kernels came to the outputs."""
    operators: frozenset[str] = frozenset()
    """What else computed: PyTorch's operators by name, and "library" for the rest."""
    tf32_convolution: bool = False

    @property
    def alone(self) -> bool:
        return self.ran and not self.operators


class Answer(Frozen):
    failure: Failure | None = None
    detail: str = ""
    wants: Extension | None = None
    """Not the answer yet: it waits for this to be built."""
    tracing_s: float = 0.0
    """Not the answer yet: our own tracer has used this much more of the call's time."""
    ms: float = 0.0
    starved: float = Field(default=0.0, ge=0, le=1)
    trace: Trace = Trace()
    kernels: tuple[KernelProfile, ...] = ()
    buffers: dict[str, tuple[float, float]] = {}
    unmatched: tuple[str, ...] = ()
    """Parameters of the reference that found no place in the candidate."""
    renamed: dict[str, str] = {}
    """The candidate's name for each weight that it names otherwise."""
    containment: tuple[str, ...] = ()
