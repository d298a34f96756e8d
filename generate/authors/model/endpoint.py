"""Models behind an OpenAI-compatible endpoint. Only the driver talks to them, so keys stay on its machine."""

import asyncio
import random
import time
from collections.abc import Awaitable

from ....schemas import Claim, Failure, InputError, KernelgroveError, Paused, Reply, Request
from ...errors import BudgetSpent, PromptTooLong
from .budget import Budget, Pace
from .faults import CONTEXT, Fault, settle
from .interfaces import RequestLog
from .notices import Notices
from .server import Server
from .settings import RequestSettings

TRIES = 16  # About ten minutes of backing off.
TRIES_BEFORE_CONTACT = 3
FIRST_DELAY_S = 0.5
LONGEST_DELAY_S = 60.0


class Endpoint:
    def __init__(self, settings: RequestSettings, log: RequestLog, notices: Notices) -> None:
        self._settings, self._log, self._notices = settings, log, notices
        self._servers = {model: Server(settings, model) for model in settings.model_names}
        self._budget, self._pace = Budget(settings, log), Pace(settings)
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._in_flight, self._landed = 0, asyncio.Event()
        self._halt: asyncio.Future[KernelgroveError] = asyncio.get_running_loop().create_future()

    async def answer(self, request: Request) -> Reply:
        asked = time.monotonic()
        async with self._slots:
            try:
                return await self._ask_until_answered(request, asked)
            except (BudgetSpent, PromptTooLong):
                raise
            except KernelgroveError as error:
                self.halt(error)
                raise

    def halt(self, error: KernelgroveError) -> None:
        if not self._halt.done():
            self._halt.set_result(error)

    async def close(self) -> None:
        for server in self._servers.values():
            await server.close()

    async def _ask_until_answered(self, request: Request, asked: float) -> Reply:
        server, failure = self._servers[request.model], None
        limit = min(self._settings.reply_limit(request.model), server.longest_reply)
        for tries in range(1, TRIES + 1):
            claim = await self._claim(request, limit)
            try:
                await self._log.flush()
                answer = Fault("not sent") if self._halt.done() else await server.send(request, claim.reply_limit)
                outcome = settle(answer, request, claim, self._settings, failure)
                if isinstance(outcome, Reply):
                    outcome = outcome.model_copy(update={"seconds": time.monotonic() - asked})
                self._log.add(outcome)
            finally:
                self._in_flight -= 1
                self._landed.set()
            if isinstance(outcome, Reply):
                await self._log.flush()
                self._notices.check(request, outcome)
                return outcome
            assert isinstance(answer, Fault)
            failure, limit = outcome, outcome.next_limit or limit
            await self._act_on(failure, answer, request.model, tries)
        raise Paused(f"{server.name} failed {TRIES} times in a row ({answer}). The same command goes on")

    async def _claim(self, request: Request, limit: int) -> Claim:
        """Waits for its turn, and for room in the budget."""
        await self._unless_halted(self._pace.wait(self._budget.worst_case(request, limit)))
        while self._in_flight and self._budget.exceeded_by(self._budget.worst_case(request, limit)):
            self._landed.clear()
            await self._unless_halted(self._landed.wait())
        claim = self._budget.claim(request, limit, is_alone=not self._in_flight)
        self._in_flight += 1
        return claim

    async def _act_on(self, failure: Failure, fault: Fault, model: str, tries: int) -> None:
        """Raises, or returns when it is time to try again."""
        server = self._servers[model]
        if failure.cause == "account":
            raise _what_to_mend(fault, server, model)
        if failure.cause == "too_long":
            raise PromptTooLong(f"a prompt is too long for the context of {model} ({fault})")
        if failure.cause == "reply_limit":
            if fault.kind == "limit_too_high" and failure.next_limit and not CONTEXT.search(fault.said):
                server.longest_reply = min(server.longest_reply, failure.next_limit)
            return
        if not server.reached and tries >= TRIES_BEFORE_CONTACT:
            raise InputError(f"cannot reach a model at {server.name} ({fault}). Check --base-url")
        if fault.status is None and fault.may_be_billed:
            message = f"A request to {model} was lost ({fault}). It is sent again, and both count against the budget."
            self._notices.once(model, "lost", message)
        self._pace.hold_off(min(fault.retry_after or 0.0, 10 * LONGEST_DELAY_S))
        if tries < TRIES:
            delay = min(LONGEST_DELAY_S, FIRST_DELAY_S * 2 ** (tries - 1)) * random.uniform(0.75, 1.25)
            await self._unless_halted(asyncio.sleep(delay))

    async def _unless_halted(self, wait: Awaitable[object]) -> None:
        waiting: asyncio.Future = asyncio.ensure_future(wait)
        try:
            await asyncio.wait([waiting, self._halt], return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()
        if self._halt.done():
            error = self._halt.result()
            raise type(error)(str(error))


def _what_to_mend(fault: Fault, server: Server, model: str) -> KernelgroveError:
    match fault.kind:
        case "quota":
            return Paused(f"the quota at {server.name} is spent ({fault}). Add to it, then run the same command again")
        case "key":
            return InputError(f"{server.name} refuses the key in {server.key_name} ({fault}). Mend it, then run again")
        case "unknown_model":
            advice = "Check --model, and that --base-url ends in /v1"
            return InputError(f"{server.name} does not know the model {model} ({fault}). {advice}")
    return InputError(f"{server.name} refuses our requests ({fault.status}): {fault.said}")
