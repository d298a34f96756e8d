"""KernelGYM's API, as far as its trainers use it: they post a task, poll its status, and fetch its result."""

from typing import Any, Literal

from cachetools import LRUCache
from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, Field

from ...schemas import NEVER_A_LABEL, Status, Verdict
from ...verify.scoring import assess
from ...verify.wire import MOST_CHARACTERS
from .reading import Rollout
from .verdicts import VerdictQueue

RESULTS_KEPT = 16384
_ERROR_CODES: dict[Status, str] = {
    "incorrect": "CORRECTNESS_ERROR",
    "no_kernel": "VALIDATION_ERROR",
    "tampered": "VALIDATION_ERROR",
    "no_code": "COMPILATION_ERROR",
    "build_error": "COMPILATION_ERROR",
    "runtime_error": "RUNTIME_ERROR",
    "timeout": "TIMEOUT_ERROR",
    "unverifiable": "VALIDATION_ERROR",
    "harness_error": "SYSTEM_ERROR",
}


class GymTask(BaseModel):
    """Other fields, such as `backend`, `timeout` and the numbers of trials, are accepted and have no effect."""

    task_id: str = Field(min_length=1, max_length=200)
    reference_code: str = Field(max_length=MOST_CHARACTERS)
    kernel_code: str = Field(max_length=MOST_CHARACTERS)
    entry_point: str = Field(default="Model", pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=200)


class GymResult(BaseModel):
    """Where there is no label, `compiled`, `correctness`, `decoy_kernel` and `speedup` are null."""

    task_id: str
    status: Literal["processing", "completed", "failed"]
    compiled: bool | None = None
    correctness: bool | None = None
    decoy_kernel: bool | None = None
    speedup: float | None = None
    reference_runtime: float | None = None
    kernel_runtime: float | None = None
    error_message: str | None = None
    error_code: str | None = None
    metadata: dict[str, Any] = {}


def kernelgym_routes(queue: VerdictQueue) -> APIRouter:
    router, results = APIRouter(tags=["KernelGYM"]), LRUCache[str, GymResult](RESULTS_KEPT)

    @router.post("/evaluate")
    async def evaluate(task: GymTask) -> GymResult:
        """Judges one kernel, and answers when that is done."""
        results[task.task_id] = GymResult(task_id=task.task_id, status="processing")
        try:
            verdict = await queue.verdict(Rollout(task.reference_code, task.kernel_code, entry_point=task.entry_point))
        except BaseException:
            results.pop(task.task_id, None)
            raise
        results[task.task_id] = result = _result(task.task_id, verdict)
        return result

    @router.get("/status/{task_id:path}")
    @router.get("/results/{task_id:path}")
    async def look_up(task_id: str) -> GymResult:
        """One of the latest tasks."""
        if task_id not in results:
            raise HTTPException(404, "no such task")
        return results[task_id]

    return router


def _result(task_id: str, verdict: Verdict) -> GymResult:
    status, timing, assessment = verdict.status, verdict.timing, assess(verdict)
    common: dict[str, Any] = {
        "task_id": task_id,
        "error_message": None if timing else verdict.detail,
        "error_code": _ERROR_CODES.get(status),
        "metadata": {"status": status, "reward": assessment.reward, "feedback": assessment.feedback},
    }
    if status in NEVER_A_LABEL:
        return GymResult(status="failed", **common)
    own = [kernel for kernel in verdict.kernels if kernel.own]
    common["metadata"] |= {  # Its coverage reward reads these.
        "num_custom_kernels": len(own),
        "num_total_kernels": len(verdict.kernels),
        "custom_kernel_cuda_time_in_profiling_us": 1000 * sum(kernel.ms for kernel in own),
        "total_kernel_run_time_in_profiling_us": 1000 * sum(kernel.ms for kernel in verdict.kernels),
    }
    compiled = status not in ("no_code", "build_error")
    return GymResult(
        status="completed" if compiled else "failed",
        compiled=compiled,
        correctness=status == "verified",
        decoy_kernel=status in ("no_kernel", "tampered"),
        speedup=verdict.speedup or 0.0,
        reference_runtime=timing.eager.baseline_ms if timing else None,
        kernel_runtime=timing.candidate_ms if timing else None,
        **common,
    )
