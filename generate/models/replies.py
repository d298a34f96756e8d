"""Reads what models really send: chat completions with parts missing, and lists of ideas in any layout."""

import json
import re
import time
from typing import Any

from ...schemas import Category, Reply, Request
from ..settings import ModelSettings

CHARS_PER_TOKEN = 3.5
IDEA_CHARS = 3000
# The first that matches wins, so the specific come before the general.
CATEGORY_WORDS: dict[Category, str] = {
    "asynchrony": r"async|latency|prefetch|pipelin|double.buffer|overlap|\btma\b",
    "precision": r"precision|data.type|fp16|bf16|tf32|\bhalf",
    "control_flow": r"control|unroll|branch|\bloops?\b",
    "parallelism": r"parallel|occupancy|block size|openmp|threads per",
    "memory_access": r"memory|coalesc|cache|\btil(e|ing)|\bloads?\b|layout",
    "compute": r"compute|instruction|intrinsic|simd|\bfma\b|tensor core|shuffle",
}
LABEL = re.compile(
    r"(?:category\W*)?(memory(?:.access)?|asynchrony(?: and latency hiding)?|(?:data.type and )?precision"
    r"|compute(?: and instructions)?|parallelism(?: and occupancy)?|control.flow(?: and loops)?|algorithm)",
    re.IGNORECASE,
)
LEADING_LABEL = re.compile(
    rf"[\s*`]*[\[(]?{LABEL.pattern}[*`]*(?:[\])]|\s*:|\s+[-\u2013\u2014])[\s*`:]*", re.IGNORECASE
)
INVENTED_LABEL = re.compile(r"[\s*`]*\[[a-z][a-z_ -]{2,30}\][*`:]*\s+", re.IGNORECASE)
NUMBERED = re.compile(r"^ ?(?:#+ *)?\**(?:idea *)?\d+[.):]\**\s+", re.IGNORECASE | re.MULTILINE)
BULLETED = re.compile(r"^ ?(?:[-*\u2022]\s+|(?=\[\w+\]))", re.MULTILINE)
# A request that fails like this would fail every time, and says nothing against the next one.
REJECTED = re.compile(r"context.(length|size|window)|too (long|large)|content.(policy|filter)|invalid_prompt", re.I)


def prompt_chars(request: Request) -> int:
    return sum(len(message.content) for message in request.messages)


def read_completion(body: Any, request: Request, model: ModelSettings, seconds: float | None = None) -> Reply:
    choice = _part(body, "choices", list)[:1] or [{}]
    message = _part(choice[0], "message", dict)
    parts = "".join(_part(part, "text", str) for part in _part(message, "content", list))
    text = _part(message, "content", str) or parts or _part(message, "refusal", str)
    reasoning = _part(message, "reasoning", str) or _part(message, "reasoning_content", str)
    if "</think>" in text or text.lstrip().startswith("<think>"):
        thought, closed, answer = text.rpartition("</think>")
        thought, text = (thought, answer.lstrip()) if closed else (answer, "")
        reasoning += thought.replace("<think>", "", 1).strip()
    usage = _part(body, "usage", dict)
    prompt_tokens, completion_tokens = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    if estimated := prompt_tokens <= 0 or (completion_tokens <= 0 and bool(text or reasoning)):
        prompt_tokens = round(prompt_chars(request) / CHARS_PER_TOKEN)
        completion_tokens = round(len(text + reasoning) / CHARS_PER_TOKEN)
    return Reply(
        request_id=request.id,
        time=time.time(),
        text=text,
        reasoning=reasoning or None,
        finish_reason=_part(choice[0], "finish_reason", str) or None,
        prompt_tokens=prompt_tokens,
        completion_tokens=completion_tokens,
        tokens_estimated=estimated,
        cost=model.cost(prompt_tokens, completion_tokens),
        seconds=seconds,
    )


def rejection(request: Request, model: ModelSettings, message: str) -> Reply:
    """An empty reply that stands for a request which the server will never take."""
    return Reply(
        request_id=request.id,
        time=time.time(),
        text="",
        finish_reason=f"rejected: {message[:300]}",
        prompt_tokens=0,
        completion_tokens=0,
        cost=model.cost(0, 0),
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


def guess_category(text: str) -> Category:
    return next((name for name, words in CATEGORY_WORDS.items() if re.search(words, text, re.I)), "algorithm")


def parse_ideas(reply: str, cut_off: bool = False) -> list[tuple[str, Category]]:
    """From JSON objects, a numbered list or a bulleted one. Prose that is none of these holds no ideas."""
    items = _json_items(reply)
    if not items:
        prose = re.sub(r"```(?:python|cpp|c\+\+|cuda|c)\b.*?(?:```|\Z)", "", reply, flags=re.DOTALL).replace("```", "")
        items = (NUMBERED.split(prose)[1:] or BULLETED.split(prose)[1:])[: -1 if cut_off else None]
        # What follows the last item after a blank line is a farewell, unless the item is only a heading so far.
        if items and len(first := re.split(r"\n\s*\n(?=\S)", items[-1])[0]) > 80:
            items[-1] = first
    ideas: list[tuple[str, Category]] = []
    for item in items:
        label = LEADING_LABEL.match(item)
        tag = label or INVENTED_LABEL.match(item)
        text = " ".join(item[tag.end() if tag else 0 :].replace("**", "").split())[:IDEA_CHARS]
        if re.search(r"\w", text):
            ideas.append((text.encode(errors="replace").decode(), guess_category(label[1] if label else item)))
    return ideas


def _json_items(reply: str) -> list[str]:
    items = []
    for start in re.finditer(r'\{\s*"', reply):
        try:
            fields = json.JSONDecoder().raw_decode(reply, start.start())[0]
        except (ValueError, RecursionError):
            continue
        if text := _part(fields, "idea", str) or _part(fields, "text", str) or _part(fields, "description", str):
            label = LABEL.match(_part(fields, "category", str))
            items.append(f"[{label[1]}] {text}" if label else text)
    return items


def _count(usage: dict[str, Any], name: str) -> int:
    whole = re.fullmatch(r"(\d{1,12})(\.0)?", str(usage.get(name)))
    return int(whole[1]) if whole else 0


def _part(fields: Any, name: str, kind: type) -> Any:
    """The field if it is there and of that type, else an empty value of the type."""
    value = fields.get(name) if isinstance(fields, dict) else None
    return value if isinstance(value, kind) else kind()
