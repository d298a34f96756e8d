"""The queue in front of the judges of one kind of hardware."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

LONGEST_STREAK = 32


@dataclass(eq=False)
class PoolTask:
    """One piece of work for a judge or a builder."""

    problem_id: str
    call: Callable[[Any], Any]
    """It is sent to the actor, and gets that actor's Verifier or Builder."""
    done: asyncio.Future[Any] = field(default_factory=asyncio.Future)
    placed: float = field(default_factory=time.monotonic)
    queued_s: float = 0.0
    deaths: int = 0
    """Of the workers that had it."""


@dataclass(eq=False)
class Warmth:
    """The problem that a judge's lane has loaded, and how many tasks it has taken for it in a row."""

    problem_id: str | None = None
    streak: int = 0
    lane_of: dict[str, "Warmth"] = field(default_factory=dict)
    """Shared by the lanes of one judge. A problem stays in the lane that has calibrated its trials."""

    def may_take(self, problem_id: str) -> bool:
        return self.lane_of.get(problem_id, self) is self


class GroupedQueue:
    """A judge stays with its warm problem, for a bounded streak. Then that problem goes to the back of the line."""

    def __init__(self) -> None:
        self._groups: dict[str, deque[PoolTask]] = {}
        self._filled = asyncio.Event()

    def __len__(self) -> int:
        return sum(map(len, self._groups.values()))

    def put(self, task: PoolTask) -> None:
        self._groups.setdefault(task.problem_id, deque()).append(task)
        self._filled.set()

    async def take(self, judge: Warmth, others: Collection[Warmth] = ()) -> PoolTask:
        while not any(map(judge.may_take, self._groups)):
            self._filled.clear()
            await self._filled.wait()
        chosen = judge.problem_id
        if chosen not in self._groups or judge.streak >= LONGEST_STREAK:
            if chosen in self._groups:
                self._groups[chosen] = self._groups.pop(chosen)
            # Another judge will get to its own warm problem sooner than this one could load it.
            taken = {other.problem_id for other in others if other is not judge}
            chosen = min(filter(judge.may_take, self._groups), key=taken.__contains__)
            judge.problem_id, judge.streak, judge.lane_of[chosen] = chosen, 0, judge
        judge.streak += 1
        task = self._groups[chosen].popleft()
        if not self._groups[chosen]:
            del self._groups[chosen]
        return task

    def drain(self) -> list[PoolTask]:
        groups, self._groups = self._groups, {}
        return [task for group in groups.values() for task in group]
