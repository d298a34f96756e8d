"""Models behind an OpenAI-compatible endpoint. Only the driver talks to them, so keys stay on its machine."""

import asyncio
import json
import os
import random
import re
import time
from typing import Any
from urllib.parse import urlsplit

import openai

from ....schemas import InputError, KernelgroveError, Paused, Reply, Request
from ...driver.indexed_log import IndexedLog
from .body import request_body
from .budget import SHORTEST_REPLY, Budget, Claim, Pace
from .replies import REJECTED, read_completion, rejection
from .settings import RequestSettings

TRIES = 16  # About ten minutes of backing off.
TRIES_BEFORE_CONTACT = 3
FIRST_DELAY_S = 0.5
LONGEST_DELAY_S = 60.0
NO_QUOTA = re.compile(r"insufficient.(quota|balance|credit)|credit balance|billing.hard.limit", re.IGNORECASE)
NO_MODEL = re.compile(r"model.{0,200}(not.found|not exist|not a valid)|(unknown|invalid).model", re.IGNORECASE)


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
            self.client = openai.AsyncOpenAI(
                api_key=self._key or "none",
                base_url=url,
                max_retries=0,
                timeout=openai.Timeout(settings.request_timeout, connect=10.0),
            )
        except Exception as error:
            raise InputError(f"the endpoint of {model} is not a URL: {error}") from None
        parts = urlsplit(str(self.client.base_url))
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        self.limit_field: str = own.limit_field or "max_tokens"
        self.refused: set[str] = set()
        self.reached = False

    def without_key(self, text: str) -> str:
        # A placeholder such as "none" or "test" is no secret, and is likely to stand in code.
        return text.replace(self._key, "[key]") if len(self._key) >= 12 else text

    def adapt(self, body: dict[str, Any], complaint: str) -> bool:
        """Whether the complaint is about a field that can be renamed or left out."""
        if "max_tokens" in body and re.search(r"unsupported.*max_tokens|use .?max_completion_tokens", complaint, re.I):
            self.limit_field = "max_completion_tokens"
            return True
        fields = {field for field in ("seed", "temperature") if field in body and field in complaint}
        self.refused |= fields
        return bool(fields)


class Endpoint:
    def __init__(self, settings: RequestSettings, log: IndexedLog) -> None:
        self._settings, self._log = settings, log
        self._servers = {model: Server(settings, model) for model in settings.model_names}
        self._budget = Budget(settings, log.tally.tokens, log.tally.cost or 0.0)
        self._pace = Pace(settings)
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._halt: asyncio.Future[KernelgroveError] = asyncio.get_running_loop().create_future()

    async def answer(self, request: Request) -> Reply:
        asked = time.monotonic()
        async with self._slots:
            claim, reply = await self._budget.claim(request), None
            try:
                self._check_halt()
                await self._log.keep(request)
                reply = await self._send(request, claim, asked)
                return await self._log.keep(reply)
            except KernelgroveError as error:
                self.halt(error)
                raise
            finally:
                self._budget.release(claim, reply)

    def halt(self, error: KernelgroveError) -> None:
        """Sends nothing more. Replies that are on their way are still logged."""
        if not self._halt.done():
            self._halt.set_result(error)

    async def close(self) -> None:
        for server in self._servers.values():
            await server.client.close()

    async def _send(self, request: Request, claim: Claim, asked: float) -> Reply:
        server, model = self._servers[request.model], self._settings.of_model(request.model)
        reply_tokens, failures = claim.reply_tokens, 0
        while True:
            await self._unless_halted(self._pace.wait(claim))
            body = request_body(request, self._settings, server.limit_field, reply_tokens)
            body = {field: value for field, value in body.items() if field not in server.refused}
            delay = min(LONGEST_DELAY_S, FIRST_DELAY_S * 2**failures) * random.uniform(0.75, 1.25)
            try:
                # The raw body, since the client's own types promise fields that servers leave out.
                response = await server.client.chat.completions.with_raw_response.create(
                    model=body["model"], messages=body["messages"], extra_body=body
                )
                completion = json.loads(server.without_key(response.text))
                if not isinstance(completion, dict) or not completion.keys() & {"choices", "usage"}:
                    raise ValueError(str(completion)[:200])
                server.reached = True
                return read_completion(completion, request, model, time.monotonic() - asked)
            except openai.APIStatusError as error:
                code, trouble = error.status_code, server.without_key(_message(error))
                _raise_if_fatal(server, request.model, code, f"{error.code} {trouble}", trouble)
                server.reached = True
                if code in (400, 413, 422):
                    if server.adapt(body, trouble):
                        continue
                    too_long = code == 413 or REJECTED.search(f"{error.code} {trouble}")
                    if reply_tokens >= 2 * SHORTEST_REPLY and re.search(r"max_\w*tokens|in the completion", trouble):
                        reply_tokens //= 2
                        continue
                    if too_long:
                        return rejection(request, model, trouble)
                if code < 500 and code not in (408, 409, 429):
                    raise InputError(f"{server.name} refuses our requests ({code}): {trouble}") from None
                if re.fullmatch(r"\d+(\.\d+)?", after := error.response.headers.get("retry-after", "")):
                    self._pace.hold_off(min(float(after), 10 * LONGEST_DELAY_S))
                trouble = f"{code}: {trouble}"
            except openai.APIConnectionError as error:
                trouble = server.without_key(str(error.__cause__ or "") or error.message)
            except ValueError as error:
                trouble = f"its answer is no chat completion: {error}"
            failures += 1
            if not server.reached and failures >= TRIES_BEFORE_CONTACT:
                raise InputError(f"cannot reach a model at {server.name} ({trouble}). Check --base-url")
            if failures >= TRIES:
                raise Paused(f"{server.name} failed {TRIES} times in a row ({trouble}). The same command goes on")
            await self._unless_halted(asyncio.sleep(delay))

    async def _unless_halted(self, wait: Any) -> None:
        waiting = asyncio.ensure_future(wait)
        try:
            await asyncio.wait([waiting, self._halt], return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()
        self._check_halt()

    def _check_halt(self) -> None:
        if self._halt.done():
            error = self._halt.result()
            raise type(error)(str(error))


def _message(error: openai.APIStatusError) -> str:
    message = error.body.get("message") if isinstance(error.body, dict) else None
    return " ".join(str(message or error.body or error.message).split())[:500]


def _raise_if_fatal(server: Server, model: str, code: int, clues: str, said: str) -> None:
    if code == 402 or NO_QUOTA.search(clues):
        raise Paused(f"the quota at {server.name} is spent ({said}). Add to it, then run the same command again")
    if code == 401 or (code == 403 and not REJECTED.search(clues)):
        raise InputError(f"{server.name} refuses the key in {server.key_name} ({said}). Mend it, then run again")
    if code == 404 or (code < 500 and NO_MODEL.search(clues)):
        raise InputError(
            f"{server.name} does not know the model {model} ({said}). Check --model, and that --base-url ends in /v1"
        )
