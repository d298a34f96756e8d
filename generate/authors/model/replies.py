"""Reads what models really send: chat completions with any part missing."""

import re
import time
from typing import Any

from ....schemas import Reply, Request
from .settings import ModelSettings

CHARS_PER_TOKEN = 3.5


def prompt_chars(request: Request) -> int:
    return sum(len(message.content) for message in request.messages)


def read_completion(body: Any, request: Request, model: ModelSettings, seconds: float | None = None) -> Reply:
    choice = part(body, "choices", list)[:1] or [{}]
    message = part(choice[0], "message", dict)
    parts = "".join(part(piece, "text", str) for piece in part(message, "content", list))
    text = part(message, "content", str) or parts or part(message, "refusal", str)
    reasoning = part(message, "reasoning", str) or part(message, "reasoning_content", str)
    if "</think>" in text or text.lstrip().startswith("<think>"):
        thought, closed, answer = text.rpartition("</think>")
        thought, text = (thought, answer.lstrip()) if closed else (answer, "")
        reasoning += thought.replace("<think>", "", 1).strip()
    prompt_tokens, completion_tokens, apart = usage_of(body)
    if estimated := prompt_tokens <= 0 or (completion_tokens <= 0 and bool(text or reasoning)):
        prompt_tokens = prompt_tokens or round(prompt_chars(request) / CHARS_PER_TOKEN)
        written = round(len(text + reasoning) / CHARS_PER_TOKEN)
        completion_tokens, apart = max(written, completion_tokens - (prompt_tokens if apart else 0)), 0
    return Reply(
        request_id=request.id,
        time=time.time(),
        text=text,
        reasoning=reasoning or None,
        finish_reason=part(choice[0], "finish_reason", str) or None,
        prompt_tokens=prompt_tokens,
        completion_tokens=completion_tokens,
        unlimited_tokens=apart,
        tokens_estimated=estimated,
        cost=model.cost(prompt_tokens, completion_tokens),
        seconds=seconds,
    )


def why_no_code(reply: Reply | None) -> str:
    reason = (reply and reply.finish_reason) or ""
    if reason == "length":
        return "The reply was cut off at the token limit before it held a whole file. Reason less, and write less."
    if reason.startswith("rejected") or reason == "content_filter":
        return f"The server gave no answer ({reason})."
    if reply and not reply.text.strip():
        return "The reply was empty."
    return "The reply holds no Python code that defines ModelNew."


def usage_of(body: Any) -> tuple[int, int, int]:
    """The prompt's tokens, the reply's, and those of the reply's that only the total held. Zero where none is given."""
    usage = part(body, "usage", dict)
    prompt, completion = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    apart = max(0, _count(usage, "total_tokens") - prompt - completion)  # Gemini and xAI count reasoning so.
    return prompt, completion + apart, apart


def _count(usage: dict[str, Any], name: str) -> int:
    whole = re.fullmatch(r"(\d{1,12})(\.0)?", str(usage.get(name)))
    return int(whole[1]) if whole else 0


def part(fields: Any, name: str, kind: type) -> Any:
    """The field if it is there and of that type, else an empty value of the type."""
    value = fields.get(name) if isinstance(fields, dict) else None
    return value if isinstance(value, kind) else kind()
