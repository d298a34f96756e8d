"""What another round of a search can be expected to bring: whether to stop, and how it ranks for a scarce budget."""

import math

from ...schemas.floor import floor_ms, usual_ms
from ...schemas.tree import Node
from .interfaces import SearchJob

AT_THE_FLOOR = 0.95, 1.02
"""A kernel that is clearly faster than the floor shows that it is none, as when the model simplifies algebraically."""
UNKNOWN_ROOM = 8.0
SHORTEST_CALL_MS = 0.005


class Outlook:
    def __init__(self, job: SearchJob) -> None:
        self._job = job
        self._best: Node | None = None
        self._stalled = 0

    def see_round(self, leader: Node | None) -> None:
        if leader and (self._best is None or leader.verdict.beats(self._best.verdict)):
            self._best, self._stalled = leader, 0
        else:
            self._stalled += 1

    def why_stop(self) -> str | None:
        job, ms = self._job, self._best_ms()
        floor = floor_ms(job.facts, job.hardware)
        # A CPU's caches can beat the measured bandwidth by far. And one size at its floor says little of the others.
        is_floor = job.hardware.device == "cuda" and not job.facts.varying
        if ms and floor and is_floor and AT_THE_FLOOR[0] <= ms / floor <= AT_THE_FLOOR[1]:
            return "reached the memory-bandwidth floor"
        if self._best and self._stalled >= job.settings.patience:
            return f"no gain beyond the noise in {self._stalled} rounds"
        return None

    def promise(self) -> float:
        """The doublings of speed that the hardware has left, halved for each round in a row with no gain."""
        facts, hardware, ms = self._job.facts, self._job.hardware, self._best_ms()
        is_strict = self._job.verify.precision == "fp32" and all(each.dtype == "float32" for each in facts.outputs)
        tflops = hardware.fp32_tflops if is_strict else hardware.fp16_tflops or hardware.fp32_tflops
        least_ms = max(floor_ms(facts, hardware) or 0.0, (facts.flops or 0) / tflops / 1e9, SHORTEST_CALL_MS)
        room = ms / least_ms if ms else UNKNOWN_ROOM
        return math.log2(max(room, AT_THE_FLOOR[1])) / 2**self._stalled

    def _best_ms(self) -> float | None:
        timing = self._best and self._best.verdict.timing
        return usual_ms(self._job.facts, timing) if timing else None
