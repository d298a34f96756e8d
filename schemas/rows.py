"""The rows of the dataset: one class for each config."""

from typing import Literal

from .base import Frozen
from .search import Author, Category, Message
from .verdict import Device, Environment, Errors, Precision, Ratio, Status

DATASET_FORMAT_VERSION = 2
"""Format 1 lacks the columns that have a default here."""


class VaryingSize(Frozen):
    name: str
    low: int
    high: int
    usual: int


class DatasetRow(Frozen):
    id: str
    """Unique within its config."""
    problem_id: str
    """A hash of the problem's code."""
    problem_name: str
    """The problem's name in its source."""
    level: int | None
    """The problem's level in its source."""
    origin: str | None
    """Whom to credit for the problem."""
    problem_license: str | None = None
    """The problem's licence, as its source states it."""
    family: str
    """Shared by problems with the same operator graph. It decides the split."""
    hardware: str
    """The kind of device. Speedups from different kinds are not comparable."""
    device: Device
    """`cuda` or `cpu`."""
    backend: Literal["cpp", "cuda", "triton"]
    """The language that was asked for."""
    mode: Literal["train", "eval"]
    """The mode that the model is run in."""
    varying: tuple[VaryingSize, ...] = ()
    """The sizes that vary, with their ranges. A kernel must be right at all of them. Empty if all sizes are fixed."""
    older_checks: bool = True
    """A verdict in it is from before release 0.2's checks: timed on the problem's own draw alone, and less sure."""


class Siblings(Frozen):
    """The other judged candidates of a search that had the same parent. A sweep's variants count apart."""

    judged: int
    verified: int
    faster: int


class StepRow(DatasetRow):
    """A verified step from a parent kernel, through an idea, to a kernel."""

    problem: str
    """The PyTorch reference, as a KernelBench-format file."""
    parent_id: str | None
    """The nearest ancestor in this config, or the duplicate that was kept in its place; null for a root."""
    parent_kernel: str | None
    """The kernel that the idea was applied to; null for a translation."""
    round: int
    """The round of the search; 0 is the translation."""
    idea: str
    """The optimisation, in plain language."""
    category: Category
    """The kind of idea."""
    kernel: str
    """A Python file that defines `ModelNew`: the very text that was verified."""
    speedup: float
    """Eager PyTorch's time over the kernel's: the lowest on the problem's own draw and on ordinary data."""
    own_draw_speedup: float | None = None
    """`speedup` on the problem's own draw alone."""
    worst_size_speedup: float | None = None
    """Where sizes vary, `speedup` is a geometric mean over several, and this is the lowest of them."""
    timed_on: str = "own"
    """The kind of data on which `speedup` was measured; `own` is the problem's own draw."""
    kernel_ms: float
    """The time of one call."""
    vs_eager: Ratio
    """`speedup` with its 95% interval."""
    vs_same_precision: Ratio
    """The speedup over PyTorch at the kernel's own precision."""
    vs_compiled: Ratio | None
    """The speedup over `torch.compile`; only for kernels that were measured again."""
    gain: float | None
    """`speedup` over that of `parent_kernel`; null without a verified parent."""
    beats_parent: bool | None
    """Whether the gain is beyond the noise."""
    siblings: Siblings
    """How many other candidates of the search had this parent, were verified, and were faster."""
    precision: Precision
    """The most exact class that the kernel meets."""
    errors: Errors | None
    """Its distance from a float64 run, beside PyTorch's own."""
    own_kernel_share: float | None
    """The part of the device time that its own kernels take."""
    below_floor: bool
    """Faster than the device can move the inputs, weights and outputs once."""
    stale_buffers: tuple[str, ...]
    """Buffers, such as running statistics, that end up different from the reference's."""
    rechecked: bool
    """The figures come from a second measurement, on new seeds and with the stock build."""
    author: Author
    """Who wrote the kernel."""
    idea_author: Author
    """Who proposed the idea."""
    environment: Environment | None
    """Versions, and the containment that was in force."""


class TrajectoryStep(Frozen):
    id: str
    idea: str
    category: Category
    kernel: str
    speedup: float
    own_draw_speedup: float | None = None
    author: Author


class SizedRow(DatasetRow):
    length: int | None = None
    """The characters in its messages. In `dpo`, those of the prompt and the longer answer."""


class TrajectoryRow(SizedRow):
    """The path from a translation to a step that beats all before it."""

    problem: str
    """The PyTorch reference."""
    steps: tuple[TrajectoryStep, ...]
    """Each idea with its kernel and speedup, in order."""
    speedup: float
    """That of the last step, which is the fastest."""
    own_draw_speedup: float | None = None
    """`speedup` on the problem's own draw alone."""
    worst_size_speedup: float | None = None
    """Where sizes vary, `speedup` is a geometric mean over several, and this is the lowest of them."""
    messages: tuple[Message, ...]
    """The same steps as a conversation, as `kernelgrove run --style chat` holds it."""


class TrainingRow(SizedRow):
    prompt: tuple[Message, ...]
    """As kernelgrove sends it under `--style short`. It shows no other problem and no later kernel."""


class SftRow(TrainingRow):
    """A right translation, or an improvement that beats its parent beyond the noise."""

    completion: tuple[Message, ...]
    """The kernel, after its idea if it is an improvement."""
    category: Category
    """The kind of idea."""
    speedup: float
    """Over eager PyTorch."""
    own_draw_speedup: float | None = None
    """`speedup` on the problem's own draw alone."""
    worst_size_speedup: float | None = None
    """Where sizes vary, `speedup` is a geometric mean over several, and this is the lowest of them."""
    gain: float | None
    """Over the kernel in the prompt; null for a translation."""
    own_kernel_share: float | None = None
    """The part of the device time that its own kernels take."""
    author: Author
    """Who wrote the kernel."""


class IdeaRow(TrainingRow):
    """An idea whose kernel beat its parent beyond the noise."""

    completion: tuple[Message, ...]
    """The idea, with no code."""
    category: Category
    """The kind of idea."""
    speedup: float
    """Of its best kernel, over eager PyTorch."""
    gain: float
    """Of that kernel, over the one in the prompt."""
    author: Author
    """Who proposed the idea."""


class DpoRow(TrainingRow):
    """Two answers to one prompt: clearly faster against slower, or verified against wrong."""

    chosen: tuple[Message, ...]
    """The idea and kernel of a verified step."""
    rejected: tuple[Message, ...]
    """Those of a sibling."""
    chosen_id: str
    """Its id in `attempts`."""
    rejected_id: str
    """The sibling's id in `attempts`."""
    chosen_speedup: float
    """Over eager PyTorch."""
    rejected_speedup: float | None
    """Null when the sibling is wrong."""
    chosen_own_draw_speedup: float | None = None
    """`chosen_speedup` on the problem's own draw alone."""
    rejected_own_draw_speedup: float | None = None
    """The same for the sibling."""
    rejected_status: Status
    """`verified` when the sibling is only slower."""


class RepairRow(TrainingRow):
    """A failure, the verifier's feedback, and the verified fix."""

    completion: tuple[Message, ...]
    """The fixed kernel."""
    failed_id: str
    """The failure's id in `attempts`."""
    failed_status: Status
    """How it failed."""
    feedback: str
    """What the verifier said of it."""
    speedup: float
    """Of the fix, over eager PyTorch."""
    own_draw_speedup: float | None = None
    """`speedup` on the problem's own draw alone."""
    worst_size_speedup: float | None = None
    """Where sizes vary, `speedup` is a geometric mean over several, and this is the lowest of them."""
    author: Author
    """Who wrote the fix."""


class RlRow(TrainingRow):
    """A verifiable problem to generate answers for."""

    problem: str
    """The PyTorch reference, which the reward function takes."""
    accepted_precision: Literal["fp32", "reduced", "loose"]
    """The least exact class that the prompt allows."""
    best_speedup: float | None
    """That of the best kernel that the searches found; null if they verified nothing."""


class AttemptRow(DatasetRow):
    """A judged candidate, whatever became of it. Duplicates stay in."""

    problem: str
    """The PyTorch reference."""
    search_id: str
    """The search that it belongs to."""
    round: int
    """The round of the search; 0 is the translation."""
    parent_id: str | None
    """The nearest ancestor in this config."""
    repairs_id: str | None
    """The failed attempt that it mends."""
    idea: str
    """The optimisation, in plain language."""
    category: Category
    """The kind of idea."""
    kernel: str | None
    """Null when the reply held no code."""
    status: Status
    """The final verdict."""
    label: bool | None
    """Whether it is verified; null for `unverifiable`, `harness_error` and `suspect`, which leave that open."""
    detail: str
    """The verifier's feedback."""
    speedup: float | None
    """Over eager PyTorch; null unless verified."""
    own_draw_speedup: float | None = None
    """`speedup` on the problem's own draw alone."""
    worst_size_speedup: float | None = None
    """Where sizes vary, `speedup` is a geometric mean over several, and this is the lowest of them."""
    precision: Precision | None
    """Null unless verified."""
    author: Author
    """Who wrote the kernel."""


CONFIGS: dict[str, type[DatasetRow]] = {
    "steps": StepRow,
    "trajectories": TrajectoryRow,
    "sft": SftRow,
    "ideas": IdeaRow,
    "dpo": DpoRow,
    "repair": RepairRow,
    "rl": RlRow,
    "attempts": AttemptRow,
}
