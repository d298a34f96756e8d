"""The caller's handle on the referee. A problem's code runs there, so nothing that it says is unpickled."""

import contextlib
import itertools
import json
import time
from pathlib import Path
from typing import Any

import psutil
from pydantic import TypeAdapter

from ..schemas import Hardware, InputError, KernelgroveError, Qualification, Timing, Verdict, VerifySettings
from .build.compiler import Compiler
from .build.extension import Extension
from .lanes import Lane
from .locks import cpu_turn
from .process.channel import send_files
from .process.fork_server import Child, ForkServer
from .process.sandbox import Limits, Sandbox
from .refusal import DeviceTaken, Refusal, UnfitDistribution
from .toolchain import cache_folder

_MESSAGE_BYTES = 32 << 20
_MOST_CANDIDATES = 8
_FOR_A_CHILD = ("output", "ending", "is_compiling", "freeze", "thaw", "kill")
_WAITS = ("work", "work_alone", "wait_for_memory")
_ERRORS = {error.__name__: error for error in (InputError, DeviceTaken, UnfitDistribution)}
_RESULTS: dict[str, TypeAdapter[Any]] = {
    "hardware": TypeAdapter(Hardware),
    "qualify": TypeAdapter(Qualification),
    "judge": TypeAdapter(Verdict | None),
    "time_itself": TypeAdapter(Timing),
}


class RefereeProcess:
    """Starts the referee's candidates and builds for it. After any error it is to be closed."""

    def __init__(
        self,
        fork_server: ForkServer,
        lane: Lane,
        settings: VerifySettings,
        hardware: Hardware | None,
        folders: tuple[Path, ...],
    ) -> None:
        """It may read the `folders`, which hold problems and what lies beside them."""
        self._fork_server, self._lane, self._settings, self._hardware = fork_server, lane, settings, hardware
        self._compiler = Compiler(fork_server)
        self._candidates: dict[int, Child] = {}
        self._numbers = itertools.count()
        self._cpus = contextlib.ExitStack()
        compiled_baselines = cache_folder() / "baselines-1"
        compiled_baselines.mkdir(exist_ok=True)
        limits = Limits(memory_bytes=psutil.virtual_memory().total, output_bytes=1 << 30, scratch_bytes=1 << 38)
        sandbox = Sandbox(settings.device == "cuda", folders, (compiled_baselines,), limits=limits)
        self.child = fork_server.spawn("verify.judge.referee:main", sandbox)
        with contextlib.suppress(OSError):
            self.child.channel.send((settings, hardware, compiled_baselines))

    def ask(self, method: str, *arguments: object) -> Any:
        settings = self._settings
        patience_s = max(300, 10 * settings.timeout_s) + settings.build_timeout_s * (4 if method == "judge" else 0)
        deadline, channel = time.monotonic() + patience_s, self.child.channel
        try:
            channel.send((method, arguments))
            while time.monotonic() < deadline and channel.poll(deadline - time.monotonic()):
                message = json.loads(channel.recv_bytes(_MESSAGE_BYTES))
                if "error" in message:
                    raise _ERRORS.get(message["error"], KernelgroveError)(str(message["text"]))
                if "result" in message:
                    result = _RESULTS[method].validate_python(message["result"]) if method in _RESULTS else None
                    self._hardware = result if method == "hardware" else self._hardware
                    return result
                started = time.monotonic()
                self._serve(message["service"], *message["arguments"])
                if message["service"] in _WAITS:
                    deadline += time.monotonic() - started
        except (EOFError, OSError):
            raise KernelgroveError(f"the reference's process {self.child.ending() or 'was lost'}") from None
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise KernelgroveError(
                f"the reference's process sent a message that makes no sense: {error!r:.200}"
            ) from None
        raise KernelgroveError(f"the reference's process gave no answer for {patience_s:g} s")

    def close(self) -> None:
        children = [self.child, *self._candidates.values()]
        for child in children:
            child.kill()
        for child in children:
            child.close()
        self._cpus.close()

    def _serve(self, service: str, *arguments: Any) -> None:
        channel = self.child.channel
        try:
            if service == "start" and len(self._candidates) < _MOST_CANDIDATES:
                child = self._fork_server.spawn(
                    "verify.candidate.worker:main", Sandbox(self._settings.device == "cuda")
                )
                self._candidates[number := next(self._numbers)] = child
                channel.send(number)
                send_files(channel, [child.channel.fileno()])
                child.channel.close()
            else:
                channel.send(self._answer(service, *arguments))
        except (Refusal, KernelgroveError) as error:
            channel.send(error)

    def _answer(self, service: str, *arguments: Any) -> object:
        if service in _FOR_A_CHILD:
            return getattr(self._candidates[arguments[0]], service)()
        if service == "compile" and self._hardware:
            extension, timeout_s = Extension(**arguments[0]), self._settings.build_timeout_s
            with self._lane.resting():
                return self._compiler.compile(extension, self._hardware, timeout_s, arguments[1])
        if service in ("is_in_the_way", "seconds_alone"):
            return getattr(self._lane, service)()
        if service == "has_company":
            return self._lane.has_company
        if service == "try_memory":
            return self._lane.try_memory(float(arguments[0]))
        if service == "close":
            self._candidates.pop(arguments[0]).close()
        elif service == "wait_for_memory":
            self._lane.wait_for_memory(float(arguments[0]))
        elif service == "work":
            self._cpus.close()
            self._lane.work()
        elif service == "work_alone":
            self._lane.work_alone()
            if self._settings.device == "cpu":
                self._cpus.enter_context(cpu_turn(alone=True))
        else:
            raise ValueError(service)
        return None
