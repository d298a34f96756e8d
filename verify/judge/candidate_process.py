"""The referee's handle on a candidate's process. The process is frozen whenever it is not being asked something."""

import time
from collections.abc import Callable

from ...schemas import VerifySettings
from ..build.extension import Compiled, Extension
from ..candidate.protocol import Answer, CallForward, Command, LoadCandidate
from ..process.channel import send_files
from ..refusal import IN_COMPANY, Refusal
from .owner import RemoteChild

_START_S = 120
_ANSWER_BYTES = 16 << 20
_MOST_BUILDS = 32
_MOST_TRACING_S = 120


class CandidateOutOfMemory(Refusal):
    """Its own fault only if it happens again when the referee holds as little as it can."""


class CandidateProcess:
    def __init__(self, child: RemoteChild, settings: VerifySettings) -> None:
        """The process has just been started, and gets ready on its own."""
        self._settings, self.child = settings, child
        self.child.channel.send(settings.device)
        self.containment: tuple[str, ...] | None = None
        self.call_limit_s = settings.timeout_s
        self.round_trip_ms = 0.0
        self.last_ms = 0.0
        """How long the last answer took by the referee's clock, which the candidate cannot reach."""
        self.lap_ms = 0.0
        """The part of that in which the candidate's own stopwatch ran."""
        self._lap_started: float | None = None
        self._deadline = 0.0
        self.build_seconds = 0.0
        self.compiled: list[Compiled] = []

    def is_starting(self) -> bool:
        return self.containment is None and not self.child.channel.poll()

    def wait_until_ready(self) -> None:
        if self.containment is not None:
            return
        try:
            self.containment = self._answer(_START_S).containment
            self.round_trip_ms = min(self._empty_round_trip() for _ in range(4))
        except Refusal as refusal:
            raise Refusal("harness_error", f"before any candidate was loaded, {refusal.detail}") from None

    def load(self, job: LoadCandidate, build: Callable[[Extension], Compiled]) -> None:
        self.wait_until_ready()
        self._build, self.compiled = build, list(job.compiled)
        self.ask(job)

    def ask(self, request: Command, file: int | None = None) -> Answer:
        # Importing and constructing are not calls, and may be slower than a short timeout for calls allows.
        timeout_s = self.call_limit_s if isinstance(request, CallForward) else max(self._settings.timeout_s, 30)
        started = time.perf_counter()
        self.lap_ms, self._lap_started = 0.0, None
        self.child.thaw()
        try:
            self.child.channel.send(request)
            if file is not None:
                send_files(self.child.channel, [file])
            answer = self._answer(timeout_s)
        except OSError:
            raise self._death() from None
        self.last_ms = (time.perf_counter() - started) * 1e3
        self.child.freeze()
        if answer.failure == "out_of_memory":
            raise CandidateOutOfMemory("runtime_error", answer.detail)
        if answer.failure is not None:
            raise Refusal(answer.failure, answer.detail)
        return answer

    def _answer(self, timeout_s: float) -> Answer:
        """Neither a build nor our own tracer counts against the candidate's time."""
        self._deadline, tracing_s = time.monotonic() + timeout_s, 0.0
        while (answer := self._receive(timeout_s)).wants is not None or answer.tracing_s > 0:
            if answer.wants is not None:
                self.child.channel.send(self._built(answer.wants))
                self._deadline = time.monotonic() + timeout_s
            elif (tracing_s := tracing_s + answer.tracing_s) < _MOST_TRACING_S:
                self._deadline += answer.tracing_s
        return answer

    def _empty_round_trip(self) -> float:
        self.ask(None)
        return self.lap_ms

    def _built(self, extension: Extension) -> Compiled:
        if len(self.compiled) >= _MOST_BUILDS:
            raise Refusal("build_error", f"it builds more than {_MOST_BUILDS} extensions")
        started = time.monotonic()
        self.compiled.append(self._build(extension))
        self.build_seconds += time.monotonic() - started
        return self.compiled[-1]

    def _receive(self, timeout_s: float) -> Answer:
        try:
            while not (message := self._next_message(timeout_s)):
                self._tick()
            return Answer.model_validate_json(message)
        except (EOFError, ConnectionError):
            raise self._death() from None
        except (ValueError, OSError):
            raise Refusal("tampered", "it wrote to the harness's own channel") from None

    def _tick(self) -> None:
        if self._lap_started is None:
            self._lap_started = time.perf_counter()
            self.child.channel.send_bytes(b"")
        elif not self.lap_ms:
            self.lap_ms = (time.perf_counter() - self._lap_started) * 1e3
        else:
            raise ValueError("a third tick")

    def _next_message(self, timeout_s: float) -> bytes:
        started = time.monotonic()
        while True:
            ready, now = self.child.channel.poll(min(timeout_s, 0.5)), time.monotonic()
            if ready and now < self._deadline + timeout_s:
                return self.child.channel.recv_bytes(_ANSWER_BYTES)
            if now - started > timeout_s + self._settings.build_timeout_s:
                raise Refusal("timeout", f"its own build took more than {self._settings.build_timeout_s:g} s")
            if self.child.is_compiling():  # Triton, or a build from files, inside the call.
                self._deadline = max(self._deadline, now + timeout_s)
            elif now >= self._deadline:
                self._deadline = now + self._still_owed_s(timeout_s)

    def _still_owed_s(self, timeout_s: float) -> float:
        """A call gets its whole time with the device to itself. Other lanes soon stop, to wait for their timings."""
        alone_s, overdue = self.child.seconds_alone(), f"it did not return within {timeout_s:g} s"
        if alone_s >= timeout_s:
            raise Refusal("timeout", overdue)
        if alone_s < timeout_s / 2:
            raise Refusal("timeout", f"{overdue}, {IN_COMPANY}")
        return timeout_s - alone_s

    def _death(self) -> Refusal:
        ending = self.child.ending()
        # SIGKILL with no limit passed comes from outside: the kernel's out-of-memory killer, or an operator.
        killed = ending is not None and ending.returncode == -9 and not ending.over_limit
        detail = f"its process {ending or 'closed its channel'}\n{self.child.output()[-800:]}".strip()
        return Refusal("harness_error" if killed else "runtime_error", detail)
