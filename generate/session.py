"""What `run` and `import` share: one command's hold on a run folder and on a cluster, from start to orderly stop."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

import ray

from ..schemas import InputError, KernelgroveError, Paused, Started, Stopped, package_version
from .bank import Bank
from .cluster.connect import cluster_address, connected, gpus_present, gpus_that_can_come, nodes
from .cluster.crew import Crew
from .cluster.workers import Tools
from .lab import DriverLab, Model, without_paths
from .ledger import Index, Ledger
from .models.batch import BatchFiles, read_replies, write_requests
from .progress import Listener
from .seams import Waiting
from .settings import Settings, continued, refuse_conflicts
from .summary import Summary

T = TypeVar("T")


@dataclass
class Session:
    settings: Settings
    ledger: Ledger
    crew: Crew
    lab: DriverLab
    group: asyncio.TaskGroup
    listener: Listener
    waits: set[str] = field(default_factory=set)
    """What the work that could not be finished is waiting for."""
    failures: list[str] = field(default_factory=list)

    @property
    def width(self) -> int:
        """How much goes on at once: enough to keep the model and the judges busy. It bounds every queue."""
        return max(2 * self.settings.concurrency, 16 * self.crew.capacity)

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """One problem's trouble, or its wait, does not stop the others."""
        try:
            yield
        except Waiting as waiting:
            self.waits.add(str(waiting))
        except (InputError, Paused):
            raise
        except KernelgroveError as error:
            self.failures.append(f"{name}: {error}")
            self.listener.say(f"Gave up on {name}: {error}")

    async def each(self, items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
        remaining = iter(items)

        async def worker() -> None:
            for item in remaining:
                await work(item)

        await asyncio.gather(*(self.group.create_task(worker()) for _ in range(self.width)))


def conduct(
    run: Path,
    settings: Settings,
    command: Literal["run", "import"],
    work: Callable[[Session], Awaitable[None]],
    listener: Listener,
    tools: Tools,
) -> Summary:
    with contextlib.ExitStack() as stack:
        earlier = [stack.enter_context(contextlib.closing(Index(folder))) for folder in settings.bank]
        ledger = stack.enter_context(contextlib.closing(Ledger(run)))
        on_cluster = ray.is_initialized() or cluster_address(settings.address) is not None
        can_come = gpus_that_can_come() if on_cluster else 0
        if on_cluster:
            stack.enter_context(connected(settings.address, 0))
            gpus = max(gpus_present(nodes()), can_come)
        else:
            gpus = tools.gpu_count()
        before = ledger.binding_commands()
        settings = continued(settings, before, listener.say)
        device = before[-1].verify.device if before else "cuda" if gpus else "cpu"
        settings = settings.on(settings.device or device)
        started = _started(settings, command, before, ledger)
        if settings.device == "cuda" and not gpus and not settings.batch:
            where = (
                "the cluster has no GPU, and its autoscaler can start none" if on_cluster else "there is no GPU here"
            )
            raise InputError(f"--device cuda: {where}")
        if not on_cluster and (gpus or settings.device == "cpu"):
            tools.require_toolchain(settings.device or "cpu")

        async def main() -> None:
            ledger.add(started)
            if settings.batch:
                await read_replies(run, settings, ledger, listener.say)
            model = _model(settings, ledger)
            await ledger.flush()
            stack.enter_context(connected(None, gpus if settings.device == "cuda" else 0))
            crew = Crew(started.verify, tools, settings.gpus, can_come, listener.say)
            lab = DriverLab(run, settings, ledger, crew, Bank(ledger, earlier), model)
            await _work_with(lambda group: Session(settings, ledger, crew, lab, group, listener), work)

        try:
            _until_stopped(run, settings, ledger, main)
        except KernelgroveError as error:
            if ledger.commands[-1:] == [started]:
                outcome: Literal["paused", "failed"] = "paused" if isinstance(error, Paused) else "failed"
                reason = without_paths(str(error).replace(str(run / "batch"), "batch"))
                ledger.add(Stopped(time=time.time(), outcome=outcome, reason=reason))
            raise
        ledger.add(Stopped(time=time.time(), outcome="finished"))
        return ledger.tally.summary()


def _started(settings: Settings, command: Literal["run", "import"], before: list[Started], ledger: Ledger) -> Started:
    started = Started(
        time=time.time(),
        command=command,
        kernelgrove=package_version(),
        verify=settings.for_verifier(),
        settings=settings.for_log() if command == "run" else {},
    )
    if before:
        alike = [each for each in before if each.command == command]
        refuse_conflicts(settings, started, (alike or before)[-1], ledger.models_that_answered())
    return started


def _model(settings: Settings, ledger: Ledger) -> Model:
    if settings.batch or not settings.model:
        return BatchFiles(settings, ledger)
    from .models.endpoint import Endpoint  # The client takes a second to import.

    return Endpoint(settings, ledger)


async def _work_with(
    open_session: Callable[[asyncio.TaskGroup], Session], work: Callable[[Session], Awaitable[None]]
) -> None:
    """Whatever fails, in any task, ends them all."""

    class DoneError(Exception):
        """Ends the tasks that would serve for ever."""

    failure: BaseException | None = None
    try:
        async with asyncio.TaskGroup() as group:
            session = open_session(group)
            group.create_task(session.crew.serve())
            await work(session)
            raise DoneError
    except BaseExceptionGroup as errors:
        failure = errors.split(DoneError)[1]
        while isinstance(failure, BaseExceptionGroup):
            failure = failure.exceptions[0]
    finally:
        await session.lab.close(keep_replies=failure is not None)
        await session.crew.close()
    if failure:
        raise failure
    if session.waits:
        raise Waiting("; ".join(sorted(session.waits)))
    if session.failures:
        raise KernelgroveError(
            f"the rest is done, but {len(session.failures)} failed, and the same command tries again."
            f" The first was {session.failures[0]}"
        )


def _until_stopped(
    run: Path, settings: Settings, ledger: Ledger, main: Callable[[], Coroutine[None, None, None]]
) -> None:
    try:
        asyncio.run(main())
    except (KeyboardInterrupt, SystemExit):
        raise Paused("interrupted. The same command goes on") from None
    except Waiting as waiting:
        what_next = write_requests(run, settings, ledger) if settings.batch else None
        raise Paused(f"paused: {waiting}. {what_next or 'The same command goes on'}") from None
    if settings.batch:
        write_requests(run, settings, ledger)
