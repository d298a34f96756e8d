"""The process that owns a device: it keeps one problem warm and judges candidates, one at a time."""

import contextlib
import gc
import os
import platform
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import torch

from ...schemas import (
    Environment,
    Hardware,
    KernelgroveError,
    KernelProfile,
    Problem,
    Qualification,
    Timing,
    Verdict,
    VerifySettings,
    package_version,
)
from ..build.extension import Entry
from ..candidate.cupti import Cupti
from ..device.arena import synchronize
from ..device.stopwatch import make_stopwatch
from ..process.supervisor import Context
from ..refusal import Refusal, UnfitDistribution
from ..toolchain import compiler_version
from .candidate_process import CandidateOutOfMemory
from .candidate_supply import CandidateSupply
from .correctness import CorrectnessCheck
from .hardware import measure_hardware, release_memory, require_device, require_free_device
from .loading import ProblemLoader
from .owner import Owner
from .qualify import describe
from .sizes import SizedTrials, naming
from .speedup import SpeedCheck, require_pace
from .statistics import over_sizes
from .timing import HEAD_START_MS, Timer

_KERNELS_SHOWN = 16
_NOTES_SHOWN = 8
_FRUGAL_SHARE = 0.1


def main(context: Context) -> None:
    """Answers each (method, arguments) with its result, or with how it failed, and then ends."""
    settings, hardware, compiled_baselines = context.channel.recv()
    # Its pool of compiling processes needs /dev/shm, which the sandbox denies.
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=str(compiled_baselines), TORCHINDUCTOR_COMPILE_THREADS="1")
    owner, referee = Owner(context.channel), None
    while True:
        try:
            method, arguments = context.channel.recv()
        except EOFError:
            return
        try:
            referee = referee or Referee(settings, hardware, owner, context.scratch)
            result = getattr(referee, method)(*arguments)
            if owner.ask("has_company"):
                owner.settle()
            owner.tell(result=result and result.model_dump())
        except (UnfitDistribution, KernelgroveError) as error:
            return owner.tell(error=type(error).__name__, text=str(error))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            traceback.print_exc()
            return owner.tell(
                error="", text=f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {error}"
            )


class Referee:
    def __init__(self, settings: VerifySettings, hardware: Hardware | None, owner: Owner, folder: Path) -> None:
        require_device(settings.device)
        torch.set_grad_enabled(False)
        self._settings, self._owner = settings, owner
        self._stopwatch = make_stopwatch(settings.device)
        self._candidates = CandidateSupply(owner, settings)
        if settings.device == "cuda":
            Cupti().attach_and_detach()
        if hardware is None:
            with owner.alone():
                hardware = measure_hardware(settings.device, self._stopwatch)
        self._hardware = hardware
        self._problems = ProblemLoader(settings, hardware.memory_bytes, owner, folder)

    def hardware(self) -> Hardware:
        return self._hardware

    def qualify(self, problem: Problem, banned: frozenset[str]) -> Qualification:
        may_pass_later = False
        try:
            trials = self._problems.load(problem, banned, qualified=False)
            with self._candidates.alone():
                return describe(trials, self._hardware.name, self._stopwatch)
        except UnfitDistribution:
            raise
        except Refusal as refusal:
            reason = refusal.detail
        except (torch.OutOfMemoryError, MemoryError):
            reason = "it does not fit in this device's memory beside its float64 run; --max-bytes shrinks it"
            may_pass_later = True
        except (Exception, SystemExit) as error:
            reason = f"the problem raises {type(error).__name__}: {str(error)[:300]}"
            may_pass_later = isinstance(error, ImportError | OSError)
            if isinstance(error, ModuleNotFoundError) and error.name == "transformers":
                reason += "; install kernelgrove's `transformers` extra"
            elif may_pass_later:
                reason += "; a problem runs with no network, and reads only installed packages and its own folder"
            synchronize(self._settings.device)  # Ends this process if the problem has left a sticky CUDA error.
        self.drop(problem.id)
        if "memory" in reason.lower():
            require_free_device(self._settings.device)
        return Qualification(
            problem_id=problem.id,
            hardware=self._hardware.name,
            verifiable=False,
            reason=reason,
            may_pass_later=may_pass_later,
        )

    def judge(
        self, problem: Problem, banned: frozenset[str], entry: Entry, thorough: bool, compile_baseline: bool
    ) -> Verdict | None:
        """A skewed entry is only checked, and gets None if it is right."""
        seconds: dict[str, float] = defaultdict(float)
        for short_of_memory in (False, True):
            with _stage(seconds, "start"):
                candidate = self._candidates.next()
            try:
                with _stage(seconds, "reference"):
                    trials = self._problems.load(problem, banned, qualified=True)
                    if short_of_memory:
                        trials.forget_tensors()
                frugal = short_of_memory or trials.floor_bytes > _FRUGAL_SHARE * self._hardware.memory_bytes
                checks = CorrectnessCheck(trials.usual, candidate, frugal)
                verdict = self._judge(trials, checks, entry, thorough, compile_baseline, seconds)
                break
            except CandidateOutOfMemory as refusal:
                verdict = refusal.verdict()
            except (torch.OutOfMemoryError, MemoryError) as error:
                verdict = Verdict(status="harness_error", detail=f"the verifier ran out of memory: {str(error)[:200]}")
            except Refusal as refusal:
                verdict = refusal.verdict()
                if refusal.status == "unverifiable":  # It did qualify, on other seeds, so a retry may succeed.
                    verdict = Verdict(status="harness_error", detail=f"on new seeds, {refusal.detail}")
                break
            finally:
                self._candidates.end_current()
                seconds["build"] += candidate.build_seconds
            self._candidates.bury()
            gc.collect()
            release_memory()
        if verdict is None:
            return None
        seconds["load"] = max(0, seconds["load"] - seconds["build"])
        rounded = {stage: round(spent, 4) for stage, spent in seconds.items()}
        return verdict.model_copy(
            update={"environment": self._environment(candidate.containment or ()), "seconds": rounded}
        )

    def time_itself(self, problem: Problem, banned: frozenset[str]) -> Timing:
        """Times a problem that also defines `ModelNew` against itself, to show the timing's noise and bias."""
        candidate = self._candidates.next()
        try:
            checks = CorrectnessCheck(
                self._problems.load(problem, banned, qualified=True).usual, candidate, frugal=False
            )
            checks.load(Entry(code=problem.code, compiled=[]), self._hardware, self._owner)
            own = checks.trials.own()
            assert own is not None
            checks.check(own, "traced")
            checks.head_start_ms = HEAD_START_MS
            with self._candidates.alone():
                return Timer(checks, own, self._stopwatch, self._hardware, with_compiled=False).run(thorough=False)
        finally:
            self._candidates.end_current()

    def drop(self, problem_id: str) -> None:
        self._problems.drop(problem_id)

    def unload(self) -> None:
        self._problems.unload()

    def _judge(
        self,
        sized: SizedTrials,
        checks: CorrectnessCheck,
        entry: Entry,
        thorough: bool,
        compile_baseline: bool,
        seconds: dict[str, float],
    ) -> Verdict | None:
        with _stage(seconds, "start"):
            checks.candidate.wait_until_ready()
            self._candidates.start_spare()
            if checks.frugal:
                self._candidates.bury()
        with _stage(seconds, "load"):
            checks.load(entry, self._hardware, self._owner)
        for trials in sized:
            with _stage(seconds, "check"), naming(trials.sizes):
                checks.turn_to(trials)
                checks.check_all(lambda first: require_pace(checks, first, self._stopwatch, self._candidates))
        if entry.variant == "skewed":
            return None
        timings = []
        for trials in filter(sized.is_timed, reversed([*sized])):
            with naming(trials.sizes):
                checks.turn_to(trials)
                timing, kernels = self._time(checks, thorough, compile_baseline, trials is sized.usual, seconds)
            timings.append((trials.sizes, timing))
        timing = over_sizes(timings)
        with _stage(seconds, "check"):
            if late := checks.trials.late():
                checks.check(late, "timed")
            checks.require_dependence()
        total_ms = sum(kernel.ms for kernel in kernels)
        return Verdict(
            status="verified",
            precision=checks.precision,
            speedup=timing.eager.median,
            timing=timing,
            errors=checks.errors(),
            own_kernel_share=sum(kernel.ms for kernel in kernels if kernel.own) / total_ms if total_ms else None,
            kernels=kernels[:_KERNELS_SHOWN],
            compiler_notes=tuple(note for one in checks.candidate.compiled for note in one.notes)[:_NOTES_SHOWN],
            stale_buffers=tuple(sorted(checks.stale_buffers)),
        )

    def _time(
        self, checks: CorrectnessCheck, thorough: bool, compile_baseline: bool, profile: bool, seconds: dict[str, float]
    ) -> tuple[Timing, tuple[KernelProfile, ...]]:
        with _stage(seconds, "check"):
            speed = SpeedCheck(checks, self._stopwatch, self._hardware)
        if compile_baseline:
            with _stage(seconds, "torch_compile"):
                speed.add_compiled_baseline()
        with _stage(seconds, "start"):
            self._candidates.settle()
        with self._candidates.alone():
            with _stage(seconds, "time"):
                timing, timed = speed.run(thorough)
            with _stage(seconds, "profile"):
                return timing, checks.profile(timed) if profile else ()

    def _environment(self, containment: tuple[str, ...]) -> Environment:
        return Environment(
            device=self._settings.device,
            hardware=self._hardware.name,
            torch=str(torch.__version__),
            python=platform.python_version(),
            compiler=compiler_version(self._settings.device),
            kernelgrove=package_version(),
            mode=self._settings.mode,
            containment=containment,
        )


@contextlib.contextmanager
def _stage(seconds: dict[str, float], name: str) -> Iterator[None]:
    started = time.monotonic()
    try:
        yield
    finally:
        seconds[name] += time.monotonic() - started
