"""The verifier as its users see it. The work happens in other processes, so this one needs no torch."""

import os
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Self

from ..schemas import Hardware, KernelgroveError, Problem, Qualification, Verdict, VerifySettings
from . import nvidia_tools
from .asking import RefereeInLane
from .build.builder import Build, Builder
from .build.extension import Entry, Variant
from .in_lanes import judge_in_lanes
from .lanes import SharedDevice
from .refusal import DeviceTaken
from .toolchain import require_toolchain

_MOST_LANES, _LANE_BYTES = 4, 16 << 30


class Verifier:
    """Judges candidates on one device, one call at a time. The last problem stays warm, so group work by problem."""

    def __init__(self, settings: VerifySettings | None = None) -> None:
        self.settings = settings or VerifySettings()
        self._builder = Builder()
        self._fork_server = self._builder._fork_server
        self._referee = RefereeInLane(self._fork_server, self.settings, SharedDevice(), None)
        self._other_lanes: list[Verifier] = []
        self._lane_of: dict[str, int] = {}
        self._qualified: dict[str, Qualification] = {}

    @property
    def lanes(self) -> int:
        """How many verifiers are worth running on this device at once."""
        hardware = self.hardware()
        fitting = min(_MOST_LANES, hardware.memory_bytes // _LANE_BYTES, len(os.sched_getaffinity(0)) // 2)
        return self.settings.lanes or (max(1, fitting) if hardware.device == "cuda" else 1)

    def another_lane(self) -> "Verifier":
        """A verifier for another thread. The two take turns on the device, so that neither disturbs a timing."""
        other = Verifier(self.settings)
        other._referee = RefereeInLane(other._fork_server, self.settings, self._referee.lane.device, self.hardware())
        return other

    def hardware(self) -> Hardware:
        return self._referee.hardware()

    def qualify(self, problem: Problem) -> Qualification:
        """Whether the problem can tell right from wrong here. A broken problem is an answer, not an error."""
        if problem.id not in self._qualified:
            hardware = self.hardware()
            try:
                self._qualified[problem.id] = self._referee.ask_about(problem, "qualify")
            except KernelgroveError:
                try:  # In a new process, so that only the problem can be to blame, if the device still answers.
                    self._qualified[problem.id] = self._referee.ask_about(problem, "qualify")
                except DeviceTaken:
                    raise
                except KernelgroveError as error:
                    self._referee.ask("hardware")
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
            builds = [pool.submit(self._builder.build, *job, hardware, self.settings) for job in jobs]
            wanted = min(self.lanes, len({problem.id for problem, _ in jobs}))
            self._other_lanes += [self.another_lane() for _ in range(wanted - 1 - len(self._other_lanes))]
            judges = [lane._verify_or_retry for lane in (self, *self._other_lanes)]
            yield from judge_in_lanes(jobs, builds, judges, self._lane_of)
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
        command, entry = nvidia_tools.counters_command(code), self._entry(code, build, "quick")
        with self._start(command, problem, entry) as ncu, self._referee.making_room():
            self._referee.lane.work_alone()
            return nvidia_tools.read_counters(ncu.finish()[1])

    def close(self) -> None:
        while self._other_lanes:
            self._other_lanes.pop().close()
        self._lane_of.clear()
        self._referee.close()
        self._builder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _verify_or_retry(self, problem: Problem, code: str, build: Build) -> Verdict:
        verdict = self.verify(problem, code, build)
        return self.verify(problem, code, build) if verdict.status == "harness_error" else verdict

    def _judge(self, problem: Problem, code: str, build: Build | None, again: bool, compile_baseline: bool) -> Verdict:
        hardware, clock = self.hardware(), self._referee.lane.device.clock
        require_toolchain(hardware.device)
        try:
            started = clock()
            qualification = self.qualify(problem)
            qualifying_s = clock() - started
            if not qualification.verifiable:
                return Verdict(status="unverifiable", detail=qualification.reason or "")
            build = build or self._builder.build(problem, code, hardware, self.settings, stock=again)
            if build.verdict is not None:
                return build.verdict
            started, by_the_wall = clock(), time.monotonic()
            if again:
                verdict = self._judge_again(problem, code, build, compile_baseline)
            else:
                verdict = self._referee.ask_about(problem, "judge", self._entry(code, build, "quick"), False, False)
        except KernelgroveError as error:
            return Verdict(status="harness_error", detail=str(error))
        share = min(1, (clock() - started) / (time.monotonic() - by_the_wall))
        seconds = {
            stage: spent if stage == "build" else round(spent * share, 4) for stage, spent in verdict.seconds.items()
        }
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
        twin: Verdict | None = self._referee.ask_about(
            problem, "judge", self._entry(code, build, "skewed"), False, False
        )
        if twin is None or twin.status != "incorrect":
            return None
        cause = "it has a race, such as a missing __syncthreads(): it goes wrong once its warps fall out of step"
        return twin.model_copy(update={"detail": f"{cause}.\n{twin.detail}"})

    def _judge_again(self, problem: Problem, code: str, build: Build, compile_baseline: bool) -> Verdict:
        entry = self._entry(code, build, "stock")
        self._referee.ask("drop", problem.id)
        if self.settings.device != "cuda":
            return self._referee.ask_about(problem, "judge", entry, True, compile_baseline)
        with self._start(nvidia_tools.sanitizer_command(), problem, entry) as sanitizer:
            verdict: Verdict = self._referee.ask_about(problem, "judge", entry, True, compile_baseline)
            if verdict.status != "verified":
                return verdict
            if race := self._find_race(problem, code, build):
                return race
            started = time.monotonic()
            with self._referee.making_room():
                finding, fault = nvidia_tools.read_sanitizer(*sanitizer.finish())
        seconds = verdict.seconds | {"sanitizer": round(time.monotonic() - started, 4)}
        if finding == "failed":
            detail = f"compute-sanitizer found a bad memory access:\n{fault}"
            verdict = Verdict(status="runtime_error", detail=detail, environment=verdict.environment)
        return verdict.model_copy(update={"sanitizer": finding, "seconds": seconds})

    def _start(self, command: list[str], problem: Problem, entry: Entry) -> "closing[nvidia_tools.ToolRun]":
        return closing(nvidia_tools.ToolRun(self._fork_server, command, problem, entry, self.settings))
