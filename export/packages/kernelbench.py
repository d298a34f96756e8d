"""Packaged kernels in the layout of KernelBench's `runs/` folder, with the command that evaluates them there."""

from dataclasses import dataclass, field

from ...schemas import Problem, Qualification
from .summary import BestKernel, slug

_ARCHITECTURES = {"7.0": "Volta", "7.5": "Turing", "8.0": "Ampere", "8.6": "Ampere", "8.9": "Ada", "9.0": "Hopper"}
"""Its evaluator takes these names, and builds for Ada unless it is told another."""


@dataclass
class KernelBenchRun:
    name: str
    level: int
    backend: str
    gpu_arch: str | None
    """None for the CPU, on which that evaluator does not run."""
    numbers: list[int] = field(default_factory=list)
    refusals: dict[int, str] = field(default_factory=dict)
    """By problem number: why that evaluator may refuse a kernel that is right."""


class KernelBenchLayout:
    def __init__(self) -> None:
        self.runs: dict[str, KernelBenchRun] = {}

    def add(self, problem: Problem, kernel: BestKernel, facts: Qualification, code: str) -> str | None:
        """The kernel's file. The evaluator takes the problem from its own checkout, at full size, in training mode."""
        if problem.origin != "KernelBench" or problem.level is None or problem.number is None:
            return None
        if problem.variant_of or kernel.mode != "train":
            return None
        backend = "triton" if "triton.jit" in code else "cuda"
        name = f"{slug(kernel.hardware)}-{kernel.precision}-level{problem.level}" + "-triton" * (backend == "triton")
        arch = _ARCHITECTURES.get(kernel.arch, "Blackwell") if kernel.device == "cuda" else None
        run = self.runs.setdefault(name, KernelBenchRun(name, problem.level, backend, arch))
        if problem.number in run.numbers:
            return None  # Two versions of the benchmark can give one number to two problems; the first keeps it.
        run.numbers.append(problem.number)
        if refusal := _refusal(kernel, facts):
            run.refusals[problem.number] = refusal
        return f"kernelbench/{name}/level_{problem.level}_problem_{problem.number}_sample_0_kernel.py"


def _refusal(kernel: BestKernel, facts: Qualification) -> str | None:
    floating_weights = [spec for spec in facts.weights if "float" in spec.dtype]
    if dtypes := sorted({spec.dtype for spec in (*facts.inputs, *floating_weights)} - {"float32"}):
        return f"it takes {' and '.join(dtypes)}, which is cast to float32"
    if kernel.precision != "fp32":
        return f"its precision class, {kernel.precision}, allows more than 1e-4"
    if any("convolution" in name or "rnn" in name for name in facts.operators):
        return "it is compared with cuDNN in TF32, which is often more than 1e-4 from the truth itself"
    return None
