"""Asks a `kernelgrove serve` for verdicts. It needs neither torch nor a compiler."""

import logging
import os
import random
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import httpx2
from pydantic import ValidationError

from ..schemas import InputError, Verdict
from .scoring import assess
from .wire import MOST_CHARACTERS, TOKEN_VARIABLE, URL_VARIABLE, Assessment, Rules, VerifyRequest

AT_ONCE = 64
_CONNECT_S = 10.0
_LONGEST_PAUSE_S = 15.0
_ANSWER_S = 5.0  # For the server's own word on a passed deadline to arrive.


class VerifierClient:
    """Thread-safe. It waits out a full queue or a restart, and answers "no label" once `deadline_s` has passed.

    The defaults of `url` and `token` are $KERNELGROVE_URL and $KERNELGROVE_TOKEN. A refusal that waiting cannot mend,
    such as a wrong token, raises `InputError`.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, deadline_s: float = 900.0, author: str = "rollout"
    ) -> None:
        url, token = url or os.environ.get(URL_VARIABLE, ""), (token or os.environ.get(TOKEN_VARIABLE, "")).strip()
        if not url.startswith(("http://", "https://")):
            raise InputError(f"give the server's address, such as http://127.0.0.1:8000, as url= or ${URL_VARIABLE}")
        if not token:
            raise InputError(f"give the token of `kernelgrove serve` as token= or ${TOKEN_VARIABLE}")
        self._deadline_s, self._author = deadline_s, author
        self._http = httpx2.Client(
            base_url=url, headers={"Authorization": f"Bearer {token}"}, limits=httpx2.Limits(max_connections=None)
        )

    def verify(self, problem: str, kernel: str, rules: Rules | None = None, name: str = "") -> Assessment:
        """`problem` is the reference's code, and `kernel` a candidate's code or a model's whole reply."""
        if max(len(problem), len(kernel)) > MOST_CHARACTERS:
            return _no_label(f"the problem or the kernel has more than {MOST_CHARACTERS:,} characters")
        request = VerifyRequest(
            problem=problem, kernel=kernel, rules=rules or Rules(), name=name[:200], author=self._author
        )
        deadline, pause_s, trouble = time.monotonic() + self._deadline_s, 0.25, ""
        while (left_s := deadline - time.monotonic()) > 0:
            wait_s = pause_s
            try:
                response = self._http.post(
                    "/v1/verify",
                    json=request.model_dump() | {"deadline_s": left_s},
                    timeout=httpx2.Timeout(left_s + _ANSWER_S, connect=min(left_s, _CONNECT_S)),
                )
            except httpx2.TransportError as error:
                if not trouble:
                    logging.getLogger("kernelgrove").warning("The verifier does not answer (%r); trying again.", error)
                trouble = repr(error)
            else:
                if response.status_code != 429 and response.status_code < 500:
                    return _read(response)
                trouble = f"{response.status_code} {response.text[:200]}"
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    wait_s = int(asked)
            # Ranks that were turned away together must not come back together.
            time.sleep(max(0, min(wait_s * random.uniform(1, 1.5), deadline - time.monotonic())))
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        return _no_label(f"the server gave no verdict in {self._deadline_s:g} s: {trouble}")

    def verify_many(self, jobs: Iterable[tuple[str, str] | tuple[str, str, Rules, str]]) -> list[Assessment]:
        """Each job holds the arguments of `verify`. They are sent side by side, and answered in order."""
        threads = ThreadPoolExecutor(AT_ONCE)
        try:
            return list(threads.map(lambda job: self.verify(*job), jobs))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _read(response: httpx2.Response) -> Assessment:
    if response.status_code == 413:
        return _no_label("the request is larger than the server accepts")
    if response.status_code != 200:
        raise InputError(f"the server refused with status {response.status_code}: {response.text[:500]}")
    try:
        return Assessment.model_validate_json(response.content)
    except ValidationError:
        raise InputError("the server's answer is no verdict: is it `kernelgrove serve`, of this release?") from None


def _no_label(why: str) -> Assessment:
    return assess(Verdict(status="harness_error", detail=why))
