"""The limits on tokens, cost and rate. There is one of each for a run, in the driver."""

import asyncio
import time
from dataclasses import dataclass

from ....schemas import Reply, Request
from ...errors import BudgetSpent
from .settings import RequestSettings

SHORTEST_REPLY = 1024


@dataclass(frozen=True)
class Claim:
    """The most that one request can spend."""

    prompt_tokens: int
    reply_tokens: int
    cost: float

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.reply_tokens


class Budget:
    """A request claims its worst case before it is sent, so requests in flight cannot add up to too much."""

    def __init__(self, settings: RequestSettings, tokens: int, cost: float) -> None:
        self._settings, self._tokens, self._cost = settings, tokens, cost
        self._in_flight = 0
        self._released = asyncio.Event()

    def worst_case(self, request: Request, reply_tokens: int | None = None) -> Claim:
        # Tokenizers give code about three characters a token, so two bytes a token is on the safe side.
        prompt_tokens = sum(len(message.content.encode(errors="replace")) // 2 + 16 for message in request.messages)
        reply_tokens = reply_tokens or self._settings.reply_tokens
        cost = self._settings.of_model(request.model).cost(prompt_tokens, reply_tokens)
        return Claim(prompt_tokens, reply_tokens, cost or 0.0)

    async def claim(self, request: Request) -> Claim:
        """Waits for room. The very last requests get a shorter reply, rather than leave the budget unused."""
        claim = self.worst_case(request)
        while self._exceeded_by(claim) and self._in_flight:
            self._released.clear()
            await self._released.wait()
        while self._exceeded_by(claim) and claim.reply_tokens >= 2 * SHORTEST_REPLY:
            claim = self.worst_case(request, claim.reply_tokens // 2)
        self.check(claim)
        self.hold(claim)
        return claim

    def check(self, claim: Claim) -> None:
        if limit := self._exceeded_by(claim):
            raise BudgetSpent(f"the next request might exceed {limit}; raise that to go on")

    def hold(self, claim: Claim) -> None:
        self._tokens += claim.tokens
        self._cost += claim.cost
        self._in_flight += 1

    def release(self, claim: Claim, reply: Reply | None) -> None:
        self._tokens += (reply.prompt_tokens + reply.completion_tokens if reply else 0) - claim.tokens
        self._cost += ((reply and reply.cost) or 0.0) - claim.cost
        self._in_flight -= 1
        self._released.set()

    def _exceeded_by(self, claim: Claim) -> str | None:
        return exceeded_limit(self._settings, self._tokens + claim.tokens, self._cost + claim.cost)


def exceeded_limit(settings: RequestSettings, tokens: int, cost: float) -> str | None:
    if settings.max_tokens and tokens > settings.max_tokens:
        return f"--max-tokens {settings.max_tokens}"
    if settings.max_cost and cost > settings.max_cost:
        return f"--max-cost {settings.max_cost:g}"
    return None


class Pace:
    """Spaces requests evenly. Like the providers, it counts a request's tokens at their limit."""

    def __init__(self, settings: RequestSettings) -> None:
        self._requests = settings.requests_per_minute or float("inf")
        self._tokens = settings.tokens_per_minute or float("inf")
        self._next = 0.0
        self._turn = asyncio.Lock()

    async def wait(self, claim: Claim) -> None:
        async with self._turn:
            while (early := self._next - time.monotonic()) > 0:
                await asyncio.sleep(early)
            self._next = time.monotonic() + 60 * max(1 / self._requests, claim.tokens / self._tokens)

    def hold_off(self, seconds: float) -> None:
        """The server has asked every request to wait."""
        self._next = max(self._next, time.monotonic() + seconds)
