"""From requests to verdicts: a bounded queue, deadlines, and no work done twice. It knows nothing of HTTP."""

import asyncio
import dataclasses
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from cachetools import LRUCache

from ...schemas import NEVER_A_LABEL, Hardware, KernelgroveError, Paused, Problem, Qualification, Verdict, content_id
from ...schemas.paths import without_paths
from ..cluster.pool import Judgement, VerifierPool
from ..driver.futures import uncancelled
from ..errors import Waiting
from ..problems.load import Broken
from .keeping import RolloutKeeper
from .metrics import ServiceMetrics
from .reading import Rollout, RolloutReaders
from .settings import ServiceSettings

TRIES = 3
REMEMBERED = 4096
Qualified = tuple[Hardware, Qualification]


class QueueFull(Exception):
    """The same request may be taken later."""


class Unavailable(Exception):
    """The server is stopping, or has no judge. The same request may be taken later."""


class VerdictQueue:
    def __init__(
        self,
        settings: ServiceSettings,
        readers: RolloutReaders,
        pool: VerifierPool,
        qualify: Callable[[Problem], Awaitable[Qualified]],
        keeper: RolloutKeeper | None,
    ) -> None:
        self._settings, self._pool, self._qualify, self._keeper = settings, pool, qualify, keeper
        self._readers = readers
        self._jobs: dict[str, asyncio.Task[Verdict]] = {}
        self._waiters = Counter[asyncio.Task[Verdict]]()
        self._qualifying: dict[str, asyncio.Future[Qualified]] = {}
        self._labels = LRUCache[str, Verdict](REMEMBERED)
        self.stopped: asyncio.Future[Paused | None] = asyncio.Future()
        """Holds the cause, if the run could not be written."""
        self.metrics = ServiceMetrics(lambda: self.judges, lambda: self.pending)

    @property
    def judges(self) -> int:
        return self._pool.judges

    @property
    def pending(self) -> int:
        return len(self._jobs)

    async def verdict(self, rollout: Rollout, deadline_s: float | None = None) -> Verdict:
        """Our own faults, and a passed deadline, come back as `harness_error`."""
        started, deadline_s = time.monotonic(), min(deadline_s or self._settings.deadline, self._settings.deadline)
        try:
            async with asyncio.timeout(deadline_s):
                key = self._admit(*await self._readers.read(rollout), rollout.author)
                verdict = self._labels.get(key) or await self._wait(key)
        except TimeoutError:
            self.metrics.overdue.inc()
            verdict = Verdict(status="harness_error", detail=f"the deadline of {deadline_s:.3g} s passed")
        except Broken as fault:
            verdict = Verdict(status="unverifiable", detail=f"the problem cannot be used: {fault}")
        except KernelgroveError as error:
            verdict = Verdict(status="harness_error", detail=without_paths(str(error)))
        self.metrics.verdicts.labels(verdict.status).inc()
        self.metrics.latency.observe(time.monotonic() - started)
        return verdict

    def stop(self, cause: Paused | None = None) -> None:
        """Whoever is waiting is told to come back."""
        if not self.stopped.done():
            self.stopped.set_result(cause)
        for job in self._jobs.values():
            job.cancel()
        for qualifying in self._qualifying.values():
            qualifying.cancel()

    def _admit(self, problem: Problem, code: str | None, author: str) -> str:
        key = content_id(problem.id, code)
        if self.stopped.done():
            raise Unavailable("the server is stopping")
        if key in self._labels or key in self._jobs:
            self.metrics.reused.inc()
        elif self.pending >= self._settings.queue:
            self.metrics.turned_away.inc()
            raise QueueFull(f"{self.pending} candidates are waiting already")
        else:
            self._jobs[key] = asyncio.create_task(self._settle(key, problem, code, author))
        return key

    async def _wait(self, key: str) -> Verdict:
        job = self._jobs[key]
        self._waiters[job] += 1
        try:
            await asyncio.wait([job])
        finally:
            self._waiters[job] -= 1
            if not self._waiters[job]:  # Work that nobody waits for would only make the next ones late too.
                del self._waiters[job], self._jobs[key]
                job.cancel()
        if job.cancelled():
            raise Unavailable("the server is stopping")
        return job.result()

    async def _settle(self, key: str, problem: Problem, code: str | None, author: str) -> Verdict:
        try:
            verdict = await self._judge(problem, code, author)
        except Waiting as waiting:
            raise Unavailable(str(waiting)) from None
        except Paused as cause:
            self.stop(cause)
            raise Unavailable("the server is stopping") from None
        if verdict.status not in NEVER_A_LABEL:
            self._labels[key] = verdict
        return verdict

    async def _judge(self, problem: Problem, code: str | None, author: str) -> Verdict:
        hardware, facts = await self._qualified(problem)
        if not facts.verifiable:
            return Verdict(status="unverifiable", detail=facts.reason or "")
        if code is None:
            return Verdict(status="no_code", detail="there is no complete Python file that defines ModelNew")
        if self._keeper and (earlier := self._keeper.earlier_verdict(problem, hardware, code)):
            return earlier
        judgement = await self._measure(problem, code, hardware)
        if self._keeper and judgement.verdict.status not in NEVER_A_LABEL:
            await self._keeper.keep(problem, hardware, code, author, judgement, self.judges)
        return judgement.verdict

    async def _qualified(self, problem: Problem) -> Qualified:
        """A group of rollouts comes at once, and shares one qualification, which outlives their deadlines."""

        def forget(_: Any) -> None:
            del self._qualifying[problem.id]

        if problem.id not in self._qualifying:
            self._qualifying[problem.id] = asyncio.ensure_future(self._qualify(problem))
            self._qualifying[problem.id].add_done_callback(forget)
        return await uncancelled(self._qualifying[problem.id])

    async def _measure(self, problem: Problem, code: str, hardware: Hardware) -> Judgement:
        for _ in range(TRIES):
            judgement = await self._pool.verify(problem, code, hardware)
            verdict = judgement.verdict
            self.metrics.device_seconds.inc(verdict.device_seconds)
            # Without a judge's answer, the candidate has cost the pool judges already.
            if verdict.status != "harness_error" or "device" not in judgement.queued:
                break
        shareable = verdict.model_copy(update={"detail": without_paths(verdict.detail)})
        return dataclasses.replace(judgement, verdict=shareable)
