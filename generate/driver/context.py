"""One command's hold on a run folder and on a cluster, from start to orderly stop."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

from ...schemas import InputError, KernelgroveError, Paused, Started, Stopped, package_version
from ...schemas.paths import without_paths
from ...schemas.search import Command
from ...schemas.verdict import HOPELESS_SLOWDOWN
from ..authors.model.batch import BatchFiles, read_replies
from ..authors.model.interfaces import ModelAccess
from ..authors.model.notices import Notices
from ..authors.model.request_files import write_requests
from ..authors.model.settings import RequestSettings
from ..cluster.connect import connected, gpus_present, gpus_that_can_come, has_cluster, nodes
from ..cluster.pool import VerifierPool
from ..cluster.workers import Tools
from ..errors import Waiting
from ..search.bank import Bank
from .effects import LoggedEffects
from .indexed_log import IndexedLog, LogIndex
from .progress import Listener
from .rationing import Rationing
from .settings import Settings, continued, refuse_conflicts
from .stopping import StopSignals
from .summary import Summary

T = TypeVar("T")
NO_GPU = (
    "No GPU was found, so this run is for the CPU. A problem that is sized for a GPU takes minutes there:"
    " `run --max-bytes 16MB` shrinks it, and `synth --device cpu` writes small ones."
)


@dataclass
class RunContext:
    settings: Settings
    log: IndexedLog
    pool: VerifierPool
    effects: LoggedEffects
    group: asyncio.TaskGroup
    listener: Listener
    waits: set[str] = field(default_factory=set)
    """What the work that could not be finished is waiting for."""
    failures: list[str] = field(default_factory=list)

    @property
    def width(self) -> int:
        """How much goes on at once: enough to keep the model and the judges busy. It bounds every queue."""
        return max(2 * self.settings.concurrency, 16 * self.pool.capacity)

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

    def raise_unless_done(self, what_next: str | None) -> None:
        if self.waits:
            raise Paused(f"paused: {'; '.join(sorted(self.waits))}. {what_next or 'The same command goes on'}")
        if self.failures:
            raise KernelgroveError(
                f"the rest is done, but {len(self.failures)} failed, and the same command tries again."
                f" The first was {self.failures[0]}"
            )

    async def each(self, items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
        remaining = iter(items)

        async def worker() -> None:
            for item in remaining:
                await work(item)

        await asyncio.gather(*(self.group.create_task(worker()) for _ in range(self.width)))


def hold_run(
    run: Path,
    settings: Settings,
    command: Command,
    work: Callable[[RunContext], Awaitable[None]],
    listener: Listener,
    tools: Tools,
    signals: StopSignals,
) -> Summary:
    with contextlib.ExitStack() as stack:
        earlier = [stack.enter_context(contextlib.closing(LogIndex(folder))) for folder in settings.bank]
        log = stack.enter_context(contextlib.closing(IndexedLog(run)))
        on_cluster = has_cluster(settings.address)
        can_come = gpus_that_can_come() if on_cluster else 0
        if on_cluster:
            stack.enter_context(connected(settings.address, 0))
            gpus = max(gpus_present(nodes()), can_come)
        else:
            gpus = tools.gpu_count()
        before = log.binding_commands()
        settings = continued(settings, before, listener.say)
        device = before[-1].verify.device if before else "cuda" if gpus else "cpu"
        if not (settings.device or before or gpus):
            listener.say(NO_GPU)
        settings = settings.on(settings.device or device)
        started = _started(settings, command, before, log)
        if settings.device == "cuda" and not gpus and not settings.batch:
            where = (
                "the cluster has no GPU, and its autoscaler can start none" if on_cluster else "there is no GPU here"
            )
            raise InputError(f"--device cuda: {where}")
        if not on_cluster and (gpus or settings.device == "cpu"):
            tools.require_toolchain(settings.device or "cpu")

        async def main() -> None:
            signals.defer()
            log.add(started)
            requests, notices = settings.group(RequestSettings), Notices(listener.say)
            if settings.model:
                await read_replies(run, requests, log, notices, listener.say)
            model = _model(requests, log, notices)
            await log.flush()
            stack.enter_context(connected(None, gpus if settings.device == "cuda" else 0))
            pool = VerifierPool(
                started.verify,
                tools,
                most_gpus=settings.gpus,
                can_come=can_come,
                worker_timeout=settings.worker_timeout,
                say=listener.say,
            )
            effects = LoggedEffects(
                run,
                log,
                pool,
                Bank(log, earlier),
                model,
                notices,
                Rationing(settings, log.spending),
                examples=settings.examples,
                compile_baseline=settings.compile_baseline,
            )
            context = RunContext(settings, log, pool, effects, asyncio.TaskGroup(), listener)
            await _work_in(context, work, signals)
            what_next = await write_requests(run, requests, log, listener.say) if settings.batch else None
            context.raise_unless_done(what_next)

        try:
            try:
                asyncio.run(main())
            except (KeyboardInterrupt, SystemExit):
                raise signals.pause() from None
        except KernelgroveError as error:
            if log.commands[-1:] == [started]:
                outcome: Literal["paused", "failed"] = "paused" if isinstance(error, Paused) else "failed"
                reason = without_paths(str(error).replace(str(run / "batch"), "batch"))
                log.add(Stopped(time=time.time(), outcome=outcome, reason=reason))
            raise
        log.add(Stopped(time=time.time(), outcome="finished"))
        return log.tally.summary()


def _started(settings: Settings, command: Command, before: list[Started], log: IndexedLog) -> Started:
    # A score needs to know whether a kernel is right, however slow it is.
    most_slowdown = HOPELESS_SLOWDOWN if command in ("run", "serve") else None
    started = Started(
        time=time.time(),
        command=command,
        kernelgrove=package_version(),
        verify=settings.for_verifier().model_copy(update={"most_slowdown": most_slowdown}),
        settings=settings.for_log() if command in ("run", "eval") else {},
    )
    if {"run", "eval"} <= {command, *(each.command for each in before)}:
        raise InputError("a search and an eval cannot share a run folder: choose another --out")
    if before:
        alike = [each for each in before if each.command == command]
        refuse_conflicts(settings, started, (alike or before)[-1], log.models_that_answered())
    return started


def _model(settings: RequestSettings, log: IndexedLog, notices: Notices) -> ModelAccess:
    if settings.batch or not settings.model:
        return BatchFiles(settings, log)
    from ..authors.model.endpoint import Endpoint  # The client takes a second to import.

    return Endpoint(settings, log, notices)


async def _work_in(context: RunContext, work: Callable[[RunContext], Awaitable[None]], signals: StopSignals) -> None:
    """Whatever fails, in any task, ends them all."""

    class DoneError(Exception):
        """Ends the tasks that would serve for ever."""

    async def stop_on_signal() -> None:
        await signals.wait()
        context.effects.halt()
        raise signals.pause()

    failure: BaseException | None = None
    try:
        async with context.group as group:
            group.create_task(stop_on_signal())
            group.create_task(context.pool.serve())
            await work(context)
            raise DoneError
    except BaseExceptionGroup as errors:
        failure = errors.split(DoneError)[1]
        while isinstance(failure, BaseExceptionGroup):
            failure = failure.exceptions[0]
    finally:
        # With no failure, nothing is in flight, or the user pressed Ctrl-C and does not want to wait.
        out_of_time = signals.wait_out_grace() if failure else asyncio.sleep(0)
        await asyncio.gather(context.effects.close(out_of_time), context.pool.close())
    if failure:
        raise failure
