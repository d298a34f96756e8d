"""Times a candidate in turns with PyTorch, on new values each time, and checks what it returns."""

import contextlib
import functools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ...schemas import Device, Hardware, Ratio, Timing
from ..device.arena import synchronize
from ..device.cpu_threads import move_to
from ..device.stopwatch import Stopwatch, launch_ms
from ..device.tensors import Tensors
from ..refusal import Refusal
from .bounds import ORDER
from .calibration import Trial
from .correctness import CorrectnessCheck
from .reference import UPDATED, Arithmetic, checksums, secret_seed
from .statistics import log_ratios, median_interval, ratio
from .trials import blaming

_TIGHT: dict[Device, float] = {"cuda": 0.01, "cpu": 0.04}
_BUDGET_S: dict[Device, float] = {"cuda": 0.3, "cpu": 0.4}
HEAD_START_MS = 0.5  # A process that has just woken up launches about ten times slower than a warm one.
_SHORT_ON_A_CPU_MS = 5.0
_LAUNCH_TURNS = 7
_BUSY_DEVICE_MS = 1.0
_LONG_MS = 200.0
_MOSTLY_LAUNCHING = 0.8
_MOST_PAIRS = 100
_PAIRS_BEFORE_BLAME = 40
_FAR_SLOWER = math.log(1 / 4)


@dataclass
class _Baseline:
    arithmetic: Arithmetic
    compiled: Callable[..., Any] | None = None
    ms: list[float] = field(default_factory=list)
    starved: list[float] = field(default_factory=list)
    launching: list[float] = field(default_factory=list)

    def is_launch_bound(self, warm_launch_ms: float) -> bool:
        """A short call's launches hide behind the head start, so they are timed apart. A long one's show as it runs.

        A candidate's long call is not asked: many end by waiting for the GPU, which looks the same.
        """
        if (ms := statistics.median(self.ms)) <= HEAD_START_MS:
            return warm_launch_ms > ms
        return statistics.median(self.launching) > _MOSTLY_LAUNCHING


def compiles(checks: CorrectnessCheck, trial: Trial) -> bool:
    """Compiles the reference now, so that a timer's own `torch.compile` finds it done."""
    reference = checks.reference
    inputs = reference.draw(trial.distribution, trial.seed)
    try:
        torch.compiler.reset()
        with reference.prepared(trial.weights, _for_compiling(checks)) as model:
            reference.call(torch.compile(model, dynamic=False), inputs)
    except torch.OutOfMemoryError:
        raise
    except Exception:
        return False
    return True


def _for_compiling(checks: CorrectnessCheck) -> Arithmetic:
    """torch.compile may use TF32 wherever the candidate rounds too."""
    return "tf32" if checks.precision in ("reduced", "loose") else "eager"


class Timer:
    """For one kind of data."""

    def __init__(
        self, checks: CorrectnessCheck, trial: Trial, stopwatch: Stopwatch, hardware: Hardware, with_compiled: bool
    ) -> None:
        self._checks, self._trial, self._stopwatch, self._hardware = checks, trial, stopwatch, hardware
        self._reference = reference = checks.reference
        self._baselines = {"eager": _Baseline("eager")}
        if reference.device == "cuda" and reference.survey.has_products and not reference.half:
            if checks.precision != "fp32":
                self._baselines["same_precision"] = _Baseline("tf32")
            elif reference.survey.defaults_to_tf32 and reference.settings.precision != "fp32":
                self._baselines["same_precision"] = _Baseline("strict")
        if with_compiled:
            compiled = torch.compile(reference.model(trial.weights), dynamic=False)
            self._baselines["compiled"] = _Baseline(_for_compiling(checks), compiled)
        self._is_long = checks.last_call_ms > _LONG_MS
        self.warm_up = False
        """Each side makes a call on older inputs before the timed one, since one of them has only just woken up."""
        self._older: Tensors = {}
        self._ms: list[float] = []
        self._starved: list[float] = []
        self._unaccounted_ms: list[float] = []
        self._around_ms: list[float] = []
        self._waits_ms: list[float] = []
        """What the referee's own stopwatch leaves out: the flush, and waiting for a device that others use too."""

    @property
    def usual_ms(self) -> float:
        return statistics.median(self._ms)

    @property
    def usual_eager_ms(self) -> float:
        return statistics.median(self._baselines["eager"].ms)

    def run(self, thorough: bool) -> Timing:
        # The checks have warmed up a long call, and one more would be dear.
        slower_ms = self._pair(counted=self._is_long)
        if self._reference.device == "cpu" and slower_ms < _SHORT_ON_A_CPU_MS:
            self.warm_up = True
            self._pair(counted=False)  # Its inputs become the older ones.
        started = time.monotonic()
        while not self._enough(time.monotonic() - started, thorough):
            self._pair(counted=True)
        if not self._clocks_agree():
            detail = f"it took at least {self._hidden_ms():.2f} ms longer by the referee's clock than by its own"
            if statistics.median(self._waits_ms) > _BUSY_DEVICE_MS and self._hidden_ms() < max(self._waits_ms):
                raise Refusal("harness_error", "another process is using the device, so the clocks cannot be compared")
            raise Refusal("tampered", detail)
        ours_ms, *theirs_ms = self._launch_times()
        ours = [max(ms, ours_ms) for ms in self._ms]
        ratios: dict[str, Ratio] = {}
        for (name, baseline), launch in zip(self._baselines.items(), theirs_ms, strict=True):
            bound = ours_ms > self.usual_ms or baseline.is_launch_bound(launch)
            theirs = [max(ms, launch) for ms in self._fair_ms(baseline)]
            ratios[name] = ratio(theirs, ours, self._reference.device, bound)
        candidate_ms = statistics.median(ours)
        return Timing(
            candidate_ms=candidate_ms,
            launch_ms=ours_ms,
            pairs=len(self._ms),
            eager=ratios["eager"],
            same_precision=ratios.get("same_precision", ratios["eager"]),
            compiled=ratios.get("compiled"),
            below_floor=candidate_ms < self._floor_ms(),
        )

    def _enough(self, spent_s: float, thorough: bool) -> bool:
        count = len(self._ms)
        if count < 3 - self._is_long or (not self._clocks_agree() and count < _PAIRS_BEFORE_BLAME):
            return False
        logs = log_ratios(self._fair_ms(self._baselines["eager"]), self._ms)
        over_budget = spent_s > _BUDGET_S[self._reference.device] * (3 if thorough else 1)
        if count < (12 if thorough else 6):
            return over_budget and max(logs) < _FAR_SLOWER
        low, high = median_interval(logs)
        return over_budget or count >= _MOST_PAIRS or high - low <= _TIGHT[self._reference.device]

    def _fair_ms(self, baseline: _Baseline) -> list[float]:
        """Other programs can starve PyTorch's threads far more than a kernel's one. That excess is no speedup."""
        return [
            ms * (1 - theirs) / (1 - min(theirs, ours))
            for ms, theirs, ours in zip(baseline.ms, baseline.starved, self._starved, strict=True)
        ]

    def _clocks_agree(self) -> bool:
        """A busy machine delays some answers, but a false clock is off on all."""
        return self._hidden_ms() <= 0.25 + 0.05 * statistics.median(self._ms)

    def _hidden_ms(self) -> float:
        return max(min(self._unaccounted_ms), min(self._around_ms) - 4 * max(self._waits_ms)) - statistics.median(
            self._waits_ms
        )

    def _pair(self, counted: bool) -> float:
        """Returns the slower side's time."""
        checks, reference, trial = self._checks, self._reference, self._trial
        seed = secret_seed()
        inputs = checks.trials.put(reference.draw(trial.distribution, seed))
        before = checksums(inputs)
        if self.warm_up and not self._older:
            self._older = {name: one.clone() for name, one in inputs.items()}
        candidate_first = len(self._ms) % 2 == 1 and not reference.changed_inputs
        if candidate_first:
            ours_ms = self._time_candidate(counted)
            checks.require_unchanged(before)
        for baseline in reversed(self._baselines.values()):
            expected = None  # Frees the last baseline's output; eager's, which comes last, stays.
            with blaming(trial.distribution, reference.device):
                expected, theirs_ms = self._time_baseline(baseline, inputs, counted)
        if not candidate_first:
            ours_ms = self._time_candidate(counted)
            checks.require_unchanged(before)
        assert expected is not None
        found = trial.distances(checks.results(), expected)
        del expected
        grade = checks.trials.grade(
            trial, found, checks.precision, {name: 2 * one.eager for name, one in trial.evidence.items()}
        )
        if grade is None or ORDER.index(grade) > ORDER.index(checks.precision):
            # Eager PyTorch and borrowed bounds are only a sieve: float64 decides, on these very inputs.
            # Calibrating stages the inputs again, over the candidate's updates to them.
            results = {n: one.clone() if n.startswith(UPDATED) else one for n, one in checks.results().items()}
            exact = checks.trials.calibrate(trial.distribution, trial.weights, seed)
            if exact is not None:
                checks.judge_outputs(exact, results, checks.trials.stage(exact), "timed")
        return max(ours_ms, theirs_ms)

    @contextlib.contextmanager
    def _forward_of(self, baseline: _Baseline) -> Iterator[Callable[..., Any]]:
        with self._reference.prepared(self._trial.weights, baseline.arithmetic) as model:
            yield model if baseline.compiled is None else baseline.compiled

    def _time_baseline(self, baseline: _Baseline, inputs: Tensors, counted: bool) -> tuple[Tensors, float]:
        reference = self._reference
        with self._forward_of(baseline) as forward:
            given, inputs = inputs, reference.own_copies(inputs)
            call = functools.partial(forward, *reference.arguments_from(inputs))
            move_to(self._checks.core, reference.device)
            # From cold, torch.compile's guards and wrappers can outlast a GPU's head start.
            if self.warm_up or baseline.compiled is not None:
                reference.call(forward, self._older or given)
                synchronize(reference.device)
            started = time.perf_counter()
            output, ms, starved, launching = self._stopwatch(call, self._checks.head_start_ms)
            self._waits_ms.append((time.perf_counter() - started) * 1e3 - ms)
            if counted:
                baseline.ms.append(max(ms, 1e-6))
                baseline.starved.append(starved)
                baseline.launching.append(launching)
            return reference.results_of(output, inputs), ms

    def _launch_times(self) -> list[float]:
        """The host's time in a call, for the candidate and then each baseline; 0 where it cannot matter.

        In a loop, launching overlaps with the previous call, so the slower of the two sets the pace. The sides take
        turns, since a processor's speed comes and goes. The turn with the middle ratio counts: each side's best would
        pair one's lucky moment with the other's bad one.
        """
        reference = self._reference

        def of_baseline(baseline: _Baseline) -> float:
            inputs = self._checks.trials.staged()
            with self._forward_of(baseline) as forward:
                return launch_ms(
                    lambda: functools.partial(forward, *reference.arguments_from(reference.own_copies(inputs))),
                    self._checks.core,
                )

        sides = [(self._ms, lambda: self._checks.call(self._trial.weights, "rehearsed").ms)]
        sides += [(baseline.ms, functools.partial(of_baseline, baseline)) for baseline in self._baselines.values()]
        short = [reference.device == "cuda" and statistics.median(times) <= HEAD_START_MS for times, _ in sides]
        turns = [
            [measure() if wanted else 0.0 for (_, measure), wanted in zip(sides, short, strict=True)]
            for _ in range(_LAUNCH_TURNS)
        ]
        if short[0] and short[1]:
            return sorted(turns, key=lambda turn: turn[0] / turn[1])[len(turns) // 2]
        return [min(side) for side in zip(*turns, strict=True)]

    def _time_candidate(self, counted: bool) -> float:
        candidate = self._checks.candidate
        answer = self._checks.call(self._trial.weights, "timed", warm_up=self.warm_up)
        if (ms := answer.ms) <= 0:
            raise Refusal("tampered", f"its clock reported {ms} ms")
        lap_ms, around_ms = candidate.lap_ms, candidate.last_ms - candidate.lap_ms
        self._checks.deliver()
        if counted:
            # Work could also hide around the lap, where there is only a copy, though maybe an awkwardly strided one.
            outputs = self._reference.output_slots.values()
            copy_ms = 10 + sum(0.2 + 100 * slot.size / self._hardware.bandwidth_gb_s / 1e6 for slot in outputs)
            self._unaccounted_ms.append(lap_ms - ms - 2 * candidate.round_trip_ms)
            self._around_ms.append(around_ms + candidate.last_ms - copy_ms - 2 * ms * self.warm_up)
            self._ms.append(ms)
            self._starved.append(answer.starved)
        return ms

    def _floor_ms(self) -> float:
        """Nothing where the data may have stayed in a cache: any CPU's, or written to a GPU's L2 and no further."""
        if self._hardware.l2_bytes is None:
            return 0.0
        needed = self._reference.floor_bytes - self._reference.unread_bytes
        # Reading alone is up to a fifth quicker than the copy that the bandwidth was measured on.
        return (needed - self._hardware.l2_bytes) / (1.2 * self._hardware.bandwidth_gb_s * 1e6)
