"""A few async actors host the searches, many each. The driver fetches their calls for effects, and answers them."""

import asyncio
import functools
import itertools
from collections.abc import Callable
from typing import Any, cast

import ray
from ray.exceptions import RayError

from ...schemas import KernelgroveError, Problem, SearchEnded, VerifySettings
from ..authors import rules
from ..authors.model.author import ModelAuthor, ModelNames
from ..authors.rules.author import RulesAuthor
from ..authors.rules.confined import plan_in_sandbox
from ..errors import PromptTooLong, Waiting
from ..search.interfaces import Effects, KernelAuthor, SearchJob
from ..search.loop import grow
from .connect import restore_home
from .workers import unexpected

MOST_DEATHS = 8
AuthorChoice = ModelNames | rules.Plan
EffectCall = tuple[int, str, tuple[Any, ...]]


class RemoteEffects:
    """The effects as a host sees them. A driver cannot be called, so calls wait in an outbox until it fetches them."""

    def __init__(self) -> None:
        self.outbox: asyncio.Queue[EffectCall] = asyncio.Queue()
        self.answers: dict[int, asyncio.Future[Any]] = {}
        self._numbers = itertools.count()

    def __getattr__(self, method: str) -> Callable[..., asyncio.Future[Any]]:
        return functools.partial(self._call, method)

    def _call(self, method: str, *arguments: Any) -> asyncio.Future[Any]:
        number = next(self._numbers)
        self.answers[number] = asyncio.Future()
        self.outbox.put_nowait((number, method, arguments))
        return self.answers[number]


class SearchHost:
    def __init__(self, templates: dict[str, str]) -> None:
        restore_home()
        self._templates, self._effects = templates, RemoteEffects()

    async def grow(self, job: SearchJob, choice: AuthorChoice) -> SearchEnded | KernelgroveError:
        effects = cast(Effects, self._effects)
        try:
            author: KernelAuthor = (
                ModelAuthor(job, effects, choice, self._templates)
                if isinstance(choice, ModelNames)
                else RulesAuthor(job, choice)
            )
            return await grow(job, author, effects)
        except KernelgroveError as error:
            return error
        except Exception as error:
            return unexpected(error)

    async def calls(self) -> list[EffectCall]:
        outbox = self._effects.outbox
        return [await outbox.get(), *(outbox.get_nowait() for _ in range(outbox.qsize()))]

    async def answer(self, answers: list[tuple[int, Any]]) -> None:
        for number, outcome in answers:
            future = self._effects.answers.pop(number)
            future.set_exception(outcome) if isinstance(outcome, Exception) else future.set_result(outcome)


def _plan(problem: Problem, settings: VerifySettings) -> rules.Plan | KernelgroveError:
    restore_home()
    try:
        return plan_in_sandbox(problem, settings)
    except KernelgroveError as error:
        return error
    except Exception as error:
        return unexpected(error)


HostActor: Any = ray.remote(SearchHost)
PlanTask: Any = ray.remote(_plan)


class SearchHosts:
    """The driver's side. A search whose host dies starts again on another, and replays from the log."""

    def __init__(self, effects: Effects, templates: dict[str, str], cores: int, group: asyncio.TaskGroup) -> None:
        self._effects, self._templates, self._group = effects, templates, group
        self._size = min(8, max(1, cores // 8))
        self._planners = asyncio.Semaphore(min(4, max(1, cores // 4)))  # Each keeps a sandbox with torch in it.
        self._load: dict[Any, int] = {}

    async def plan(self, problem: Problem, settings: VerifySettings) -> rules.Plan:
        async with self._planners:
            try:
                plan = await PlanTask.options(num_cpus=0, max_retries=2).remote(problem, settings)
            except RayError as error:
                raise KernelgroveError(f"tracing it ended its process ({type(error).__name__})") from None
        if isinstance(plan, KernelgroveError):
            raise plan
        return plan

    async def grow(self, job: Callable[[], SearchJob], author: AuthorChoice) -> SearchEnded:
        for _ in range(MOST_DEATHS):
            host = self._least_loaded()
            self._load[host] += 1
            try:
                outcome = await host.grow.remote(job(), author)
            except RayError:
                self._load.pop(host, None)
                ray.kill(host)
                continue
            if host in self._load:
                self._load[host] -= 1
            if isinstance(outcome, KernelgroveError):
                raise outcome
            return outcome
        raise KernelgroveError(f"the actor that hosted it died {MOST_DEATHS} times")

    def close(self) -> None:
        for host in self._load:
            ray.kill(host)

    def _least_loaded(self) -> Any:
        if len(self._load) < self._size and all(self._load.values()):
            options = {"num_cpus": 0, "max_concurrency": 100_000, "scheduling_strategy": "SPREAD"}
            host = HostActor.options(**options).remote(self._templates)
            self._load[host] = 0
            self._group.create_task(self._attend(host))
        return min(self._load, key=self._load.__getitem__)

    async def _attend(self, host: Any) -> None:
        answers: list[tuple[int, Any]] = []

        def send() -> None:
            host.answer.remote(answers.copy())
            answers.clear()

        async def serve(number: int, method: str, arguments: tuple[Any, ...]) -> None:
            try:
                outcome = await getattr(self._effects, method)(*arguments)
            except (Waiting, PromptTooLong) as error:
                outcome = error
            if not answers:
                asyncio.get_running_loop().call_soon(send)
            answers.append((number, outcome))

        try:
            while True:
                for call in await host.calls.remote():
                    self._group.create_task(serve(*call))
        except RayError:
            self._load.pop(host, None)
            ray.kill(host)
