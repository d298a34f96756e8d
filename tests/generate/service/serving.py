"""A server on loopback, in a thread, with the stand-in judge."""

import contextlib
import itertools
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

import httpx2
from gated_standins import gated_tools
from kernelgrove.generate import ServiceSettings, Settings, serve
from kernelgrove.verify import VerifierClient
from standins import problem_code

PROBLEM, TOKEN = problem_code(1), "a-token"
_numbers = itertools.count()


def kernel(*marks, name="ModelNew"):
    """Each is new to the server."""
    return "".join(f"# {mark}\n" for mark in marks) + f"class {name}:\n    number = {next(_numbers)}\n"


@dataclass
class Served:
    url: str
    http: httpx2.Client
    client: VerifierClient
    diary: Path

    def post(self, code, problem=PROBLEM, **more):
        return self.http.post("/v1/verify", json={"problem": problem, "kernel": code, **more})

    def calls(self, kind):
        return sum(line.startswith(kind) for line in self.diary.read_text().splitlines()) if self.diary.exists() else 0

    def health(self):
        return self.http.get("/health").json()

    def metric(self, name):
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"kernelgrove_{name} "))


@contextlib.contextmanager
def serving(folder, out=None, device=None, **service):
    ready, diary = Future(), folder / "diary"
    settings = ServiceSettings(**{"port": 0, "token": TOKEN} | service)
    more = {"on_ready": ready.set_result, "tools": gated_tools(diary)}
    ended = ThreadPoolExecutor(1).submit(serve, Settings(device=device), settings, out, **more)
    wait([ready, ended], 120, FIRST_COMPLETED)
    running = ready.result(0) if ready.done() else ended.result(0)
    try:
        with (
            httpx2.Client(base_url=running.url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=120) as http,
            VerifierClient(running.url, TOKEN, deadline_s=120) as client,
        ):
            yield Served(running.url, http, client, diary)
    finally:
        running.stop()
        ended.result(60)
