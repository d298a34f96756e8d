"""Finds the kind of data on which a candidate gains least, and its speedup there."""

from ...schemas import Device, Hardware, Timing
from ..device.stopwatch import Stopwatch
from ..refusal import Refusal
from .calibration import Trial
from .candidate_supply import CandidateSupply
from .correctness import CorrectnessCheck
from .timing import HEAD_START_MS, Timer, compiles

# A single call that is slower than on the problem's own draw by less than this share, plus these ms, is noise.
_NOISE: dict[Device, tuple[float, float]] = {"cuda": (0.03, 0.001), "cpu": (0.15, 0.015)}
_LEAST_DEADLINE_S = 1.0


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
        ms = self._checks.check(trial, "timed", warm_up=warm_up).ms
        _time_eager(self._checks, trial, self._stopwatch)
        return ms


def require_pace(checks: CorrectnessCheck, trial: Trial, stopwatch: Stopwatch, supply: CandidateSupply) -> None:
    """Gives up a kernel that is hopelessly slow. Its first call may have been setting up, so the second decides."""
    settings, candidate = checks.reference.settings, checks.candidate
    if settings.most_slowdown is None or checks.last_call_ms < 1e3 * _LEAST_DEADLINE_S:
        return
    with supply.alone():
        eager_ms = _time_eager(checks, trial, stopwatch)
        deadline_s = max(_LEAST_DEADLINE_S, settings.most_slowdown * eager_ms / 1e3)
        if deadline_s < min(checks.last_call_ms / 1e3, settings.timeout_s):
            candidate.call_limit_s = deadline_s
            try:
                checks.check(trial, "timed")
            except Refusal as refusal:
                if refusal.status != "timeout":
                    raise
                took = f"a call takes over {deadline_s:.3g} s, and PyTorch's takes {eager_ms:.3g} ms"
                raise Refusal("timeout", f"its first result was right, but it is far too slow: {took}") from None
            candidate.call_limit_s = settings.timeout_s


def _time_eager(checks: CorrectnessCheck, trial: Trial, stopwatch: Stopwatch) -> float:
    """One call, on the trial's inputs, which are staged."""
    if trial.eager_ms is None:
        reference = checks.reference
        with reference.prepared(trial.weights, "eager") as model:
            arguments = reference.arguments_from(reference.own_copies(checks.trials.staged()))
            trial.eager_ms = stopwatch(lambda: model(*arguments), HEAD_START_MS).ms
    return trial.eager_ms
