"""Bring a command's problems into the log: grow the toys, and trace what has no graph yet."""

import asyncio
import functools
import threading
from collections.abc import Callable, Collection, Sequence

from ...schemas import Problem
from ..cluster.workers import Tools
from ..problems import grow_toys
from .context import RunContext

AT_ONCE = 2000
"""So many are prepared and then logged, so that a stop loses little of that work."""
WORTH_SAYING = 50


async def admit(
    context: RunContext, tools: Tools, problems: Sequence[Problem], as_they_are: Collection[str] = ()
) -> list[Problem]:
    """The problems to work on, in order. Those whose ids are in `as_they_are` do not grow."""
    log, settings, say = context.log, context.settings, context.listener.say
    logged = {problem.id: problem for problem in log.owned(Problem)}
    grown = {problem.variant_of: problem for problem in logged.values()}
    labels = {(problem.level, problem.number, problem.name) for problem in logged.values()}

    def grows(problem: Problem) -> bool:
        return problem.has_toy_sizes and settings.min_bytes is None and problem.id not in as_they_are

    admitted = {one.id: logged.get(one.id) or (grown.get(one.id) if grows(one) else None) for one in problems}
    new = [problem for problem in problems if admitted[problem.id] is None]
    if new:
        context.pool.start_workers()
    if (untraced := sum(problem.graph is None for problem in new)) >= WORTH_SAYING:
        say(f"Tracing {untraced:,} new problems" + (", and growing their toy sizes." if any(map(grows, new)) else "."))
    for start in range(0, len(new), AT_ONCE):
        part = new[start : start + AT_ONCE]
        grow = functools.partial(
            grow_toys, list(filter(grows, part)), settings.device or "cpu", settings.max_bytes, say
        )
        larger = {variant.variant_of: variant for variant in await _in_thread(grow, settings.allow_unconfined)}
        traced = await _in_thread(
            functools.partial(tools.with_graphs, [larger.get(one.id, one) for one in part]), settings.allow_unconfined
        )
        for original, problem in zip(part, traced, strict=True):
            admitted[original.id] = logged.setdefault(problem.id, problem)
            if logged[problem.id] is problem:
                log.add(problem)
                if (problem.level, problem.number, problem.name) in labels and not problem.variant_of:
                    say(f"{problem.name} has changed: it is now {problem.id}, beside the old one.")
        await log.flush()
    for problem in problems:
        if (known := admitted[problem.id]) and problem.folder and not known.folder:
            admitted[problem.id] = log.with_folder(known, problem.folder)
    return list({problem.id: problem for problem in admitted.values() if problem}.values())


async def _in_thread(work: Callable[[threading.Event, bool], list[Problem]], allow_unconfined: bool) -> list[Problem]:
    """The work is told to stop if the run does."""
    stop = threading.Event()
    try:
        return await asyncio.to_thread(work, stop, allow_unconfined)
    finally:
        stop.set()
