"""What `kernelgrove serve` and its clients send each other."""

from pydantic import Field

from ..schemas import AcceptedPrecision, Device, Frozen, Mode, Verdict

TOKEN_VARIABLE = "KERNELGROVE_TOKEN"
URL_VARIABLE = "KERNELGROVE_URL"
MOST_CHARACTERS = 1 << 20


class Rules(Frozen):
    """What a prompt told the model. A server that judges by other rules refuses; null leaves a rule to the server."""

    device: Device | None = None
    mode: Mode | None = None
    precision: AcceptedPrecision | None = None


class VerifyRequest(Frozen):
    problem: str = Field(max_length=MOST_CHARACTERS)
    """A KernelBench-format file: `Model`, `get_inputs` and `get_init_inputs`."""
    kernel: str = Field(max_length=MOST_CHARACTERS)
    """A Python file that defines `ModelNew`, or a model's whole reply."""
    rules: Rules = Rules()
    deadline_s: float | None = Field(default=None, gt=0)
    """Seconds until the answer is "no label", with queueing. The server's own deadline is the default and the most."""
    name: str = Field(default="", max_length=200)
    """The problem's name, for a server that keeps a run."""
    author: str = Field(default="rollout", min_length=1, max_length=200)
    """Who wrote the kernel, such as a checkpoint, for a server that keeps a run."""


class Assessment(Frozen):
    verdict: Verdict
    reward: float | None
    """The default reward. Null means that there is no label: leave the sample out, and never count it as 0."""
    feedback: str | None
    """The verdict in words, for the model's next turn. Null where there is no label."""
