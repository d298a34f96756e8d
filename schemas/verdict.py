"""What the verifier is asked, and what it found."""

from typing import Literal, Self

from pydantic import Field, model_validator

from .base import Frozen
from .ranking import beats
from .varying import Sizes

Device = Literal["cpu", "cuda"]
Backend = Literal["cpp", "cuda", "triton"]
Mode = Literal["train", "eval"]
AcceptedPrecision = Literal["fp32", "reduced", "loose"]
Precision = Literal[AcceptedPrecision, "float16", "bfloat16"]
Status = Literal[
    "verified",
    "incorrect",
    "no_kernel",
    "tampered",
    "no_code",
    "build_error",
    "runtime_error",
    "timeout",
    "unverifiable",
    "harness_error",
    "suspect",
]
"""No judge says `suspect`. Exports do, of a kernel that passed while another version from its sweep is unsteady."""
NEVER_A_LABEL: frozenset[Status] = frozenset({"unverifiable", "harness_error", "suspect"})
HOPELESS_SLOWDOWN = 200.0
"""The `most_slowdown` of searches and rewards."""


class VerifySettings(Frozen):
    device: Device = "cpu"
    precision: AcceptedPrecision = "reduced"
    """The least exact class that is accepted."""
    mode: Mode = "train"
    """KernelBench leaves its models in training mode."""
    timeout_s: float = Field(default=30.0, gt=0)
    """For one call of the candidate."""
    build_timeout_s: float = Field(default=600.0, gt=0)
    most_slowdown: float | None = Field(default=None, gt=1)
    """A kernel that is so many times slower than PyTorch, and takes over a second, is given up as a `timeout`."""
    lanes: int | None = Field(default=None, ge=1, le=16)
    """How many candidates, of different problems, may be checked at once on one device. By default 1 on a CPU, and up
    to 4 on a GPU."""
    allow_unconfined: bool = False
    """Run problems and candidates even where Linux cannot keep them from your files and the network."""


class Hardware(Frozen):
    """One kind of device. Speedups from different names are never compared."""

    kind: Literal["hardware"] = "hardware"
    device: Device
    name: str
    arch: str
    """A compute capability such as "9.0", or a CPU's such as "x86_64 AVX512"."""
    processors: int
    """Multiprocessors, or the threads that PyTorch uses."""
    memory_bytes: int
    l2_bytes: int | None = None
    shared_bytes_per_block: int | None = None
    bandwidth_gb_s: float
    """Measured on a large copy, counting bytes read and written."""
    read_gb_s: float | None = None
    """Measured on a large sum, which only reads."""
    fp32_tflops: float
    """Measured on a large strict float32 matrix product."""
    fp16_tflops: float | None = None


class Environment(Frozen):
    device: Device
    hardware: str
    """`Hardware.name`."""
    torch: str
    python: str
    compiler: str
    kernelgrove: str
    mode: Mode
    containment: tuple[str, ...]
    """The protections that were in force around the candidate."""


class Ratio(Frozen):
    """A baseline's time over the candidate's: the median of interleaved pairs, with a 95% interval."""

    median: float
    low: float
    high: float
    baseline_ms: float


class SizeTiming(Frozen):
    """At one choice of the sizes that vary. The fields are those of `Timing`."""

    sizes: Sizes
    candidate_ms: float
    launch_ms: float = 0.0
    eager: Ratio
    compiled: Ratio | None = None


class Timing(Frozen):
    """Measured on the kind of data on which the candidate gains least.

    Where sizes vary, each ratio and time is the geometric mean over `by_size`.
    """

    candidate_ms: float
    """On a GPU, the longer of its time on the device and `launch_ms`, as in a loop."""
    launch_ms: float = 0.0
    """The host's time in a call on a GPU. 0 where the call is so long that it was not measured."""
    pairs: int
    eager: Ratio
    same_precision: Ratio
    """Against PyTorch at the candidate's own precision: strict for `fp32`, TF32 allowed otherwise."""
    compiled: Ratio | None = None
    """Against `torch.compile`; only when a winner is measured again."""
    below_floor: bool = False
    """Faster than the device can move the inputs, weights and outputs once."""
    timed_on: str = "own"
    """That kind of data. "own" is the problem's own draw, with its initial weights."""
    by_data: dict[str, Ratio] = {}
    """Over eager PyTorch, for "own" and each other kind of data that was timed in full. Empty before 0.2."""
    by_size: tuple[SizeTiming, ...] = ()
    """From the least sizes to the greatest. Empty unless sizes vary."""

    @property
    def worst_size(self) -> SizeTiming | None:
        return min(self.by_size, key=lambda one: one.eager.median, default=None)

    @property
    def on_own_draw(self) -> Ratio:
        return self.by_data.get("own", self.eager)


class Errors(Frozen):
    """Distance from a float64 run, each element relative to its size plus the output's RMS; worst plain trial."""

    rms: float
    max: float
    pytorch_rms: float
    """What PyTorch gets on that trial, in the problem's own dtype and with TF32 off."""
    trials: tuple[str, ...]
    """The input distributions that were tried."""


class KernelProfile(Frozen):
    name: str
    own: bool
    """False for PyTorch's operators and for libraries."""
    calls: int
    ms: float
    """In all, during one traced call."""
    registers: int | None = None
    spill_bytes: int | None = None
    shared_bytes: int | None = None
    counters: dict[str, float] = {}
    """From Nsight Compute, when asked for."""


class Verdict(Frozen):
    status: Status
    detail: str = ""
    """What a model needs to repair the candidate."""
    unsteady: bool = False
    """It is `incorrect`, but was right when it was called again on the same inputs."""
    precision: Precision | None = None
    speedup: float | None = None
    """Over eager PyTorch: the lowest on the problem's own draw and on ordinary data."""
    timing: Timing | None = None
    errors: Errors | None = None
    own_kernel_share: float | None = None
    """The part of the device time that the candidate's own kernels take; null inside a CUDA graph."""
    kernels: tuple[KernelProfile, ...] = ()
    compiler_notes: tuple[str, ...] = ()
    """What the compiler found that may cost time."""
    stale_buffers: tuple[str, ...] = ()
    """Buffers, such as running statistics, that end up different from the reference's."""
    sanitizer: Literal["clean", "failed", "skipped"] | None = None
    """compute-sanitizer's finding; only when a winner is measured again on CUDA."""
    environment: Environment | None = None
    seconds: dict[str, float] = {}
    """Where the time went. Every stage but "build" holds the device; lanes that share it split that time."""

    @model_validator(mode="after")
    def _measured_only_when_verified(self) -> Self:
        measured = (self.precision, self.speedup, self.timing)
        if any((value is not None) != (self.status == "verified") for value in measured):
            raise ValueError("precision, speedup and timing are given if, and only if, the status is verified")
        return self

    @property
    def device_seconds(self) -> float:
        return sum(seconds for stage, seconds in self.seconds.items() if stage != "build")

    def beats(self, other: "Verdict") -> bool:
        """Faster than another verified candidate of the same problem and hardware, beyond the noise of both."""
        return bool(self.timing and other.timing and beats(self.timing.eager, other.timing.eager))
