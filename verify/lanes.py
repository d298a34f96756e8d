"""Lets several verifiers, the lanes, work on one device at once.

Much of a verdict is spent waiting for the host: for a process to start, or for a deep network's launches. Lanes fill
each other's gaps. They check at the same time, as far as memory allows, but a timing has the device to itself.
"""

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

_BETWEEN_TASKS_S = 0.3
"""A lane that has rested for less is likely to go on with its problem, so it may keep its memory."""
_PATIENCE_S = 90.0
"""After so long a wait, a busy lane loses its memory too. It must then load its problem and its answers again."""


class SharedDevice:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.lanes: list[Lane] = []
        self.working: set[Lane] = set()
        self.to_be_alone: deque[Lane] = deque()
        """The first is alone once no other is working."""
        self.to_get_memory: deque[Lane] = deque()
        self._clock, self._read_at = 0.0, time.monotonic()

    def clock(self) -> float:
        """The seconds that a lane would be charged had it always been in a call: lanes split the time equally."""
        with self.changed:
            now = time.monotonic()
            self._clock += (now - self._read_at) / max(1, sum(lane.in_call for lane in self.lanes))
            self._read_at = now
            return self._clock


class Lane:
    """One verifier's claim on the device. It must leave the device quiet before any method that can wait."""

    def __init__(self, device: SharedDevice, unload: Callable[[], object]) -> None:
        """`unload` makes the verifier give back its memory. Other lanes call it while this one is idle."""
        self.device, self._unload = device, unload
        self.in_call, self._idle_since, self._worked_until = False, 0.0, -math.inf
        self.memory = 0.0
        """The share of the device's memory that it may fill."""
        self.wants_all_memory = False
        """It asks for all, whatever it needs, and keeps all once it has it."""
        with device.changed:
            device.lanes.append(self)

    @property
    def has_company(self) -> bool:
        return len(self.device.lanes) > 1

    @contextlib.contextmanager
    def call(self) -> Iterator[None]:
        """Around all use of the device."""
        with self.device.changed:
            self.device.changed.wait_for(lambda: not self.in_call)
            self._set_in_call(True)
        with self._taken_over():
            yield

    def is_in_the_way(self) -> bool:
        return bool(self.device.to_be_alone)

    def seconds_alone(self) -> float:
        """Since another lane last worked."""
        with self.device.changed:
            return max(0, time.monotonic() - max((lane._worked_until for lane in self._others()), default=-math.inf))

    def work(self) -> None:
        """Go on beside the others, after any timings that are waiting."""
        with self.device.changed:
            self.rest()
            self.device.changed.wait_for(lambda: not self.device.to_be_alone)
            self.device.working.add(self)
            self._worked_until = math.inf

    def work_alone(self) -> None:
        device = self.device
        with device.changed:
            self.rest()
            device.to_be_alone.append(self)
            device.changed.wait_for(lambda: device.to_be_alone[0] is self and not device.working)

    def rest(self) -> None:
        with self.device.changed:
            self.device.working.discard(self)
            self._worked_until = min(self._worked_until, time.monotonic())
            if self in self.device.to_be_alone:
                self.device.to_be_alone.remove(self)
            self.device.changed.notify_all()

    @contextlib.contextmanager
    def resting(self) -> Iterator[None]:
        """For a long wait that needs no device. A lane that is alone stays so."""
        is_working = self in self.device.working
        if is_working:
            self.rest()
        try:
            yield
        finally:
            if is_working:
                self.work()

    def try_memory(self, share: float) -> bool:
        """Change its share now, if there is room."""
        share = 1.0 if self.wants_all_memory and (share or self.memory == 1) else min(1.0, share)
        with self.device.changed:
            if share > self.memory and sum(lane.memory for lane in self._others()) + share > 1:
                return False
            self.memory = share
            self.device.changed.notify_all()
            return True

    def wait_for_memory(self, share: float) -> None:
        """Lanes get it in the order in which they asked. This one must hold none meanwhile, or two could deadlock."""
        device, asked = self.device, time.monotonic()
        with device.changed:
            if (self.memory or not device.to_get_memory) and self.try_memory(share):
                return
            self.memory = 0.0
            self.rest()
            device.to_get_memory.append(self)
        try:
            while idle := self._next_to_unload(share, asked):
                with idle._taken_over():
                    idle._unload()
        finally:
            with device.changed:
                device.to_get_memory.remove(self)
                device.changed.notify_all()
        self.work()

    def _next_to_unload(self, share: float, asked: float) -> "Lane | None":
        """Waits for the memory, or for an idle lane that holds some."""
        with self.device.changed:
            while True:
                if self.device.to_get_memory[0] is self:
                    if self.try_memory(share):
                        return None
                    now = time.monotonic()
                    rested = now if now - asked > _PATIENCE_S else now - _BETWEEN_TASKS_S
                    for lane in self._others():
                        if lane.memory and not lane.in_call and lane._idle_since <= rested:
                            lane._set_in_call(True)
                            return lane
                self.device.changed.wait(_BETWEEN_TASKS_S / 2)

    @contextlib.contextmanager
    def _taken_over(self) -> Iterator[None]:
        try:
            self.work()
            yield
        finally:
            with self.device.changed:
                self._set_in_call(False)
                self.rest()

    def _set_in_call(self, in_call: bool) -> None:
        self.device.clock()
        self.in_call, self._idle_since = in_call, time.monotonic()

    def _others(self) -> "list[Lane]":
        return [lane for lane in self.device.lanes if lane is not self]
