"""Models behind files in the OpenAI Batch format: requests go out as a run pauses, replies come in as it resumes."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jsonlines

from ....schemas import KernelgroveError, Paused, Reply, Request
from ...driver.indexed_log import IndexedLog
from ...errors import WAITS_FOR_REPLIES, Waiting
from ...tables import read_rows
from .body import request_body
from .budget import Budget
from .replies import REJECTED, read_completion, rejection
from .settings import RequestSettings

# The Batch API takes one model a file, and at most 50,000 requests or 200 MB.
FILE_REQUESTS = 50_000
FILE_BYTES = 190_000_000


class BatchFiles:
    def __init__(self, settings: RequestSettings, log: IndexedLog) -> None:
        self._settings, self._log = settings, log
        self._budget = Budget(settings, log.tally.tokens, log.tally.cost or 0.0)
        # A request that an earlier command wrote may be running by now, so it counts as in flight.
        for request in log.unanswered(settings.model_names):
            self._budget.hold(self._budget.worst_case(request))

    async def answer(self, request: Request) -> Reply:
        if not self._log.find(Request, request.id):
            claim = self._budget.worst_case(request)
            self._budget.check(claim)
            self._budget.hold(claim)
        await self._log.keep(request)
        raise Waiting(WAITS_FOR_REPLIES)

    def halt(self, error: KernelgroveError) -> None:
        """Nothing is ever on its way."""

    async def close(self) -> None:
        """No connection is held."""


def write_requests(run: Path, settings: RequestSettings, log: IndexedLog) -> str | None:
    """Replaces the request files by all that is unanswered, and says what to do with them."""
    folder, written = run / "batch", Counter[Path]()
    sizes: dict[str, list[int]] = defaultdict(lambda: [0])
    try:
        folder.mkdir(exist_ok=True)
        for stale in [*folder.glob("requests.jsonl"), *folder.glob("requests-*.jsonl")]:
            stale.unlink()
        for request in log.unanswered(settings.model_names):
            limit_field = settings.of_model(request.model).limit_field or "max_completion_tokens"
            body = request_body(request, settings, limit_field, settings.reply_tokens)
            parts = sizes[request.model]
            label = "-" + re.sub(r"[^\w.]+", "_", request.model) if len(settings.model_names) > 1 else ""
            path = folder / f"requests{label}{f'-{len(parts)}' if len(parts) > 1 else ''}.jsonl"
            with jsonlines.open(path, "a", dumps=json.dumps) as file:
                line = {"custom_id": request.id, "method": "POST", "url": "/v1/chat/completions", "body": body}
                parts[-1] += file.write(line)
            written[path] += 1
            if parts[-1] >= FILE_BYTES or written[path] == FILE_REQUESTS:
                parts.append(0)
    except OSError as error:
        raise Paused(f"cannot write to {folder}: {error.strerror}. Mend that, then run the same command") from None
    if not written:
        return None
    return (
        f"{written.total()} requests are in {', '.join(map(str, written))}."
        f" Put their replies, as the Batch API returns them, in {folder / 'replies.jsonl'},"
        " then run the same command again"
    )


async def read_replies(run: Path, settings: RequestSettings, log: IndexedLog, say: Callable[[str], None]) -> None:
    """Logs each new reply. The files may be partial, in any order, and may repeat what has been read before."""
    for path in sorted((run / "batch").glob("replies*.json*")):
        fresh, complaints = 0, []
        for row in read_rows(path):
            outcome = row.error or _reply(row.fields or {}, settings, log)
            if isinstance(outcome, Reply):
                log.add(outcome)
                fresh += 1
                if fresh % 256 == 0:
                    await log.flush()
            elif outcome:
                complaints.append(f"{row.place}: {outcome}")
        await log.flush()
        for complaint in complaints[:10]:
            say(complaint)
        if fresh or complaints:
            say(f"{path}: read {fresh} new replies" + (f", skipped {len(complaints)} lines" if complaints else ""))


def _reply(line: dict[str, Any], settings: RequestSettings, log: IndexedLog) -> Reply | str | None:
    """The reply, or what is wrong with the line, or None if its request has been answered."""
    request = log.find(Request, str(line.get("custom_id")).strip())
    if request is None:
        return f"this run made no request with the custom_id {line.get('custom_id')!r}"
    if log.find(Reply, request.id):
        return None
    response: Any = line.get("response") if isinstance(line.get("response"), dict) else {}
    body, model = response.get("body"), settings.of_model(request.model)
    error = line.get("error") or (body.get("error") if isinstance(body, dict) else None)
    if error or response.get("status_code") not in (None, 200, "200"):
        said = json.dumps(error or body)[:300]
        if REJECTED.search(said):
            return rejection(request, model, said)
        return f"an error, so the request is written again: {said}"
    if not isinstance(body, dict) or "choices" not in body:
        return "it has no response.body.choices, as a line of batch output must"
    reply = read_completion(body, request, model)
    # A slip in a file must not use the request up; a reply that is meant to be empty has the field.
    if not (reply.text or reply.reasoning or reply.finish_reason) and '"content":' not in json.dumps(body["choices"]):
        return "its choices hold no message.content"
    return reply
