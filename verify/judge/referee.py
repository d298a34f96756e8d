"""The process that owns a device: it keeps one problem warm and judges candidates, one at a time."""

import contextlib
import ctypes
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
    Problem,
    Qualification,
    Timing,
    Verdict,
    VerifySettings,
    package_version,
)
from ...schemas.varying import varying_sizes
from ..build.extension import Entry
from ..candidate.cupti import Cupti
from ..device.arena import synchronize
from ..device.stopwatch import make_stopwatch
from ..process.supervisor import Context
from ..refusal import Refusal, UnfitDistribution
from ..toolchain import compiler_version
from .calibration import Trial
from .candidate_process import CandidateOutOfMemory, CandidateProcess
from .correctness import CorrectnessCheck
from .hardware import measure_hardware, release_memory, require_device, require_free_device
from .owner import Owner, RemoteChild
from .qualify import check_verifiable, describe
from .reference import Reference
from .sizes import SizedTrials, naming
from .speedup import SpeedCheck
from .statistics import over_sizes
from .timing import HEAD_START_MS, Timer

_KERNELS_SHOWN = 16
_NOTES_SHOWN = 8
_FRUGAL_SHARE = 0.1
_SEEDS_TRIED = 3
_RETRY_FOR_S = 30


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
        self._settings, self._owner, self._folder = settings, owner, folder
        self._stopwatch = make_stopwatch(settings.device)
        if settings.device == "cuda":
            Cupti().attach_and_detach()
        if hardware is None:
            with self._quiet():
                hardware = measure_hardware(settings.device, self._stopwatch)
        self._hardware = hardware
        self._warm: SizedTrials | None = None
        self._calibrated: dict[str, SizedTrials] = {}
        self._spare: CandidateProcess | None = None
        self._dying: list[RemoteChild] = []

    def hardware(self) -> Hardware:
        return self._hardware

    def qualify(self, problem: Problem, banned: frozenset[str]) -> Qualification:
        may_pass_later = False
        try:
            trials = self._load(problem, banned, qualified=False)
            with self._quiet():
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
        containment: tuple[str, ...] = ()
        for short_of_memory in (False, True):
            with _stage(seconds, "start"):
                candidate = self._next_candidate()
            try:
                with _stage(seconds, "reference"):
                    trials = self._load(problem, banned, qualified=True)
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
                candidate.child.kill()
                self._bury()
                self._dying.append(candidate.child)
                containment = candidate.containment or ()
                seconds["build"] += candidate.build_seconds
            self._bury()
            gc.collect()
            release_memory()
        if verdict is None:
            return None
        seconds["load"] = max(0, seconds["load"] - seconds["build"])
        rounded = {stage: round(spent, 4) for stage, spent in seconds.items()}
        return verdict.model_copy(update={"environment": self._environment(containment), "seconds": rounded})

    def time_itself(self, problem: Problem, banned: frozenset[str]) -> Timing:
        """Times a problem that also defines `ModelNew` against itself, to show the timing's noise and bias."""
        candidate = self._next_candidate()
        with contextlib.closing(candidate.child):
            checks = CorrectnessCheck(self._load(problem, banned, qualified=True).usual, candidate, frugal=False)
            checks.load(Entry(code=problem.code, compiled=[]), self._hardware, self._owner)
            own = checks.trials.own()
            assert own is not None
            checks.check(own, "traced")
            checks.head_start_ms = HEAD_START_MS
            with self._quiet():
                return Timer(checks, own, self._stopwatch, self._hardware, with_compiled=False).run(thorough=False)

    def drop(self, problem_id: str) -> None:
        """Forget a problem's seeds."""
        self.unload()
        self._calibrated.pop(problem_id, None)

    def unload(self) -> None:
        self._bury()
        if self._warm is not None:
            self._warm.detach()
            self._warm = None
        gc.collect()
        release_memory()
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)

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
            self._spare = self._spare or CandidateProcess(self._owner.start_candidate(), self._settings)
            if checks.frugal:
                self._bury()
        with _stage(seconds, "load"):
            checks.load(entry, self._hardware, self._owner)
        for trials in sized:
            with _stage(seconds, "check"), naming(trials.sizes):
                checks.turn_to(trials)
                checks.check_all()
        if entry.variant == "skewed":
            return None
        timings = []
        for trials in filter(sized.is_timed, reversed([*sized])):
            with naming(trials.sizes):
                checks.turn_to(trials)
                timing, timed = self._time(checks, thorough, compile_baseline, seconds)
            timings.append((trials.sizes, timing))
        timing = over_sizes(timings)
        with _stage(seconds, "profile"):
            kernels = checks.profile(timed)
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
        self, checks: CorrectnessCheck, thorough: bool, compile_baseline: bool, seconds: dict[str, float]
    ) -> tuple[Timing, Trial]:
        with _stage(seconds, "check"):
            speed = SpeedCheck(checks, self._stopwatch, self._hardware)
        if compile_baseline:
            with _stage(seconds, "torch_compile"):
                speed.add_compiled_baseline()
        with _stage(seconds, "start"):
            # Neither the last process, going, nor the next, coming, may disturb the timing.
            self._bury()
            with contextlib.suppress(Refusal):
                assert self._spare is not None
                self._spare.wait_until_ready()
        with self._quiet(), _stage(seconds, "time"):
            return speed.run(thorough)

    def _load(self, problem: Problem, banned: frozenset[str], qualified: bool) -> SizedTrials:
        """Only trials that can tell right from wrong are kept. Unlucky weights can make a problem constant."""
        if self._warm is not None and self._warm.usual.reference.problem.id == problem.id:
            return self._warm
        try:
            ranges = varying_sizes(problem.code)
        except ValueError as error:
            raise Refusal("unverifiable", str(error)) from None
        until = time.monotonic() + _RETRY_FOR_S
        for tries_left in reversed(range(_SEEDS_TRIED)):
            self.unload()
            trials = self._calibrated.get(problem.id) or SizedTrials(ranges, banned)
            reference = Reference(problem, self._settings, self._folder, trials.weights_seed)
            self._warm, has_weights = trials, reference.has_weights
            try:
                trials.attach(reference, self._hardware.memory_bytes)
                del reference
                if problem.id not in self._calibrated:
                    check_verifiable(trials, qualified)
                break
            except UnfitDistribution:
                raise  # On a poisoned device, freeing memory would fail too, and hide which distribution to ban.
            except BaseException as error:
                self.unload()
                if not (isinstance(error, Refusal) and has_weights and tries_left and time.monotonic() < until):
                    raise
        self._calibrated[problem.id] = trials
        return trials

    def _next_candidate(self) -> CandidateProcess:
        candidate, self._spare = self._spare or CandidateProcess(self._owner.start_candidate(), self._settings), None
        return candidate

    def _bury(self) -> None:
        while self._dying:
            self._dying.pop().close()

    def _quiet(self) -> contextlib.AbstractContextManager[None]:
        return self._owner.cpus_alone() if self._settings.device == "cpu" else contextlib.nullcontext()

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
