"""Verifies kernels made elsewhere into a run. No verdict that came with them is read."""

import time
from collections.abc import Sequence
from pathlib import Path

from ...schemas import (
    Author,
    Candidate,
    Judged,
    Problem,
    Search,
    SearchEnded,
    Verdict,
    content_id,
)
from ..cluster.workers import Tools
from ..driver.admit import admit
from ..driver.context import RunContext, hold_run
from ..driver.progress import Listener, report_progress
from ..driver.settings import Settings
from ..driver.stopping import StopSignals
from ..driver.summary import Summary
from ..evaluation.evaluator import time_beside_compile, translation
from ..search.together import together
from .readers import ImportedKernel, read_kernels

AT_ONCE = 32  # Of one problem's kernels.


def import_kernels(
    source: str | Path,
    out: str | Path,
    settings: Settings | None = None,
    *,
    problem_column: str = "problem",
    kernel_column: str = "kernel",
    listener: Listener | None = None,
    tools: Tools | None = None,
) -> Summary:
    """Of the settings, those about verifying apply, and `sources` holds the problems of a KernelBench runs/ folder."""
    settings, listener, tools = settings or Settings(), listener or Listener(), tools or Tools()
    sources = [str(each) for each in settings.sources]
    found = read_kernels(Path(source), (problem_column, kernel_column), sources, listener.say)
    total, done = sum(map(len, found.values())), 0

    async def work(context: RunContext) -> None:
        async def judge_all(problem: Problem) -> None:
            nonlocal done
            with context.attempt(problem.name):
                for first in range(0, len(found[problem]), AT_ONCE):
                    kernels = found[problem][first : first + AT_ONCE]
                    await _judge(context, problem, kernels)
                    done += len(kernels)
                if settings.recheck:
                    await context.effects.recheck_winners(problem)

        context.group.create_task(report_progress(listener, context.log.tally, lambda: done / total))
        await admit(context, tools, list(found), as_they_are={problem.id for problem in found})
        await context.each(found, judge_all)

    with StopSignals() as signals:
        return hold_run(Path(out), settings, "import", work, listener, tools, signals)


async def _judge(context: RunContext, problem: Problem, kernels: Sequence[ImportedKernel]) -> None:
    log = context.log
    hardware, facts = await context.effects.qualify(await log.keep(problem))

    async def judge(kernel: ImportedKernel) -> list[Candidate]:
        code, author = kernel.code, Author(kind="import", name=kernel.credit)
        backend = "triton" if "@triton.jit" in (code or "") else context.settings.backend or "cpp"
        search_id = content_id(log.salt, problem.id, "import", backend)
        search = Search(id=search_id, problem_id=problem.id, hardware=hardware.name, backend=backend)
        idea = translation(search, author)
        place = () if kernel.sample is None else (author.name, kernel.sample)
        candidate = Candidate(
            id=content_id(search_id, kernel.text, *place),
            search_id=search_id,
            problem_id=problem.id,
            round=0,
            idea_id=idea.id,
            parent_id=None,
            code=code,
            author=author,
            sample=kernel.sample,
        )
        await log.keep(search)
        await log.keep(idea)
        if facts.verifiable:
            await context.effects.judge(candidate)
        else:
            await log.keep(candidate)
            verdict = Verdict(status="unverifiable", detail=facts.reason or "")
            await log.keep(Judged(candidate_id=candidate.id, time=time.time(), verdict=verdict))
        return [candidate]

    candidates = await together(map(judge, kernels))
    await time_beside_compile(context, (each for each in candidates if each.sample is not None))
    for search_id in {each.search_id for each in candidates}:
        await log.keep(SearchEnded(search_id=search_id, rounds=0, reason="imported"))
