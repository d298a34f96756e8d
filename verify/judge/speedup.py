"""Finds the kind of data on which a candidate gains least, and its speedup there."""

from ...schemas import Device, Hardware, Timing
from ..device.stopwatch import Stopwatch
from .calibration import Trial
from .correctness import CorrectnessCheck
from .timing import HEAD_START_MS, Timer, compiles

# A single call that is slower than on the problem's own draw by less than this share, plus these ms, is noise.
_NOISE: dict[Device, tuple[float, float]] = {"cuda": (0.03, 0.001), "cpu": (0.15, 0.015)}


class SpeedCheck:
    """Each kind of ordinary data gets one call, which is checked and timed. Only a slow one leads to a full timing."""

    def __init__(self, checks: CorrectnessCheck, stopwatch: Stopwatch, hardware: Hardware) -> None:
        self._checks, self._stopwatch, self._hardware = checks, stopwatch, hardware
        own = checks.trials.own()
        assert own is not None
        self._trials = {"own": own, **dict(checks.trials.ordinary())}
        self._with_compiled = False

    def add_compiled_baseline(self) -> None:
        """Left out if torch.compile fails on this problem."""
        self._with_compiled = compiles(self._checks, self._trials["own"])

    def run(self, thorough: bool) -> tuple[Timing, Trial]:
        """The candidate's last call is on the trial that is returned."""
        self._checks.head_start_ms = HEAD_START_MS
        screened = {kind: self._screen(trial) for kind, trial in self._trials.items() if kind != "own"}
        timer = self._timer("own")
        timings, last = {"own": timer.run(thorough)}, "own"
        share, ms = _NOISE[self._hardware.device]

        def slowdown(kind: str) -> float:
            """PyTorch may be slower on that data too, which only a full timing can tell, or quicker."""
            pytorch_gain = max(1, timer.usual_eager_ms / (self._trials[kind].eager_ms or timer.usual_eager_ms))
            return (screened[kind] - ms) * pytorch_gain / timer.usual_ms - 1

        for kind in sorted(screened, key=slowdown, reverse=True):
            if slowdown(kind) > share and (thorough or len(timings) == 1):
                screened[kind], last = min(screened[kind], self._screen(self._trials[kind], timer.warm_up)), kind
                if slowdown(kind) > share:
                    timings[kind] = self._timer(kind).run(thorough)
        slowest = min(timings, key=lambda kind: timings[kind].eager.median)
        if last != slowest:
            self._checks.check(self._trials[slowest], "timed")
        by_data = {kind: timing.eager for kind, timing in timings.items()}
        return timings[slowest].model_copy(update={"timed_on": slowest, "by_data": by_data}), self._trials[slowest]

    def _timer(self, kind: str) -> Timer:
        return Timer(self._checks, self._trials[kind], self._stopwatch, self._hardware, self._with_compiled)

    def _screen(self, trial: Trial, warm_up: bool = False) -> float:
        checks, reference = self._checks, self._checks.reference
        ms = checks.check(trial, "timed", warm_up=warm_up).ms
        if trial.eager_ms is None:
            with reference.prepared(trial.weights, "eager") as model:
                arguments = reference.arguments_from(reference.own_copies(checks.trials.staged()))
                trial.eager_ms = self._stopwatch(lambda: model(*arguments), HEAD_START_MS)[1]
        return ms
