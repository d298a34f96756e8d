"""What a verdict means to a trainer: a reward, and words for the model's next turn."""

import math

from ..schemas import NEVER_A_LABEL, Verdict
from .wire import Assessment

FOR_BEING_RIGHT = 0.1
FULL_CREDIT_GAIN = 0.1  # A kernel that is surely this much faster than PyTorch may leave it any part of the work.
_DETAIL_CHARACTERS = 4000
_KERNELS_SHOWN = 6


def default_score(verdict: Verdict) -> float:
    """0 unless verified. Then 0.1, and more for speed, as far as the kernel does the work or makes a real gain."""
    if verdict.timing is None:
        return 0.0
    sure_speedup = verdict.timing.eager.low
    for_speed = min(5.0, 0.3 + 0.7 * math.log2(1 + sure_speedup)) - FOR_BEING_RIGHT
    credit = min(1.0, max(0.0, _work_taken_over(verdict), (sure_speedup - 1) / FULL_CREDIT_GAIN))
    return FOR_BEING_RIGHT + credit * for_speed


def _work_taken_over(verdict: Verdict) -> float:
    """The part of PyTorch's time that is no longer spent in PyTorch's operators.

    The own kernels' share of the candidate's time would not do: slowing a token kernel down raises that.
    """
    if verdict.own_kernel_share is None or not verdict.speedup:
        return 0.0
    return 1 - (1 - verdict.own_kernel_share) / verdict.speedup


def assess(verdict: Verdict) -> Assessment:
    if verdict.status in NEVER_A_LABEL:
        return Assessment(verdict=verdict, reward=None, feedback=None)
    return Assessment(verdict=verdict, reward=default_score(verdict), feedback=_feedback(verdict))


def _feedback(verdict: Verdict) -> str:
    if (timing := verdict.timing) is None:
        return f"The verifier's verdict is `{verdict.status}`.\n\n{verdict.detail[:_DETAIL_CHARACTERS]}".strip()
    lines = [
        f"The kernel is right. It takes {timing.candidate_ms:.4g} ms against PyTorch's"
        f" {timing.eager.baseline_ms:.4g} ms: a speedup of {timing.eager.median:.3g}."
    ]
    if slowest := sorted(verdict.kernels, key=lambda kernel: -kernel.ms)[:_KERNELS_SHOWN]:
        lines.append("Where one call spends its time:")
    for kernel in slowest:
        whose = "yours" if kernel.own else "PyTorch's"
        lines.append(f"- `{kernel.name[:100]}` ({whose}): {kernel.ms:.4g} ms")
    return "\n".join([*lines, *(f"The compiler notes: {note}" for note in verdict.compiler_notes)])
