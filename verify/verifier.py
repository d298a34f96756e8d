"""The verifier as its users see it. The work happens in other processes, so this one needs no torch."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from typing import Any, Self

from ..schemas import Hardware, KernelgroveError, Problem, Qualification, Verdict, VerifySettings
from . import nvidia_tools
from .build.builder import Build, Builder
from .build.extension import Entry, Variant
from .referee_process import RefereeProcess
from .refusal import DeviceTaken, UnfitDistribution
from .toolchain import require_toolchain

_MOST_FOLDERS = _MOST_BANNED = 32


class Verifier:
    """Judges candidates on one device, one call at a time. The last problem stays warm, so group work by problem."""

    def __init__(self, settings: VerifySettings | None = None) -> None:
        self.settings = settings or VerifySettings()
        self._builder = Builder()
        self._fork_server = self._builder._fork_server
        self._referee: RefereeProcess | None = None
        self._folders: tuple[Path, ...] = ()
        self._hardware: Hardware | None = None
        self._qualified: dict[str, Qualification] = {}
        self._banned: dict[str, frozenset[str]] = defaultdict(frozenset)

    def hardware(self) -> Hardware:
        if self._hardware is None:
            self._fork_server.require_confinement(self.settings.allow_unconfined)
            self._hardware = self._ask("hardware")
        return self._hardware

    def qualify(self, problem: Problem) -> Qualification:
        """Whether the problem can tell right from wrong here. A broken problem is an answer, not an error."""
        if problem.id not in self._qualified:
            hardware = self.hardware()
            try:
                self._qualified[problem.id] = self._ask_about(problem, "qualify")
            except KernelgroveError:
                try:  # In a new process, so that only the problem can be to blame, if the device still answers.
                    self._qualified[problem.id] = self._ask_about(problem, "qualify")
                except DeviceTaken:
                    raise
                except KernelgroveError as error:
                    self._ask("hardware")
                    self._qualified[problem.id] = Qualification(
                        problem_id=problem.id,
                        hardware=hardware.name,
                        verifiable=False,
                        reason=f"running it failed: {error}",
                        may_pass_later=True,
                    )
        return self._qualified[problem.id]

    def verify(self, problem: Problem, code: str, build: Build | None = None) -> Verdict:
        """Raises only when this machine cannot judge at all: no compiler, no such device, or no sandbox."""
        return self._judge(problem, code, build, again=False, compile_baseline=False)

    def verify_many(self, jobs: Iterable[tuple[Problem, str]]) -> Iterator[Verdict]:
        """A verdict for each (problem, code), in order. Each is judged once built; a `harness_error` is retried."""
        hardware, jobs = self.hardware(), list(jobs)
        require_toolchain(hardware.device)
        pool = ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) - 2 * (hardware.device == "cuda")))
        try:
            waiting = {pool.submit(self._builder.build, *job, hardware, self.settings): n for n, job in enumerate(jobs)}
            verdicts: dict[int, Verdict] = {}
            warm = None
            for number in range(len(jobs)):
                while number not in verdicts:
                    built = wait(waiting, return_when=FIRST_COMPLETED).done
                    chosen = min(built, key=lambda one: (jobs[waiting[one]][0] != warm, waiting[one]))
                    place = waiting.pop(chosen)
                    warm, code = jobs[place]
                    verdicts[place] = self.verify(warm, code, chosen.result())
                    if verdicts[place].status == "harness_error":
                        verdicts[place] = self.verify(warm, code, chosen.result())
                yield verdicts.pop(number)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def recheck(
        self, problem: Problem, code: str, build: Build | None = None, compile_baseline: bool = True
    ) -> Verdict:
        """Measure a winner again: new seeds, the stock build, more pairs, and on CUDA a search for races."""
        return self._judge(problem, code, build, again=True, compile_baseline=compile_baseline)

    def counters(self, problem: Problem, code: str, build: Build | None = None) -> dict[str, dict[str, float]]:
        """Nsight Compute's counters by kernel name; empty where it is missing or may not read them."""
        if self.settings.device != "cuda":
            return {}
        build = build or self._builder.build(problem, code, self.hardware(), self.settings)
        with self._start(nvidia_tools.counters_command(code), problem, self._entry(code, build, "quick")) as ncu:
            self._ask("unload")
            return nvidia_tools.read_counters(ncu.finish()[1])

    def close(self) -> None:
        self._dismiss()
        self._builder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _judge(self, problem: Problem, code: str, build: Build | None, again: bool, compile_baseline: bool) -> Verdict:
        hardware = self.hardware()
        require_toolchain(hardware.device)
        try:
            started = time.monotonic()
            qualification = self.qualify(problem)
            qualifying_s = time.monotonic() - started
            if not qualification.verifiable:
                return Verdict(status="unverifiable", detail=qualification.reason or "")
            build = build or self._builder.build(problem, code, hardware, self.settings, stock=again)
            if build.verdict is not None:
                return build.verdict
            if again:
                verdict = self._judge_again(problem, code, build, compile_baseline)
            else:
                verdict = self._ask_about(problem, "judge", self._entry(code, build, "quick"), False, False)
        except KernelgroveError as error:
            return Verdict(status="harness_error", detail=str(error))
        seconds = dict(verdict.seconds)
        for stage, spent in (("build", build._seconds), ("reference", qualifying_s)):
            seconds[stage] = round(seconds.get(stage, 0) + spent, 4)
        return verdict.model_copy(update={"seconds": seconds})

    def _entry(self, code: str, build: Build, variant: Variant) -> Entry:
        """Without the libraries of another toolchain, which the referee builds again."""
        built = build._skewed if variant == "skewed" else build._compiled
        ours = [one for key, one in built.items() if key == one.extension.key(self.hardware())]
        return Entry(code=code, compiled=ours, variant=variant)

    def _find_race(self, problem: Problem, code: str, build: Build) -> Verdict | None:
        """Only a wrong result counts: the twin may fail to build or run slowly through no fault of the candidate's."""
        if "__shared__" not in code:
            return None
        twin: Verdict | None = self._ask_about(problem, "judge", self._entry(code, build, "skewed"), False, False)
        if twin is None or twin.status != "incorrect":
            return None
        cause = "it has a race, such as a missing __syncthreads(): it goes wrong once its warps fall out of step"
        return twin.model_copy(update={"detail": f"{cause}.\n{twin.detail}"})

    def _judge_again(self, problem: Problem, code: str, build: Build, compile_baseline: bool) -> Verdict:
        entry = self._entry(code, build, "stock")
        self._ask("drop", problem.id)
        if self.settings.device != "cuda":
            return self._ask_about(problem, "judge", entry, True, compile_baseline)
        with self._start(nvidia_tools.sanitizer_command(), problem, entry) as sanitizer:
            verdict: Verdict = self._ask_about(problem, "judge", entry, True, compile_baseline)
            if verdict.status != "verified":
                return verdict
            if race := self._find_race(problem, code, build):
                return race
            started = time.monotonic()
            self._ask("unload")
            finding, fault = nvidia_tools.read_sanitizer(*sanitizer.finish())
        seconds = verdict.seconds | {"sanitizer": round(time.monotonic() - started, 4)}
        if finding == "failed":
            detail = f"compute-sanitizer found a bad memory access:\n{fault}"
            verdict = Verdict(status="runtime_error", detail=detail, environment=verdict.environment)
        return verdict.model_copy(update={"sanitizer": finding, "seconds": seconds})

    def _start(self, command: list[str], problem: Problem, entry: Entry) -> "closing[nvidia_tools.ToolRun]":
        return closing(nvidia_tools.ToolRun(self._fork_server, command, problem, entry, self.settings))

    def _ask_about(self, problem: Problem, method: str, *arguments: object) -> Any:
        """A distribution that proves unfit is left out when the next referee tries."""
        if problem.folder and Path(problem.folder) not in self._folders:
            self._folders = (*self._folders[-_MOST_FOLDERS:], Path(problem.folder))
            self._dismiss()  # A sandbox cannot be widened.
        while True:
            try:
                return self._ask(method, problem, self._banned[problem.id], *arguments)
            except UnfitDistribution as unfit:
                if str(unfit) in self._banned[problem.id] or len(self._banned[problem.id]) > _MOST_BANNED:
                    raise KernelgroveError(f"the reference breaks on {unfit} inputs") from None
                self._banned[problem.id] |= {str(unfit)}

    def _ask(self, method: str, *arguments: object) -> Any:
        self._referee = self._referee or RefereeProcess(self._fork_server, self.settings, self._hardware, self._folders)
        try:
            return self._referee.ask(method, *arguments)
        except BaseException:
            self._dismiss()
            raise

    def _dismiss(self) -> None:
        if self._referee is not None:
            self._referee.close()
            self._referee = None
