"""Writes what the server judges into a run, in the form that imported kernels have."""

import asyncio
import time

from ...schemas import (
    Author,
    Backend,
    Candidate,
    Hardware,
    Judged,
    Problem,
    Search,
    SearchEnded,
    Verdict,
    content_id,
)
from ..cluster.pool import Judgement
from ..driver.indexed_log import IndexedLog
from ..evaluation.evaluator import translation


class RolloutKeeper:
    def __init__(self, log: IndexedLog) -> None:
        self._log = log

    def earlier_verdict(self, problem: Problem, hardware: Hardware, code: str) -> Verdict | None:
        judged = self._log.verdict_on(content_id(problem.id, hardware.name, code))
        return judged.verdict if judged else None

    async def keep(
        self, problem: Problem, hardware: Hardware, code: str, credit: str, judgement: Judgement, judges: int
    ) -> None:
        """Only for a verdict that is a label. It is on disk when this returns."""
        backend: Backend = "triton" if "@triton.jit" in code else "cuda" if hardware.device == "cuda" else "cpp"
        search_id = content_id(self._log.salt, problem.id, "serve", hardware.name, backend)
        author = Author(kind="import", name=credit)
        search = Search(id=search_id, problem_id=problem.id, hardware=hardware.name, backend=backend)
        idea = translation(search, author)
        candidate = Candidate(
            id=content_id(search_id, code),
            search_id=search_id,
            problem_id=problem.id,
            round=0,
            idea_id=idea.id,
            parent_id=None,
            code=code,
            author=author,
        )
        verdict, queued = judgement.verdict, judgement.queued
        judged = Judged(candidate_id=candidate.id, time=time.time(), verdict=verdict, queued=queued, judges=judges)
        ended = SearchEnded(search_id=search_id, rounds=0, reason="served")
        keep = self._log.keep
        await asyncio.gather(keep(search), keep(idea), keep(candidate), keep(judged), keep(ended))  # In one write.
