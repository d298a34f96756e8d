"""The limits on tokens, cost and rate. There is one of each for a run, in the driver."""

import asyncio
import time

from ....schemas import Claim, Request
from ...errors import BudgetSpent
from .interfaces import RequestLog
from .settings import RequestSettings

SHORTEST_REPLY = 1024


class Budget:
    """Each sending of a request claims its worst case in the log first, so nothing in flight or lost can overrun it."""

    def __init__(self, settings: RequestSettings, log: RequestLog) -> None:
        self._settings, self._log = settings, log

    def worst_case(self, request: Request, reply_limit: int) -> Claim:
        # Tokenizers give code about three characters a token, so two bytes a token is on the safe side.
        prompt_tokens = sum(len(message.content.encode(errors="replace")) // 2 + 16 for message in request.messages)
        reply_tokens = reply_limit + self._log.spending.most_unlimited
        return Claim(
            request_id=request.id,
            time=time.time(),
            reply_limit=reply_limit,
            tokens=prompt_tokens + reply_tokens,
            cost=self._settings.of_model(request.model).cost(prompt_tokens, reply_tokens),
            batch=self._settings.batch,
        )

    def exceeded_by(self, claim: Claim) -> str | None:
        spent = self._log.spending
        tokens, cost = spent.tokens + spent.unanswered_tokens, (spent.cost or 0.0) + spent.unanswered_cost
        return exceeded_limit(self._settings, tokens + claim.tokens, cost + (claim.cost or 0.0))

    def claim(self, request: Request, reply_limit: int, is_alone: bool) -> Claim:
        """Adds the request and its claim to the log, which must be flushed before the request is sent.

        With no other request out, it takes a shorter reply rather than leave the rest of the budget unused.
        """
        claim = self.worst_case(request, reply_limit)
        may_shorten = is_alone and not self._settings.whole_replies
        while may_shorten and self.exceeded_by(claim) and claim.reply_limit >= 2 * SHORTEST_REPLY:
            claim = self.worst_case(request, claim.reply_limit // 2)
        if limit := self.exceeded_by(claim):
            raise BudgetSpent(f"the next request might exceed {limit}; raise that to go on")
        if self._log.find(Request, request.id) is None:
            self._log.add(request)
        self._log.add(claim)
        return claim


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
