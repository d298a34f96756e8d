"""Runs the API on a verifier pool, from start to orderly stop."""

import asyncio
import contextlib
import os
import re
import secrets
import socket
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import uvicorn

from ...schemas import InputError, Problem
from ...verify.wire import TOKEN_VARIABLE
from ..cluster.workers import Tools
from ..driver.context import RunContext, hold_run
from ..driver.progress import Listener
from ..driver.settings import Settings
from ..driver.stopping import StopSignals
from .app import make_app
from .keeping import RolloutKeeper
from .reading import RolloutReaders
from .settings import ServiceSettings
from .verdicts import Qualified, VerdictQueue

_LAST_ANSWERS_S = 5
# A request is lost if we close its connection just as the client reuses it. So we outlast httpx's 5 s, aiohttp's 15 s
# and a load balancer's usual 60 s.
_KEEP_ALIVE_S = 120
_TRACERS = 4  # Each keeps a sandbox with torch in it.


@dataclass(frozen=True)
class RunningService:
    url: str
    token: str = field(repr=False)
    stop: Callable[[], None]
    """Makes `serve` return. Any thread may call it."""


def serve(
    settings: Settings | None = None,
    service: ServiceSettings | None = None,
    out: str | Path | None = None,
    *,
    on_ready: Callable[[RunningService], None] | None = None,
    listener: Listener | None = None,
    tools: Tools | None = None,
) -> None:
    """Until SIGINT, SIGTERM or `stop`. Of `settings`, those about verifying apply. `out` keeps what is judged."""
    settings, service, listener = settings or Settings(), service or ServiceSettings(), listener or Listener()
    tools, token = tools or Tools(), _token(service)

    async def work(context: RunContext) -> None:
        tracers, stop = asyncio.Semaphore(_TRACERS), threading.Event()

        async def qualify(problem: Problem) -> Qualified:
            if out and not context.log.find(Problem, problem.id):  # A dataset's splits and overlap go by the graph.
                async with tracers:
                    (problem,) = await asyncio.to_thread(tools.with_graphs, [problem], stop, settings.allow_unconfined)
            return await context.effects.qualify(await context.log.keep(problem))

        context.pool.limit_calls(service.judge_limit)
        await context.pool.choose_hardware()  # Waits for the judges.
        queue = VerdictQueue(service, readers, context.pool, qualify, RolloutKeeper(context.log) if out else None)
        config = uvicorn.Config(
            make_app(queue, context.settings.for_verifier(), token),
            log_config=None,
            access_log=False,
            lifespan="off",
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=_LAST_ANSWERS_S,
        )
        server = _Server(config, queue)
        context.group.create_task(server.answer_on(listening))
        if on_ready:
            on_ready(RunningService(_url(listening), token, server.stop))
        try:
            await server.ended.wait()
        finally:
            stop.set()
        if cause := queue.stopped.result():
            raise cause

    with contextlib.ExitStack() as stack:
        listening = stack.enter_context(_listen(service))
        readers = stack.enter_context(contextlib.closing(RolloutReaders()))
        # With no run to keep, a passing one holds the problems' qualifications.
        run = Path(out or stack.enter_context(tempfile.TemporaryDirectory(prefix="kernelgrove-")))
        hold_run(run, settings, "serve", work, listener, tools, stack.enter_context(StopSignals()))


class _Server(uvicorn.Server):
    """For which a signal is the normal end: uvicorn would wait for every verdict, and then raise it again."""

    def __init__(self, config: uvicorn.Config, queue: VerdictQueue) -> None:
        super().__init__(config)
        self._queue, self._stopping = queue, threading.Event()
        self.ended = asyncio.Event()

    def stop(self) -> None:
        self._stopping.set()

    def handle_exit(self, sig: int, frame: object) -> None:
        self.stop()

    async def on_tick(self, counter: int) -> bool:
        if self._stopping.is_set():
            self._queue.stop()
        return await super().on_tick(counter) or self._queue.stopped.done()

    async def answer_on(self, listening: socket.socket) -> None:
        try:
            await self.serve([listening])
        finally:
            self._queue.stop()
            self.ended.set()


def _token(service: ServiceSettings) -> str:
    token = (service.token or os.environ.get(TOKEN_VARIABLE, "")).strip() or secrets.token_hex(24)
    if not re.fullmatch(r"[!-~]+", token):
        raise InputError(f"${TOKEN_VARIABLE} must be ASCII without spaces, to fit into an HTTP header")
    return token


def _listen(service: ServiceSettings) -> socket.socket:
    """Before Ray starts, so that a taken port is told at once. Early clients wait in the backlog."""
    family = socket.AF_INET6 if ":" in service.host else socket.AF_INET
    try:
        return socket.create_server((service.host, service.port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(f"cannot listen on --host {service.host} --port {service.port}: {error.strerror}") from None


def _url(listening: socket.socket) -> str:
    host, port = listening.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"
