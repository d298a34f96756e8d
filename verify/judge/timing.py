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
from ..device.stopwatch import Stopwatch, launch_ms
from ..device.tensors import Tensors
from ..refusal import Refusal
from .bounds import ORDER
from .correctness import CorrectnessCheck
from .reference import Arithmetic, secret_seed
from .statistics import log_ratios, median_interval, ratio
from .trials import Trial, checksums

_TIGHT: dict[Device, float] = {"cuda": 0.01, "cpu": 0.04}
_BUDGET_S: dict[Device, float] = {"cuda": 0.3, "cpu": 0.4}
_HEAD_START_MS = 0.5  # A process that has just woken up launches about ten times slower than a warm one.
_BUSY_DEVICE_MS = 1.0
_MOST_PAIRS = 100
_PAIRS_BEFORE_BLAME = 40
_FAR_SLOWER = math.log(1 / 4)


@dataclass
class _Baseline:
    arithmetic: Arithmetic
    compiled: Callable[..., Any] | None = None
    ms: list[float] = field(default_factory=list)


class Timer:
    def __init__(self, checks: CorrectnessCheck, trial: Trial, stopwatch: Stopwatch, hardware: Hardware) -> None:
        self._checks, self._trial, self._stopwatch, self._hardware = checks, trial, stopwatch, hardware
        self._reference = reference = checks.reference
        self._baselines = {"eager": _Baseline("eager")}
        convolves = reference.survey.uses("convolution", "rnn")
        if reference.device == "cuda" and reference.survey.has_products and not reference.half:
            if checks.precision != "fp32":
                self._baselines["same_precision"] = _Baseline("tf32")
            elif convolves and reference.settings.precision != "fp32":
                self._baselines["same_precision"] = _Baseline("strict")
        self._ms: list[float] = []
        self._unaccounted_ms: list[float] = []
        self._around_ms: list[float] = []
        self._waits_ms: list[float] = []
        """What the referee's own stopwatch leaves out: the flush, and waiting for a device that others use too."""

    def add_compiled_baseline(self) -> None:
        """Left out if torch.compile fails on this problem."""
        reference, trial = self._reference, self._trial
        inputs = reference.draw(trial.distribution, secret_seed())
        try:
            torch.compiler.reset()
            with reference.prepared(trial.weights, "eager") as model:
                compiled = torch.compile(model, dynamic=False)
                compiled(*reference.arguments_from(inputs))
        except torch.OutOfMemoryError:
            raise
        except Exception:
            return
        self._baselines["compiled"] = _Baseline("eager", compiled)

    def run(self, thorough: bool) -> Timing:
        self._pair(counted=False)
        self._checks.head_start_ms = _HEAD_START_MS
        started = time.monotonic()
        while not self._enough(time.monotonic() - started, thorough):
            self._pair(counted=True)
        if not self._clocks_agree():
            detail = f"it took at least {self._hidden_ms():.2f} ms longer by the referee's clock than by its own"
            if statistics.median(self._waits_ms) > _BUSY_DEVICE_MS and self._hidden_ms() < max(self._waits_ms):
                raise Refusal("harness_error", "another process is using the device, so the clocks cannot be compared")
            raise Refusal("tampered", detail)
        ours_bound = _raise_to_launch(self._ms, lambda: self._checks.call(self._trial.weights, "rehearsed").ms)
        ratios: dict[str, Ratio] = {}
        for name, baseline in self._baselines.items():
            theirs_bound = _raise_to_launch(baseline.ms, functools.partial(self._launch_ms, baseline))
            ratios[name] = ratio(baseline.ms, self._ms, self._reference.device, ours_bound or theirs_bound)
        candidate_ms = statistics.median(self._ms)
        return Timing(
            candidate_ms=candidate_ms,
            pairs=len(self._ms),
            eager=ratios["eager"],
            same_precision=ratios.get("same_precision", ratios["eager"]),
            compiled=ratios.get("compiled"),
            below_floor=candidate_ms < self._floor_ms(),
        )

    def _enough(self, spent_s: float, thorough: bool) -> bool:
        count = len(self._ms)
        if count < 3 or (not self._clocks_agree() and count < _PAIRS_BEFORE_BLAME):
            return False
        logs = log_ratios(self._baselines["eager"].ms, self._ms)
        over_budget = spent_s > _BUDGET_S[self._reference.device] * (3 if thorough else 1)
        if count < (12 if thorough else 6):
            return over_budget and max(logs) < _FAR_SLOWER
        low, high = median_interval(logs)
        return over_budget or count >= _MOST_PAIRS or high - low <= _TIGHT[self._reference.device]

    def _clocks_agree(self) -> bool:
        """A busy machine delays some answers, but a false clock is off on all."""
        return self._hidden_ms() <= 0.25 + 0.05 * statistics.median(self._ms)

    def _hidden_ms(self) -> float:
        return max(min(self._unaccounted_ms), min(self._around_ms) - 4 * max(self._waits_ms)) - statistics.median(
            self._waits_ms
        )

    def _pair(self, counted: bool) -> None:
        checks, reference, trial = self._checks, self._reference, self._trial
        seed = secret_seed()
        inputs = checks.trials.put(reference.draw(trial.distribution, seed))
        before = checksums(inputs)
        candidate_first = len(self._ms) % 2 == 1 and not reference.mutates_inputs
        if candidate_first:
            self._time_candidate(counted)
            checks.require_unchanged(before)
        for baseline in reversed(self._baselines.values()):
            expected = None  # Frees the last baseline's output; eager's, which comes last, stays.
            expected = self._time_baseline(baseline, inputs, counted)
        if not candidate_first:
            self._time_candidate(counted)
            checks.require_unchanged(before)
        assert expected is not None
        found = trial.distances(checks.outputs(), expected)
        del expected
        grade = checks.trials.grade(
            trial, found, checks.precision, {name: 2 * one.eager for name, one in trial.evidence.items()}
        )
        if grade is None or ORDER.index(grade) > ORDER.index(checks.precision):
            # Eager PyTorch and borrowed bounds are only a sieve: float64 decides, on these very inputs.
            exact = checks.trials.calibrate(trial.distribution, trial.weights, seed)
            if exact is not None:
                checks.judge_outputs(exact, checks.trials.stage(exact), "timed")

    @contextlib.contextmanager
    def _forward_of(self, baseline: _Baseline) -> Iterator[Callable[..., Any]]:
        with self._reference.prepared(self._trial.weights, baseline.arithmetic) as model:
            yield model if baseline.compiled is None else baseline.compiled

    def _time_baseline(self, baseline: _Baseline, inputs: Tensors, counted: bool) -> Tensors:
        with self._forward_of(baseline) as forward:
            arguments = self._reference.arguments_from(inputs)
            started = time.perf_counter()
            output, ms = self._stopwatch(lambda: forward(*arguments), self._checks.head_start_ms)
            self._waits_ms.append((time.perf_counter() - started) * 1e3 - ms)
        if counted:
            baseline.ms.append(max(ms, 1e-6))
        return self._reference.outputs_of(output)

    def _launch_ms(self, baseline: _Baseline) -> float:
        reference = self._reference
        arguments = reference.arguments_from(reference.draw(self._trial.distribution, secret_seed()))
        with self._forward_of(baseline) as forward:
            return launch_ms(lambda: forward(*arguments), reference.device)

    def _time_candidate(self, counted: bool) -> None:
        candidate = self._checks.candidate
        ms = self._checks.call(self._trial.weights, "timed").ms
        if ms <= 0:
            raise Refusal("tampered", f"its clock reported {ms} ms")
        lap_ms, around_ms = candidate.lap_ms, candidate.last_ms - candidate.lap_ms
        self._checks.deliver()
        if counted:
            # Work could also hide around the lap, where there is only a copy, though maybe an awkwardly strided one.
            outputs = self._reference.output_slots.values()
            copy_ms = 10 + sum(0.2 + 100 * slot.size / self._hardware.bandwidth_gb_s / 1e6 for slot in outputs)
            self._unaccounted_ms.append(lap_ms - ms - 2 * candidate.round_trip_ms)
            self._around_ms.append(around_ms + candidate.last_ms - copy_ms)
            self._ms.append(ms)

    def _floor_ms(self) -> float:
        """Nothing where the data may have stayed in a cache: any CPU's, or written to a GPU's L2 and no further."""
        if self._hardware.l2_bytes is None:
            return 0.0
        # Reading alone is up to a fifth quicker than the copy that the bandwidth was measured on.
        return (self._reference.floor_bytes - self._hardware.l2_bytes) / (1.2 * self._hardware.bandwidth_gb_s * 1e6)


def _raise_to_launch(times: list[float], measure_launch: Callable[[], float]) -> bool:
    """In a loop, launching overlaps with the previous call, so the slower of the two sets the pace. True if it does."""
    usual = statistics.median(times)
    if usual > _HEAD_START_MS:
        return False
    launch = measure_launch()
    times[:] = [max(ms, launch) for ms in times]
    return launch > usual
