"""Keeps a judge on every GPU and a builder on every node, as nodes come and go, and hands them their work."""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...schemas import Hardware, InputError, KernelgroveError, VerifySettings
from ...verify import Builder, Verifier
from ..errors import Overtime, Waiting
from .connect import gpus_present, nodes
from .queue import GroupedQueue, PoolTask, Warmth
from .workers import Tools, Worker

T = TypeVar("T")
POLL_S = 1.0
GRACE_S = 30.0  # For a lost node to be replaced.
STRAGGLER_S = 20.0  # For the other judges to start, once one has.
BACKLOG_PER_JUDGE = 32  # Builders rest while this many built candidates wait.
CORES_PER_GPU = 2  # Kept free of builds, so that launches are not delayed.
MOST_DEATHS = 3
MOST_LANES = 32

WorkerActor: Any = ray.remote(Worker)
Seats = dict[Any, dict[str, Any]]  # The options for an actor, by GPU number or node.
Work = Callable[..., Coroutine[Any, Any, None]]


class TaskDispatcher:
    def __init__(
        self,
        settings: VerifySettings,
        tools: Tools,
        most_gpus: int | None,
        can_come: int,
        worker_timeout: float,
        say: Callable[[str], None],
    ) -> None:
        self._settings, self._tools, self._most_gpus, self._say = settings, tools, most_gpus, say
        self.kinds: dict[str, Hardware] = {}
        self.longest_call_s: float | None = None
        self._judges: dict[Any, str] = {}
        self._lanes: set[Warmth] = set()
        self._queues: dict[str, GroupedQueue] = defaultdict(GroupedQueue)
        self._builds: asyncio.Queue[PoolTask] = asyncio.Queue()
        self._room = asyncio.Event()
        self._seated: set[tuple[str, object]] = set()
        self._failed_starts = Counter[tuple[str, object]]()
        self._cannot_build: set[str] = set()
        self._calls_out: dict[Any, int] = {}
        """By actor. Its start counts as one."""
        self._assigned = Counter[str]()
        self._last_loss = -GRACE_S
        self._worker_timeout, self._last_change = worker_timeout, time.monotonic()
        self._first_judge: float | None = None
        self._nodes, self._can_come = nodes(), can_come
        # Nothing is started before there is work, since a resumed run may have none.
        self._wants_judges, self._wants_builders = asyncio.Event(), asyncio.Event()

    @property
    def judges(self) -> int:
        return len(self._judges)

    @property
    def capacity(self) -> int:
        """How many judges there are, or can be."""
        return self._judges_on(max(gpus_present(self._nodes), self._can_come))

    async def serve(self) -> None:
        """Runs until it is cancelled."""
        try:
            await self._serve()
        except* KernelgroveError as errors:
            raise errors.exceptions[0] from None

    async def _serve(self) -> None:
        async with asyncio.TaskGroup() as group:

            async def keep_filled(role: str, wanted: asyncio.Event, seats: Callable[[], Seats], work: Work) -> None:
                await wanted.wait()
                while True:
                    for seat, options in seats().items():
                        self._seat(group, (role, seat), options, work)
                    await asyncio.sleep(POLL_S)

            group.create_task(keep_filled("judge", self._wants_judges, self._judge_seats, self._judge))
            group.create_task(keep_filled("builder", self._wants_builders, self._builder_seats, self._builder))
            while True:
                self._check_that_judges_come()
                self._turn_away()
                await asyncio.sleep(POLL_S)
                self._nodes = await asyncio.to_thread(nodes)

    async def close(self) -> None:
        closing = [actor.close.remote() for actor, calls in self._calls_out.items() if not calls]
        if closing:
            await asyncio.to_thread(ray.wait, closing, num_returns=len(closing), timeout=5)
        for actor in self._calls_out:
            ray.kill(actor)

    def start_workers(self) -> None:
        self._wants_judges.set()
        self._wants_builders.set()

    async def choose_hardware(self) -> Hardware:
        """For a new problem: the kind of device with the fewest problems for each of its judges."""
        self._wants_judges.set()
        while not self._judges or self._others_are_starting():
            if not self._judges and self._none_will_come():
                raise Waiting("a GPU is wanted to qualify the problems")
            await asyncio.sleep(0.05)
        counts = Counter(self._judges.values())
        name = min(counts, key=lambda name: (self._assigned[name] + 1) / counts[name])
        self._assigned[name] += 1
        return self.kinds[name]

    async def on_builder(self, problem_id: str, call: Callable[[Builder], T]) -> tuple[T | None, float]:
        """What the call returns, or None if no builder could make it, and the seconds that it queued."""
        task = PoolTask(problem_id, call)
        self._builds.put_nowait(task)
        self.start_workers()
        self._turn_away()
        try:
            return await task.done, task.queued_s
        except KernelgroveError:
            return None, task.queued_s

    async def on_judge(self, hardware: str, problem_id: str, call: Callable[[Verifier], T]) -> tuple[T, float]:
        """What the call returns, and the seconds that it queued."""
        task = PoolTask(problem_id, call)
        self._queues[hardware].put(task)
        self._wants_judges.set()
        self._turn_away()
        return await task.done, task.queued_s

    def _judges_on(self, gpus: int) -> int:
        return len(self._judge_seats()) if self._settings.device == "cpu" else min(gpus, self._most_gpus or gpus)

    def _judge_seats(self) -> Seats:
        if self._settings.device == "cpu":
            return {node: _on(node) for node, resources in self._nodes.items() if resources.get("CPU")}
        # A judge that waits for its GPU is what makes an autoscaler start a node.
        return {seat: {"num_gpus": 1} for seat in range(self.capacity and (self._most_gpus or self.capacity))}

    def _builder_seats(self) -> Seats:
        def threads(cores: float, gpus: float) -> int:
            return int(max(1, cores / 2, cores - CORES_PER_GPU * gpus * (self._settings.device == "cuda")))

        return {
            node: _on(node) | {"max_concurrency": threads(resources["CPU"], resources.get("GPU", 0))}
            for node, resources in self._nodes.items()
            if resources.get("CPU") and node not in self._cannot_build
        }

    def _seat(self, group: asyncio.TaskGroup, seat: Any, options: dict[str, Any], work: Work) -> None:
        async def occupy() -> None:
            actor = WorkerActor.options(**{"num_cpus": 0, "max_concurrency": MOST_LANES} | options).remote()
            self._calls_out[actor] = 1
            try:
                await work(actor, seat, options)
            except* RayError as deaths:
                self._last_loss = time.monotonic()
                self._failed_starts[seat] += 1
                if self._failed_starts[seat] > 2 * MOST_DEATHS and seat[0] == "judge":
                    raise KernelgroveError(f"a judge keeps dying as it starts: {deaths.exceptions[0]}") from None
                if self._failed_starts[seat] > 2 * MOST_DEATHS:
                    self._cannot_build.add(seat[1])
            del self._calls_out[actor]
            ray.kill(actor)
            self._seated.discard(seat)

        if seat not in self._seated:
            self._seated.add(seat)
            group.create_task(occupy())

    async def _judge(self, actor: Any, seat: Any, options: dict[str, Any]) -> None:
        opened = await actor.open_judge.remote(self._tools, self._settings)
        if isinstance(opened, KernelgroveError):
            self._failed_starts[seat] += 1
            # The GPU may still be held by what a killed judge left behind.
            if isinstance(opened, InputError) or self._failed_starts[seat] >= MOST_DEATHS:
                raise opened
            return
        hardware, count = opened
        self._failed_starts[seat] = self._calls_out[actor] = 0
        self._first_judge = self._first_judge or time.monotonic()
        self.kinds.setdefault(hardware.name, hardware)
        self._judges[actor], self._last_change = hardware.name, time.monotonic()
        lane_of: dict[str, Warmth] = {}
        lanes = [Warmth(lane_of=lane_of) for _ in range(count)]
        self._lanes.update(lanes)
        try:
            async with asyncio.TaskGroup() as group:
                for number, lane in enumerate(lanes):
                    group.create_task(self._feed(actor, number, lane, count))
        except* RayError:
            self._say(f"A judge on {hardware.name} was lost; its work goes to the next one.")
            raise
        finally:
            del self._judges[actor]
            self._lanes.difference_update(lanes)
            self._last_change = time.monotonic()

    async def _feed(self, actor: Any, number: int, lane: Warmth, lanes: int) -> None:
        queue = self._queues[self._judges[actor]]
        while True:
            task = await queue.take(lane, self._lanes)
            self._room.set()
            self._calls_out[actor] += 1
            try:
                await actor.__ray_ready__.remote()
            except (RayError, asyncio.CancelledError):  # It died while it was idle, so this task is not to blame.
                queue.put(task)
                raise
            # A call also waits for the other lanes.
            await self._carry_out(actor, task, queue.put, self.longest_call_s and self.longest_call_s * lanes, number)
            self._calls_out[actor] -= 1

    async def _builder(self, actor: Any, seat: Any, options: dict[str, Any]) -> None:
        if await actor.open_builder.remote(self._tools, self._settings.device):
            self._cannot_build.add(seat[1])
            return
        self._failed_starts[seat] = self._calls_out[actor] = 0

        async def thread() -> None:
            while True:
                while sum(map(len, self._queues.values())) >= BACKLOG_PER_JUDGE * max(1, self.judges):
                    self._room.clear()
                    await self._room.wait()
                await self._carry_out(actor, await self._builds.get(), self._builds.put_nowait)

        async with asyncio.TaskGroup() as threads:
            for _ in range(options["max_concurrency"]):
                threads.create_task(thread())

    async def _carry_out(
        self,
        actor: Any,
        task: PoolTask,
        put_back: Callable[[PoolTask], None],
        limit_s: float | None = None,
        lane: int = 0,
    ) -> None:
        if task.done.cancelled():
            return
        task.queued_s = time.monotonic() - task.placed
        try:
            async with asyncio.timeout(limit_s):
                _settle(task, await actor.call.remote(task.call, lane))
        except TimeoutError:
            _settle(task, Overtime(f"it held a judge for more than {limit_s:g} s"))
            raise RayError("the judge is stuck") from None  # So it is replaced, as a dead one is.
        except (RayError, asyncio.CancelledError):
            task.deaths += 1
            if task.deaths >= MOST_DEATHS:
                _settle(task, KernelgroveError(f"{MOST_DEATHS} workers were lost while they had this work"))
            else:
                put_back(task)
            raise

    def _others_are_starting(self) -> bool:
        lately = time.monotonic() - (self._first_judge or 0) < STRAGGLER_S
        return lately and self.judges < self._judges_on(gpus_present(self._nodes))

    def _none_will_come(self) -> bool:
        is_full = self.judges >= self.capacity and time.monotonic() - self._last_loss >= GRACE_S
        return is_full or (self.judges > 0 and self._is_overdue())

    def _is_overdue(self) -> bool:
        return time.monotonic() - self._last_change > self._worker_timeout

    def _check_that_judges_come(self) -> None:
        if not self._wants_judges.is_set() or not self.capacity:
            self._last_change = time.monotonic()
        elif not self._judges and self._is_overdue():
            raise KernelgroveError(
                f"no judge has started in {self._worker_timeout:g} s (worker_timeout). Either the cluster cannot start"
                " a worker, or other jobs hold its GPUs: `ray status` tells which. The same command goes on"
            )

    def _turn_away(self) -> None:
        """Work that nobody can do is refused, not left waiting."""
        while not self._builder_seats() and not self._builds.empty():
            _settle(self._builds.get_nowait(), None)
        if self._none_will_come():
            for name in self._queues.keys() - self._judges.values():
                device = "a GPU" if self._settings.device == "cuda" else "a machine"
                for task in self._queues[name].drain():
                    _settle(task, Waiting(f"{device} is wanted for judging, of this kind: {name}"))
                    self._room.set()


def _on(node: str) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def _settle(task: PoolTask, outcome: Any) -> None:
    with contextlib.suppress(asyncio.InvalidStateError):  # Whoever wanted it was cancelled.
        if isinstance(outcome, KernelgroveError):
            task.done.set_exception(outcome)
        else:
            task.done.set_result(outcome)
