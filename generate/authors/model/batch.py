"""Models behind files in the OpenAI Batch format: requests go out as a run pauses, replies come in as it resumes."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ....schemas import Claim, Failure, KernelgroveError, Reply, Request, content_id
from ...errors import WAITS_FOR_REPLIES, PromptTooLong, Waiting
from ...problems.tables import read_rows
from .budget import Budget
from .faults import fault_in, settle
from .interfaces import RequestLog
from .notices import Notices
from .settings import RequestSettings


class BatchFiles:
    """A request is out from its claim until a line of batch output settles that."""

    def __init__(self, settings: RequestSettings, log: RequestLog) -> None:
        self._settings, self._log, self._budget = settings, log, Budget(settings, log)
        # Format 1 logged no claims, but what it wrote may be running by now.
        for request in [each for each in log.unanswered(settings.model_names) if not log.find(Claim, each.id)]:
            log.add(self._budget.worst_case(request, settings.reply_limit(request.model)))

    async def answer(self, request: Request) -> Reply:
        out, failure = self._log.spending.open, next(reversed(self._log.owned(Failure, request.id)), None)
        if request.id not in out or not out[request.id].batch:
            limit = (failure and failure.next_limit) or self._settings.reply_limit(request.model)
            self._budget.claim(request, limit, is_alone=not any(claim.batch for claim in out.values()))
        await self._log.flush()
        if failure and failure.cause == "too_long":
            raise PromptTooLong(f"a prompt is too long for the context of {request.model}")
        raise Waiting(WAITS_FOR_REPLIES)

    def halt(self, error: KernelgroveError) -> None:
        """Nothing is ever on its way."""

    async def close(self) -> None:
        """No connection is held."""


async def read_replies(
    run: Path, settings: RequestSettings, log: RequestLog, notices: Notices, say: Callable[[str], None]
) -> None:
    """Logs each new reply and failure. The files may be partial, in any order, and may repeat what has been read."""
    for path in sorted((run / "batch").glob("replies*.json*")):
        fresh, complaints = 0, []
        for number, row in enumerate(read_rows(path), 1):
            outcome = row.error or _take(row.fields or {}, settings, log, notices)
            fresh += isinstance(outcome, Reply)
            if isinstance(outcome, str):
                complaints.append(f"{row.place}: {outcome}")
            if number % 256 == 0:
                await log.flush()
        await log.flush()
        for complaint in complaints[:10]:
            say(complaint)
        if fresh or complaints:
            say(f"{path}: read {fresh} new replies" + (f", skipped {len(complaints)} lines" if complaints else ""))


def _take(line: dict[str, Any], settings: RequestSettings, log: RequestLog, notices: Notices) -> Reply | str | None:
    """Logs what the line tells. Returns its reply, or what is wrong with it, or None if it is no news."""
    request = log.find(Request, str(line.get("custom_id")).strip())
    if request is None:
        return f"this run made no request with the custom_id {line.get('custom_id')!r}"
    failures, line_id = log.owned(Failure, request.id), content_id(json.dumps(line, sort_keys=True))
    if log.find(Reply, request.id) or any(each.line_id == line_id for each in failures):
        return None
    response: Any = line.get("response") if isinstance(line.get("response"), dict) else {}
    body = {"error": line["error"]} if line.get("error") else response.get("body")
    named = str(response.get("status_code"))
    status = int(named) if named.isdecimal() else None if line.get("error") else 200
    # A slip in a file must not use the request up; a reply that is meant to be empty has the field.
    if status == 200 and not (isinstance(body, dict) and body.keys() & {"choices", "error"}):
        return "it has no response.body.choices, as a line of batch output must"
    fault = fault_in(body, status)
    claim = log.find(Claim, request.id) or Budget(settings, log).worst_case(
        request, settings.reply_limit(request.model)
    )
    outcome = settle(fault or body, request, claim, settings, failures[-1] if failures else None)
    if isinstance(outcome, Failure):
        # Once a search has gone on without a request, it does not turn back to wait for it.
        cause = "too_long" if failures and failures[-1].cause == "too_long" else outcome.cause
        log.add(outcome.model_copy(update={"line_id": line_id, "cause": cause}))
        return f"an error, so the request is written again: {fault}"
    if not (outcome.text or outcome.reasoning or outcome.finish_reason or '"content":' in json.dumps(body)):
        return "its choices hold no message.content"
    log.add(outcome)
    notices.check(request, outcome)
    return outcome
