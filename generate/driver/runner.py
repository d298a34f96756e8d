"""A run: for each problem, qualify it, grow its searches, and measure its winners again."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from ...prompts import load_templates
from ...schemas import (
    NEVER_A_LABEL,
    Candidate,
    Hardware,
    Idea,
    Judged,
    Problem,
    Qualification,
    Search,
    SearchEnded,
    content_id,
)
from ..authors import rules
from ..authors.model.author import ModelNames
from ..cluster.connect import nodes
from ..cluster.hosts import AuthorChoice, SearchHosts
from ..cluster.workers import Tools
from ..errors import BudgetSpent, Deferred, Waiting
from ..search.interfaces import SearchJob
from ..search.settings import SearchSettings
from .admit import admit
from .choose import choose_problems, starting_kernels
from .context import RunContext, hold_run
from .indexed_log import IndexedLog
from .progress import Listener, report_progress
from .settings import Settings
from .stopping import StopSignals
from .summary import Summary

NOTHING = "the rules have nothing for it: "
MOST_SAID = 30
"""Of the problems that get no search, so many are named as the run goes."""
NO_MODEL = (
    "No model is in use: the built-in rules write the kernels, and their rows are labelled as rule-written."
    " To use a model, add --model NAME, with OPENAI_API_KEY set or with --base-url URL."
)


def run(
    out: str | Path, settings: Settings | None = None, *, listener: Listener | None = None, tools: Tools | None = None
) -> Summary:
    """Searches into the run folder, or goes on from its log. Raises `Paused` when it cannot finish for now."""
    settings, listener, tools = settings or Settings(), listener or Listener(), tools or Tools()
    with StopSignals() as signals:
        templates = load_templates(settings.prompts)
        named = choose_problems(settings, Path(out), listener.say)
        starts = starting_kernels(settings, named)
        if not settings.model:
            listener.say(NO_MODEL)

        async def work(context: RunContext) -> None:
            cores = int(sum(node.get("CPU", 0) for node in nodes().values()))
            problems = await admit(context, tools, named, as_they_are=starts)
            with contextlib.closing(SearchHosts(context.effects, templates, cores, context.group)) as hosts:
                await Searches(context, hosts, problems, starts).grow()

        return hold_run(Path(out), settings, "run", work, listener, tools, signals)


class Searches:
    """The searches of one command."""

    def __init__(
        self, context: RunContext, hosts: SearchHosts, problems: Sequence[Problem], starts: dict[str, list[str]]
    ) -> None:
        self._context, self._hosts, self._problems, self._starts = context, hosts, problems, starts
        self._settings, self._log = context.settings, context.log
        self._turns = asyncio.Semaphore(context.width)
        self._growing: set[str] = set()
        self._unfinished = {problem.id for problem in problems}
        self._passed_over = self._said = 0
        self._rationing = context.effects.rationing
        self._rationing.searches_left = len(problems) * self._settings.searches
        self._deferred: dict[str, Callable[[], Awaitable[None]]] = {}
        self._unanswered = {request.search_id for request in self._log.unanswered(self._settings.model_names)}

    async def grow(self) -> None:
        self._context.group.create_task(report_progress(self._context.listener, self._log.tally, self._done))
        await self._context.each(self._problems, self._solve)
        while chosen := self._rationing.next_pass():
            await self._context.each(chosen, lambda search_id: self._deferred.pop(search_id)())

    async def _solve(self, problem: Problem) -> None:
        effects, begun = self._context.effects, 0
        with self._context.attempt(problem.name):
            plan = await self._plan_before_qualifying(problem)
            if plan and plan.nothing and not plan.is_untraced:
                await self._pass_over(problem, plan.nothing)
            else:
                hardware, facts = await effects.qualify(problem)
                if not facts.verifiable:
                    self._say_of_problem(f"{problem.name} is unverifiable: {facts.reason}")
                else:
                    begun = self._settings.searches
                    await self._search_all(problem, facts, hardware, plan)
        self._rationing.searches_left -= self._settings.searches - begun
        if not begun:
            self._unfinished.discard(problem.id)
        self._passed_over += not any(
            search.id in self._log.tally.rounds for search in self._log.owned(Search, problem.id)
        )

    async def _plan_before_qualifying(self, problem: Problem) -> rules.Plan | None:
        """The device's time is not spent on a problem that the rules can write nothing for."""
        if self._settings.model or self._log.owned(Qualification, problem.id):
            return None
        verifier = self._settings.for_verifier()
        ended = self._log.find(SearchEnded, self._search_id(problem, self._settings.seed))
        if ended and ended.reason.startswith(NOTHING):
            return rules.Plan(verifier.device, nothing=ended.reason.removeprefix(NOTHING))
        return await self._hosts.plan(problem, verifier)

    async def _pass_over(self, problem: Problem, why: str) -> None:
        seeds = range(self._settings.seed, self._settings.seed + self._settings.searches)
        if unended := [seed for seed in seeds if not self._log.find(SearchEnded, self._search_id(problem, seed))]:
            hardware = await self._context.effects.choose_hardware()
            for seed in unended:
                search = await self._log.keep(self._search(problem, hardware, seed))
                self._log.add(SearchEnded(search_id=search.id, rounds=0, reason=NOTHING + why))
            await self._log.flush()
            self._say_of_problem(f"{problem.name}: {NOTHING}{why}")

    def _say_of_problem(self, message: str) -> None:
        self._said += 1
        if self._said <= MOST_SAID:
            self._context.listener.say(message)
        if self._said == MOST_SAID + 1:
            self._context.listener.say("More problems are passed over; `kernelgrove status --json` says why for each.")

    def _search(self, problem: Problem, hardware: Hardware, seed: int) -> Search:
        search_id, backend = self._search_id(problem, seed), self._settings.backend or "cpp"
        return Search(id=search_id, problem_id=problem.id, hardware=hardware.name, seed=seed, backend=backend)

    async def _search_all(
        self, problem: Problem, facts: Qualification, hardware: Hardware, plan: rules.Plan | None
    ) -> None:
        settings = self._settings
        planning = asyncio.Lock()
        unsettled = set(range(settings.searches))  # Those that have not gone as far as they will.

        async def author_of(number: int) -> AuthorChoice:
            nonlocal plan
            if settings.model:
                model = settings.model[number % len(settings.model)]
                return ModelNames(model, settings.idea_model or model)
            async with planning:
                plan = plan or await self._hosts.plan(problem, settings.for_verifier())
            return plan

        async def search(number: int) -> None:
            record = self._search(problem, hardware, settings.seed + number)
            async with self._turns:
                self._growing.add(record.id)
                with self._context.attempt(problem.name):
                    try:
                        if not self._is_complete(await self._log.keep(record), problem):
                            await self._grow(record, problem, facts, hardware, await author_of(number))
                        unsettled.remove(number)
                    except Deferred:
                        self._deferred[record.id] = functools.partial(search, number)
                        return
                    except BudgetSpent as spent:
                        unsettled.remove(number)
                        self._rationing.spent = spent
                        raise
                    except Waiting:
                        self._rationing.waiting += 1
                        raise
                self._growing.remove(record.id)
                self._rationing.searches_left -= 1
            if not unsettled:
                if settings.recheck:
                    with self._context.attempt(problem.name):
                        await self._context.effects.recheck_winners(problem)
                self._unfinished.discard(problem.id)

        await asyncio.gather(*(self._context.group.create_task(search(number)) for number in range(settings.searches)))

    async def _grow(
        self, search: Search, problem: Problem, facts: Qualification, hardware: Hardware, author: AuthorChoice
    ) -> None:
        before = self._log.find(SearchEnded, search.id)

        def job() -> SearchJob:
            starts = dict.fromkeys([*_logged_starts(self._log, search), *self._starts.get(problem.id, [])])
            ideas = tuple(self._log.owned(Idea, search.id))
            settings = self._settings.group(SearchSettings), self._settings.for_verifier()
            done = before.rounds if before else 0
            return SearchJob(
                search, problem, facts, hardware, *settings, tuple(starts), ideas, done, self._log.has_lost_lines
            )

        if isinstance(author, rules.Plan) and author.nothing:
            ended = SearchEnded(search_id=search.id, rounds=0, reason=NOTHING + author.nothing)
            if search.seed == self._settings.seed:
                self._say_of_problem(f"{problem.name}: {ended.reason}")
        else:
            ended = await self._hosts.grow(job, author)
        if ended != before and (before is None or ended.rounds >= before.rounds):
            self._log.add(ended)
            await self._log.flush()

    def _search_id(self, problem: Problem, seed: int) -> str:
        """The salt changes if the log's first line is lost, and the searches must not begin anew then."""
        salted = content_id(self._log.salt, problem.id, seed)
        for search in [] if self._log.find(Search, salted) else self._log.owned(Search, problem.id):
            if search.seed == seed and any(idea.author.kind != "import" for idea in self._log.owned(Idea, search.id)):
                return search.id
        return salted

    def _is_complete(self, search: Search, problem: Problem) -> bool:
        """Replaying it would do nothing."""
        ended = self._log.find(SearchEnded, search.id)
        if ended is None or ended.rounds < self._settings.rounds or problem.id in self._starts:
            return False
        if search.id in self._unanswered or self._log.has_lost_lines:
            return False
        verdicts = (self._log.find(Judged, each.id) for each in self._log.owned(Candidate, search.id))
        return all(judged and judged.verdict.status not in NEVER_A_LABEL for judged in verdicts)

    def _done(self) -> float:
        """In rounds, with one more for a problem's recheck. Problems that needed no search would flatter the pace."""
        rounds, problems = self._settings.rounds + 1, len(self._problems) - self._passed_over
        begun = sum(min(rounds, self._log.tally.rounds.get(search, 0)) for search in self._growing)
        left = self._rationing.searches_left * rounds - begun + len(self._unfinished)
        return 1 - left / (problems * (self._settings.searches * rounds + 1)) if problems else 1.0


def _logged_starts(log: IndexedLog, search: Search) -> list[str]:
    return [each.code for each in log.owned(Candidate, search.id) if each.author.kind == "user" and each.code]
