"""A run: for each problem, qualify it, grow its searches, and measure its winners again."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path

from ..schemas import Candidate, Hardware, Idea, Judged, Problem, Qualification, Search, SearchEnded, content_id
from . import rules
from .choose import choose_problems, starting_kernels
from .cluster.connect import nodes
from .cluster.hosts import Hosts
from .cluster.workers import Tools
from .ledger import Ledger
from .models.prompts import load_templates
from .progress import Listener, report_progress
from .seams import BudgetSpent, Job
from .session import Session, conduct
from .settings import Settings
from .summary import Summary

NO_MODEL = (
    "No model is in use: the built-in rules write the kernels, and their rows are labelled as rule-written."
    " To use a model, add --model NAME, with OPENAI_API_KEY set or with --base-url URL."
)


def run(
    out: str | Path, settings: Settings | None = None, *, listener: Listener | None = None, tools: Tools | None = None
) -> Summary:
    """Searches into the run folder, or goes on from its log. Raises `Paused` when it cannot finish for now."""
    settings, listener = settings or Settings(), listener or Listener()
    templates = load_templates(settings.prompts)
    named = choose_problems(settings, Path(out), listener.say)
    starts = starting_kernels(settings, named)
    if not settings.model:
        listener.say(NO_MODEL)

    async def work(session: Session) -> None:
        cores = int(sum(node.get("CPU", 0) for node in nodes().values()))
        with contextlib.closing(Hosts(session.lab, templates, cores, session.group)) as hosts:
            await Grove(session, hosts, named, starts).grow()

    return conduct(Path(out), settings, "run", work, listener, tools or Tools())


class Grove:
    """The searches of one command."""

    def __init__(
        self, session: Session, hosts: Hosts, problems: Sequence[Problem], starts: dict[str, list[str]]
    ) -> None:
        self._session, self._hosts, self._problems, self._starts = session, hosts, problems, starts
        self._settings, self._ledger = session.settings, session.ledger
        self._turns = asyncio.Semaphore(session.width)
        self._growing: set[str] = set()
        self._searches_left = len(problems) * self._settings.searches
        self._problems_left = len(problems)
        self._passed_over = 0

    async def grow(self) -> None:
        names = {(each.level, each.name) for each in self._ledger.owned(Problem)}
        for problem in self._problems:
            if not self._ledger.find(Problem, problem.id):
                self._ledger.add(problem)
                if (problem.level, problem.name) in names:
                    self._session.listener.say(
                        f"{problem.name} has changed: it is now {problem.id}, beside the old one."
                    )
        self._session.group.create_task(report_progress(self._session.listener, self._ledger.tally, self._done))
        await self._session.each(self._problems, self._solve)

    async def _solve(self, problem: Problem) -> None:
        lab, begun = self._session.lab, 0
        with self._session.attempt(problem.name):
            hardware, facts = await lab.qualify(problem)
            if not facts.verifiable:
                self._session.listener.say(f"{problem.name} is unverifiable: {facts.reason}")
            else:
                begun = self._settings.searches
                await self._search_all(problem, facts, hardware)
        self._searches_left -= self._settings.searches - begun
        self._problems_left -= 1
        self._passed_over += not any(
            search.id in self._ledger.tally.rounds for search in self._ledger.owned(Search, problem.id)
        )

    async def _search_all(self, problem: Problem, facts: Qualification, hardware: Hardware) -> None:
        settings, plan = self._settings, None
        planning = asyncio.Lock()

        async def author_of(number: int) -> "str | rules.Plan":
            nonlocal plan
            if settings.model:
                return settings.model[number % len(settings.model)]
            async with planning:
                plan = plan or await self._hosts.plan(problem, settings)
            return plan

        async def search(number: int) -> bool:
            """Whether it has gone as far as it will."""
            seed = settings.seed + number
            record = Search(
                id=content_id(self._ledger.salt, problem.id, seed),
                problem_id=problem.id,
                hardware=hardware.name,
                seed=seed,
                backend=settings.backend or "cpp",
            )
            settled = False
            async with self._turns:
                self._growing.add(record.id)
                with self._session.attempt(problem.name):
                    try:
                        if not self._is_complete(await self._ledger.keep(record), problem):
                            await self._grow(record, problem, facts, hardware, await author_of(number))
                        settled = True
                    except BudgetSpent:
                        settled = True
                        raise
                self._growing.remove(record.id)
                self._searches_left -= 1
            return settled

        searches = [self._session.group.create_task(search(number)) for number in range(settings.searches)]
        if all(await asyncio.gather(*searches)) and settings.recheck:
            await self._session.lab.recheck_winners(problem)

    async def _grow(
        self, search: Search, problem: Problem, facts: Qualification, hardware: Hardware, author: "str | rules.Plan"
    ) -> None:
        before = self._ledger.find(SearchEnded, search.id)

        def job() -> Job:
            starts = dict.fromkeys([*_logged_starts(self._ledger, search), *self._starts.get(problem.id, [])])
            ideas = tuple(self._ledger.owned(Idea, search.id))
            return Job(
                search, problem, facts, hardware, self._settings, tuple(starts), ideas, before.rounds if before else 0
            )

        if not isinstance(author, str) and author.nothing:
            ended = SearchEnded(
                search_id=search.id, rounds=0, reason=f"the rules have nothing for it: {author.nothing}"
            )
            if search.seed == self._settings.seed:
                self._session.listener.say(f"{problem.name}: {ended.reason}")
        else:
            ended = await self._hosts.grow(job, author)
        if ended != before and (before is None or ended.rounds >= before.rounds):
            self._ledger.add(ended)
            await self._ledger.flush()

    def _is_complete(self, search: Search, problem: Problem) -> bool:
        """Replaying it would do nothing."""
        ended = self._ledger.find(SearchEnded, search.id)
        if ended is None or ended.rounds < self._settings.rounds or problem.id in self._starts:
            return False
        verdicts = (self._ledger.find(Judged, each.id) for each in self._ledger.owned(Candidate, search.id))
        return all(judged and judged.verdict.status != "harness_error" for judged in verdicts)

    def _done(self) -> float:
        """In rounds, with one more for a problem's recheck. Problems that needed no search would flatter the pace."""
        rounds, problems = self._settings.rounds + 1, len(self._problems) - self._passed_over
        begun = sum(min(rounds, self._ledger.tally.rounds.get(search, 0)) for search in self._growing)
        left = self._searches_left * rounds - begun + self._problems_left
        return 1 - left / (problems * (self._settings.searches * rounds + 1)) if problems else 1.0


def _logged_starts(ledger: Ledger, search: Search) -> list[str]:
    return [each.code for each in ledger.owned(Candidate, search.id) if each.author.kind == "user" and each.code]
