"""One sending of one request to an OpenAI-compatible server. Replies are streamed, so that proxies keep the line."""

import asyncio
import json
import os
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterable, Callable
from typing import Any
from urllib.parse import urlsplit

import openai

from ....schemas import InputError, Request
from .body import request_body
from .faults import Fault, fault_in
from .replies import part
from .settings import RequestSettings

SLOW_S = 10.0  # A server error that takes longer may have come after the model ran.
OPTIONAL_FIELDS = ("seed", "temperature", "stream", "stream_options")


class Server:
    """One model's client, and what its server has turned out to accept."""

    def __init__(self, settings: RequestSettings, model: str) -> None:
        own = settings.of_model(model)
        url = own.base_url or settings.base_url or os.environ.get("OPENAI_BASE_URL") or None
        self.key_name, self._key = own.api_key_env, os.environ.get(own.api_key_env, "").strip()
        if not self._key and not url:
            raise InputError(f"--model {model} needs a key in {self.key_name}, or a server of your own in --base-url")
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{self.key_name} holds characters that no key has")
        try:
            # Local servers ignore the key, but the client wants one.
            self._client = openai.AsyncOpenAI(
                api_key=self._key or "none",
                base_url=url,
                max_retries=0,
                timeout=openai.Timeout(None, connect=10.0),
            )
        except Exception as error:
            raise InputError(f"the endpoint of {model} is not a URL: {error}") from None
        parts = urlsplit(str(self._client.base_url))
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        self._settings = settings
        self._refused: set[str] = set()
        self._wants_new_limit_field = False
        self.longest_reply = 1 << 40
        self.reached = False

    async def send(self, request: Request, reply_limit: int) -> dict[str, Any] | Fault:
        """The completion, or what came instead. A field that the server refuses is renamed or left out."""
        while True:
            body = self._body(request, reply_limit)
            answer = await self._post(body)
            self.reached |= not (isinstance(answer, Fault) and answer.no_contact)
            if not (isinstance(answer, Fault) and answer.kind == "bad_request" and self._adapt(body, answer.said)):
                return answer

    async def close(self) -> None:
        await self._client.close()

    def _body(self, request: Request, reply_limit: int) -> dict[str, Any]:
        body = {"stream": True, "stream_options": {"include_usage": True}}
        body |= request_body(request, self._settings, "max_tokens", reply_limit)
        body = {field: value for field, value in body.items() if field not in self._refused}
        if self._wants_new_limit_field and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        if not body.get("stream"):
            body.pop("stream_options", None)
        return body

    def _adapt(self, body: dict[str, Any], complaint: str) -> bool:
        """Whether the next body will differ. Each field changes once, so this cannot go on for ever."""
        if "max_tokens" in body and re.search(r"unsupported.*max_tokens|use .?max_completion_tokens", complaint, re.I):
            self._wants_new_limit_field = True
            return True
        fields = {field for field in OPTIONAL_FIELDS if field in body and re.search(rf"\b{field}\b", complaint)}
        self._refused |= fields
        return bool(fields)

    async def _post(self, body: dict[str, Any]) -> dict[str, Any] | Fault:
        silence, sent = self._settings.request_timeout, time.monotonic()
        status, retry_after = 200, None
        answer: Any
        try:
            async with asyncio.timeout(silence) as deadline:
                # Plain objects, since the client's own types promise fields that servers leave out.
                stream = await self._client.post(
                    "/chat/completions", body=body, cast_to=object, stream=True, stream_cls=openai.AsyncStream[object]
                )
                async with stream:
                    if "event-stream" in stream.response.headers.get("content-type", ""):
                        clock = asyncio.get_running_loop().time
                        answer = await _joined(stream, lambda: deadline.reschedule(clock() + silence))
                    else:
                        answer = _json_or_text(await stream.response.aread())
        except openai.APIStatusError as error:
            status, answer = error.status_code, _json_or_text(error.response.content)
            if "retry-after" in error.response.headers:
                seconds = re.fullmatch(r"\d+(\.\d+)?", error.response.headers["retry-after"])
                retry_after = float(seconds[0]) if seconds else 0.0
        except TimeoutError:
            return Fault(f"it sent nothing for {silence:g} s, which is the request_timeout", may_be_billed=True)
        except Exception as error:  # The client lets its transport's errors through, whose types vary with its version.
            if type(error) is not openai.APIError:
                cause = error.__cause__ or error
                unsent = type(cause).__name__ in ("ConnectError", "ConnectTimeout", "UnsupportedProtocol")
                said = self._without_key(str(cause) or type(cause).__name__)
                return Fault(said, may_be_billed=not unsent, no_contact=unsent)
            answer = {"error": error.body}  # An error event in the stream.
        answer = json.loads(self._without_key(json.dumps(answer)))
        return fault_in(answer, status, retry_after, slow=time.monotonic() - sent > SLOW_S) or answer

    def _without_key(self, text: str) -> str:
        # A placeholder such as "none" or "test" is no secret, and is likely to stand in code.
        return text.replace(self._key, "[key]") if len(self._key) >= 12 else text


async def _joined(chunks: AsyncIterable[object], on_chunk: Callable[[], None]) -> dict[str, Any]:
    """The completion that a stream's chunks add up to."""
    pieces: dict[str, list[str]] = defaultdict(list)
    usage: dict[str, Any] = {}
    ending, error, choice = "", None, None
    async for chunk in chunks:
        on_chunk()
        choice = next(iter(part(chunk, "choices", list)), None)
        delta = part(choice, "delta", dict)
        for field in ("content", "refusal", "reasoning", "reasoning_content"):
            pieces[field].append(part(delta, field, str))
        pieces["content"] += [part(piece, "text", str) for piece in part(delta, "content", list)]
        usage = part(chunk, "usage", dict) or usage
        ending = part(choice, "finish_reason", str) or ending
        error = part(choice, "error", dict) or error
    if not ending and (choice or not usage):  # A last chunk of usage alone ends a stream too.
        # The usage so far is not the bill, so it is left out.
        return {"error": "the stream ended before the reply did"}
    message = {field: "".join(texts) for field, texts in pieces.items()}
    return {"choices": [{"message": message, "finish_reason": ending, "error": error}], "usage": usage}


def _json_or_text(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return data[:600].decode(errors="replace")
