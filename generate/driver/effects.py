"""The effects of searches, as the driver does them: each is looked up in the log, done at most once, and logged."""

import asyncio
import os
import time
from collections.abc import Callable, Coroutine
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from ...schemas import (
    NEVER_A_LABEL,
    Candidate,
    Hardware,
    Idea,
    Judged,
    KernelgroveError,
    Library,
    Paused,
    Problem,
    Qualification,
    Rechecked,
    Record,
    Reply,
    Request,
    Search,
    Verdict,
)
from ...schemas.paths import without_paths
from ...schemas.ranking import SUSPECT
from ..authors.model.interfaces import ModelAccess
from ..authors.model.notices import Notices
from ..authors.model.replies import why_no_code
from ..cluster.pool import VerifierPool
from ..errors import PromptTooLong
from ..search.bank import Bank
from ..search.interfaces import Example
from .futures import uncancelled
from .indexed_log import IndexedLog
from .rationing import Rationing

T = TypeVar("T")
R = TypeVar("R", bound=Record)
TRIES = 3
MOST_RECHECKS = 5
WORTH_A_RECHECK = 1.2  # How much faster the next kernel must have seemed than the best that was measured again.
BROKEN_MACHINE = 25  # Candidates in a row that got no verdict.


class LoggedEffects:
    def __init__(
        self,
        run: Path,
        log: IndexedLog,
        pool: VerifierPool,
        bank: Bank,
        model: ModelAccess,
        notices: Notices,
        rationing: Rationing,
        *,
        examples: int,
        compile_baseline: bool,
    ) -> None:
        self._run, self._log, self.rationing = run, log, rationing
        self._pool, self._bank, self._model = pool, bank, model
        self._notices, self._examples, self._compile_baseline = notices, examples, compile_baseline
        self._asking: dict[str, asyncio.Task[Any]] = {}
        self._judging: dict[str, asyncio.Task[Any]] = {}
        self._given_up: set[str] = set()
        self._unjudged_in_a_row = 0

    async def keep(self, idea: Idea) -> Idea:
        return await self._log.keep(idea)

    async def ask(self, request: Request) -> Reply:
        if reply := self._log.find(Reply, request.id):
            await self._log.keep(request)  # It is there already, unless its line was lost.
            return reply
        if self._log.was_answered(request.id):
            # The reply's line is lost. What was read from it is logged, and another reply would not match that.
            return Reply(request_id=request.id, time=0, text="", prompt_tokens=0, completion_tokens=0)
        logged = self._log.find(Request, request.id)
        try:
            return await _once(self._asking, request.id, lambda: self._model.answer(logged or request))
        except PromptTooLong as error:
            message = f"Going on without a request: {error}. The next command asks again."
            self._notices.once(request.model, "too long", message)
            raise

    async def judge(self, candidate: Candidate) -> tuple[Candidate, Verdict]:
        candidate = await self._log.keep(candidate)
        return candidate, await _once(self._judging, candidate.id, lambda: self._verdict(candidate))

    async def begin_round(self, search_id: str, round_: int, promise: float) -> None:
        self.rationing.begin_round(search_id, round_, promise)

    async def examples(self, search: Search) -> list[Example]:
        return self._bank.examples(search, self._examples)

    async def counters(self, candidate: Candidate, request_id: str) -> dict[str, dict[str, float]]:
        if self._log.find(Request, request_id):
            return {}
        return await self._pool.counters(*self._work_on(candidate))

    async def choose_hardware(self) -> Hardware:
        return await self._log.keep(await self._pool.choose_hardware())

    async def qualify(self, problem: Problem) -> tuple[Hardware, Qualification]:
        """Settles the kind of hardware too: all of a problem's searches in a run stay on one."""
        logged = self._log.owned(Qualification, problem.id)
        if logged and not self._is_outdated(logged[-1]):
            return self._logged(Hardware, logged[-1].hardware), logged[-1]
        hardware = await self.choose_hardware()
        facts = await self._pool.qualify(problem, hardware)
        facts = facts.model_copy(update={"reason": facts.reason and without_paths(facts.reason)})
        if [facts] != logged[-1:]:
            self._log.add(facts)
            await self._log.flush()
        return hardware, facts

    async def recheck_winners(self, problem: Problem) -> None:
        """The best of many is a lucky draw, so each class's winner is measured again; if it falls, the next."""
        current = self._log.kernels.get(problem.id, {})
        kernels = sorted(current.values(), key=lambda kernel: -kernel.first_speedup)
        for precision in dict.fromkeys(kernel.first_precision for kernel in kernels):
            confirmed = 0.0
            rivals = (kernel for kernel in kernels if kernel.first_precision == precision)
            # Lazily, since one failed recheck can make suspects of those that follow.
            for kernel in islice((one for one in rivals if current[one.origin.id].standing != SUSPECT), MOST_RECHECKS):
                if kernel.first_speedup <= WORTH_A_RECHECK * confirmed:
                    break
                verdict = await self.recheck(self._logged(Candidate, kernel.origin.id))
                if verdict.status == "harness_error":
                    break  # It stays the winner, measured once, until a later command can measure it again.
                confirmed = max(confirmed, verdict.speedup or 0.0)

    def halt(self) -> None:
        """No more requests are sent."""
        self._model.halt(Paused("the run is stopping"))

    async def close(self, out_of_time: Coroutine[Any, Any, None]) -> None:
        """Replies that are on their way have been paid for, so it waits for them until `out_of_time` returns."""
        self.halt()
        asking, judging = list(self._asking.values()), list(self._judging.values())
        for task in judging:
            task.cancel()
        clock = asyncio.create_task(out_of_time)
        ended: asyncio.Future = asyncio.gather(*asking, *judging, return_exceptions=True)
        try:
            await asyncio.wait([ended, clock], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (*asking, clock):
                task.cancel()
        await ended
        await self._model.close()

    def _is_outdated(self, facts: Qualification) -> bool:
        """Until a search builds on it, a package may get installed, or the mode may change."""
        if not self._pool.capacity or self._log.owned(Search, facts.problem_id):
            return False
        asked = {each.verify.model_dump_json(exclude={"allow_unconfined"}) for each in self._log.commands}
        return facts.may_pass_later or len(asked) > 1

    async def _verdict(self, candidate: Candidate) -> Verdict:
        judged = self._log.find(Judged, candidate.id)
        # What was the machine's failure in an earlier command is tried again: it may have been mended since.
        if judged is None or (judged.verdict.status in NEVER_A_LABEL and candidate.id not in self._given_up):
            code_id = self._log.code_id(candidate)
            if candidate.code is None:
                reply = self._log.find(Reply, candidate.request_id or "")
                detail = candidate.edit_fault or why_no_code(reply)
                judged = self._log_verdict(candidate, _shareable(Verdict(status="no_code", detail=detail)))
            else:
                judged = self._log.verdict_on(code_id) or await _once(
                    self._judging, code_id, lambda: self._measure(candidate)
                )
            if judged.candidate_id != candidate.id:
                judged = self._log_verdict(candidate, judged.verdict.model_copy(update={"seconds": {}}), reused=True)
            if judged.verdict.status == "harness_error":
                self._given_up.add(candidate.id)
        await self._log.flush()
        return judged.verdict

    async def _measure(self, candidate: Candidate) -> Judged:
        is_new = self._log.find(Judged, candidate.id) is None
        for _ in range(TRIES):
            judgement = await self._pool.verify(*self._work_on(candidate))
            verdict, queued = _shareable(judgement.verdict), judgement.queued
            judged = self._log_verdict(candidate, verdict, queued=queued, judges=self._pool.judges)
            if verdict.status != "harness_error":
                self._unjudged_in_a_row *= "device" not in queued
                return judged
        self._unjudged_in_a_row += is_new
        if self._unjudged_in_a_row >= BROKEN_MACHINE:
            raise KernelgroveError(
                f"{BROKEN_MACHINE} candidates in a row could not be judged, the last because: {verdict.detail}"
                "\nMend that, then run the same command again"
            )
        return judged

    async def recheck(self, candidate: Candidate) -> Verdict:
        baseline, logged = self._compile_baseline, self._log.find(Rechecked, candidate.id)
        if logged and logged.verdict.status not in NEVER_A_LABEL:
            lacks_baseline = baseline and not logged.compile_baseline and logged.verdict.status == "verified"
            if not lacks_baseline:
                return logged.verdict
        for _ in range(TRIES):
            judgement = await self._pool.recheck(*self._work_on(candidate), baseline)
            verdict = _shareable(judgement.verdict)
            if verdict.status != "harness_error":
                break
        rechecked = Rechecked(
            candidate_id=candidate.id,
            time=time.time(),
            verdict=verdict,
            libraries=tuple(
                self._save(candidate, *library, judgement.cpu_flags) for library in judgement.libraries.items()
            ),
            compile_baseline=baseline,
            judges=self._pool.judges,
        )
        self._log.add(rechecked)
        await self._log.flush()
        return verdict

    def _log_verdict(self, candidate: Candidate, verdict: Verdict, **more: Any) -> Judged:
        judged = Judged(candidate_id=candidate.id, time=time.time(), verdict=verdict, **more)
        self._log.add(judged)
        return judged

    def _save(self, candidate: Candidate, sources_id: str, library: bytes, cpu_flags: str) -> Library:
        file = f"libraries/{candidate.id}-{sources_id}.so"
        try:
            (self._run / file).parent.mkdir(exist_ok=True)
            with (partial := self._run / f"{file}.partial").open("wb") as out:
                out.write(library)
                out.flush()
                os.fsync(out.fileno())
            partial.replace(self._run / file)
        except OSError as error:
            raise Paused(f"cannot write {self._run / file}: {error.strerror}. Mend that, then run again") from None
        return Library(sources_id=sources_id, file=file, cpu_flags=cpu_flags)

    def _work_on(self, candidate: Candidate) -> tuple[Problem, str, Hardware]:
        search = self._logged(Search, candidate.search_id)
        return (
            self._logged(Problem, candidate.problem_id),
            candidate.code or "",
            self._logged(Hardware, search.hardware),
        )

    def _logged(self, kind: type[R], key: str) -> R:
        record = self._log.find(kind, key)
        if record is None:
            raise KernelgroveError(f"the run's log is damaged: it lacks the {kind.__name__.lower()} {key}")
        return record


def _shareable(verdict: Verdict) -> Verdict:
    return verdict.model_copy(update={"detail": without_paths(verdict.detail)})


async def _once(running: dict[str, asyncio.Task[T]], key: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Callers with one key share one task, which outlives them: a replayed search waits for the work in flight."""
    if key not in running:
        running[key] = asyncio.create_task(work())
        running[key].add_done_callback(lambda _: running.pop(key))
    return await uncancelled(running[key])
