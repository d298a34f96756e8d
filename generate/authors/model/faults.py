"""Sorts what a server answered, over HTTP or in a batch file. Only what the model itself did becomes its reply."""

import json
import re
import time
from dataclasses import dataclass
from typing import Any, Literal

from ....schemas import Claim, Failure, Reply, Request
from .budget import SHORTEST_REPLY
from .replies import part, prompt_chars, read_completion, usage_of
from .settings import RequestSettings

FaultKind = Literal[
    "passing",
    "limit_too_high",
    "limit_too_low",
    "too_long",
    "moderated",
    "quota",
    "key",
    "unknown_model",
    "bad_request",
]
BUSY = (408, 409, 425, 429)
GAVE_UP_WAITING = (408, 499, 504, 524)  # A gateway's, behind which the model may have gone on.
BROKEN_OFF = ("error", "insufficient_system_resource", "abort", "aborted")


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


NO_QUOTA = _words(r"insufficient.(quota|balance|credit)|credit balance|billing.hard.limit")
NO_MODEL = _words(r"model.{0,200}(not.found|not exist|not a valid)|(unknown|invalid).model")
MODERATED = _words(r"moderation|flagged|content.(policy|filter|management)|invalid_prompt")
RATE = _words(r"rate.limit|per min|enqueued|token_limit_exceeded")
NEVER_WITHIN_RATE = _words(r"too large.*limit:? (\d+), requested:? (\d+)")
UNSUPPORTED = _words(r"unsupported.(parameter|value)|use .?max_completion_tokens|must be greater")
WANTS_HIGHER_LIMIT = _words(r"(higher|larger|increase)( the)? .?max_\w*tokens")
NAMES_THE_LIMIT = _words(r"max_?\w*tokens|in the completion|(output|completion) tokens|in the output")
CONTEXT = _words(r"context.(length|size|window|limit)|(prompt|input|request).{0,20}too (long|large)")
CONTEXT_SIZE = _words(r"context.(?:length|size|window)(?: is| of)?(?: only)? \(?(\d{3,9})")


@dataclass(frozen=True)
class Fault:
    """An answer that is no completion, or the lack of any answer."""

    said: str
    status: int | None = None
    """From HTTP. An error inside a 200 has 200."""
    code: int | None = None
    """The status that an error inside a 200 names."""
    may_be_billed: bool = False
    usage: tuple[int, int] = (0, 0)
    retry_after: float | None = None
    no_contact: bool = False
    """Nothing shows that a model is served at that address."""

    def __str__(self) -> str:
        return self.said if self.status in (None, 200) else f"{self.status}: {self.said}"

    @property
    def kind(self) -> FaultKind:
        status, said = self.code or self.status, self.said
        if status == 402 and self.retry_after is not None:
            return "passing"  # Requests in flight hold the credit.
        if status == 402 or NO_QUOTA.search(said):
            return "quota"
        if (rate := NEVER_WITHIN_RATE.search(said)) and int(rate[2]) > int(rate[1]):
            return "limit_too_high"  # Rate limits count a reply at its limit.
        if status in (*BUSY, *GAVE_UP_WAITING) or (status or 0) >= 500 or RATE.search(said) or self.no_contact:
            return "passing"
        if status != 401 and MODERATED.search(said):
            return "moderated"
        if status in (401, 403):
            return "key"
        if status == 404 or NO_MODEL.search(said):
            return "unknown_model"
        if WANTS_HIGHER_LIMIT.search(said):
            return "limit_too_low"
        if NAMES_THE_LIMIT.search(said) and not UNSUPPORTED.search(said):
            return "limit_too_high"
        if status == 413 or CONTEXT.search(said):
            return "too_long"
        return "passing" if self.status in (None, 200) else "bad_request"


def fault_in(body: Any, status: int | None, retry_after: float | None = None, slow: bool = False) -> Fault | None:
    """None for a completion. `slow` says that the server took long enough to have run the model."""
    body = body[0] if isinstance(body, list) and len(body) == 1 else body  # As Gemini wraps its errors.
    choice = next(iter(part(body, "choices", list)), None)
    error = next((each["error"] for each in (body, choice) if isinstance(each, dict) and each.get("error")), None)
    ending = part(choice, "finish_reason", str)
    if status == 200 and not error and choice and ending not in BROKEN_OFF:
        return None
    error = error or (f"the reply ended with finish_reason {ending}" if ending else body)
    message = part(error, "message", str)
    code = str(error.get("code")) if isinstance(error, dict) else ""
    said = f"{message} ({code})".removesuffix(" (None)") if message else json.dumps(error)
    return Fault(
        said=" ".join(said.split())[:600],
        status=status,
        code=int(code) if status in (None, 200) and re.fullmatch(r"[45]\d\d", code) else None,
        may_be_billed=status in (200, *GAVE_UP_WAITING) or (slow and (status or 0) >= 500),
        usage=usage_of(body)[:2],
        retry_after=retry_after,
        no_contact=status == 200 and not (isinstance(body, dict) and body.keys() & {"choices", "usage", "error"}),
    )


def settle(
    answer: Any, request: Request, claim: Claim, settings: RequestSettings, earlier: Failure | None
) -> Reply | Failure:
    """The record for a completion or a `Fault`. `earlier` is the request's last failure."""
    model, limit = settings.of_model(request.model), claim.reply_limit
    if not isinstance(answer, Fault):
        reply = read_completion(answer, request, model)
        excess = reply.prompt_tokens + reply.completion_tokens - claim.tokens
        return reply.model_copy(update={"unlimited_tokens": max(reply.unlimited_tokens, excess)})

    def failure(cause: Any, next_limit: int | None = None, billed: bool = answer.may_be_billed) -> Failure:
        tokens, cost = sum(answer.usage), model.cost(*answer.usage)
        if billed and not tokens:
            tokens, cost = claim.tokens, claim.cost
        common: dict[str, Any] = {"request_id": request.id, "time": time.time(), "status": answer.status}
        return Failure(cause=cause, tokens=tokens, cost=cost, next_limit=next_limit, **common)

    def empty_reply(ending: str, prompt_tokens: int, completion_tokens: int) -> Reply:
        return Reply(
            request_id=request.id,
            time=time.time(),
            text="",
            finish_reason=ending,
            prompt_tokens=prompt_tokens,
            completion_tokens=completion_tokens,
            tokens_estimated=bool(completion_tokens),
            cost=model.cost(prompt_tokens, completion_tokens),
        )

    match answer.kind:
        case "passing":
            return failure("passing", limit if earlier and earlier.next_limit else None)
        case "moderated":
            return empty_reply("content_filter", answer.usage[0], 0)
        case "limit_too_low":
            is_first = limit == settings.reply_limit(request.model) and not (earlier and earlier.next_limit)
            if is_first and not settings.is_limit_chosen(request.model):
                return failure("reply_limit", 2 * limit, billed=True)
            return empty_reply("length", claim.tokens - limit, limit)
        case "limit_too_high" if limit > SHORTEST_REPLY:
            return failure("reply_limit", _lower_limit(answer.said, request, limit))
        case "limit_too_high" if RATE.search(answer.said):
            return failure("passing")
        case "limit_too_high" | "too_long" if answer.kind == "too_long" or CONTEXT.search(answer.said):
            return failure("too_long")
    return failure("account")


def _lower_limit(said: str, request: Request, limit: int) -> int:
    """What the server's words leave room for, else half. In a batch, each further try can cost a day."""
    if size := CONTEXT_SIZE.search(said):
        room = int(size[1]) - prompt_chars(request) // 3
    elif CONTEXT.search(said) or RATE.search(said):
        room = limit
    else:
        named = (int(number) for number in re.findall(r"\b\d{4,9}\b", said))
        room = max((number for number in named if number < limit), default=limit)
    return max(SHORTEST_REPLY, room if room < limit else limit // 2)
