"""Asks a referee in its lane's turn. It starts a new referee when needed, and asks again where that may help."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..schemas import Hardware, KernelgroveError, Problem, Qualification, Verdict, VerifySettings
from .build.extension import Entry
from .lanes import Lane, SharedDevice
from .process.fork_server import ForkServer
from .referee_process import RefereeProcess
from .refusal import IN_COMPANY, UnfitDistribution

_MOST_FOLDERS = _MOST_BANNED = 32
_CROWDED = re.compile(rf"out of memory|'s memory|{IN_COMPANY}|ALLOC_FAILED|CU(BLAS|DNN)_STATUS|find an engine")
_ALLOCATES = re.compile(r"cudaMalloc|cuMemAlloc")  # Few kernels check whether that worked.


class RefereeInLane:
    def __init__(
        self, fork_server: ForkServer, settings: VerifySettings, device: SharedDevice, hardware: Hardware | None
    ) -> None:
        self._fork_server, self._settings, self._hardware = fork_server, settings, hardware
        self.lane = Lane(device, self._unload)
        self.process: RefereeProcess | None = None
        self._folders: tuple[Path, ...] = ()
        self._banned: dict[str, frozenset[str]] = defaultdict(frozenset)

    def hardware(self) -> Hardware:
        if self._hardware is None:
            self._fork_server.require_confinement(self._settings.allow_unconfined)
            self._hardware = self.ask("hardware")
        return self._hardware

    def ask(self, method: str, *arguments: object) -> Any:
        with self.lane.call():
            self.process = self.process or RefereeProcess(
                self._fork_server, self.lane, self._settings, self._hardware, self._folders
            )
            try:
                return self.process.ask(method, *arguments)
            except BaseException:
                self._dismiss()
                raise

    def ask_about(self, problem: Problem, method: str, *arguments: object) -> Any:
        """A failure that other lanes may have caused, by taking memory or time, counts only if it recurs alone."""
        if not self.lane.has_company:
            return self._ask_without_unfit(problem, method, *arguments)
        try:
            if not _may_be_crowded(answer := self._ask_without_unfit(problem, method, *arguments), *arguments[:1]):
                return answer
        except KernelgroveError as error:
            if not _CROWDED.search(str(error)):
                raise
        self.lane.wants_all_memory = True
        try:
            with self.lane.call():
                self._unload()
                self.lane.wait_for_memory(1)
            return self._ask_without_unfit(problem, method, *arguments)
        finally:
            self.lane.wants_all_memory = False

    @contextlib.contextmanager
    def making_room(self) -> Iterator[None]:
        """For another program on the device, which gets the memory that the problem had."""
        with self.lane.call():
            share = self.lane.memory or 1
            self._unload()
            self.lane.wait_for_memory(share)
            try:
                yield
            finally:
                self.lane.try_memory(0)

    def close(self) -> None:
        with self.lane.call():
            self._dismiss()

    def _ask_without_unfit(self, problem: Problem, method: str, *arguments: object) -> Any:
        """A distribution that proves unfit is left out when the next referee tries."""
        if problem.folder and Path(problem.folder) not in self._folders:
            self._folders = (*self._folders[-_MOST_FOLDERS:], Path(problem.folder))
            self.close()  # A sandbox cannot be widened.
        while True:
            try:
                return self.ask(method, problem, self._banned[problem.id], *arguments)
            except UnfitDistribution as unfit:
                if str(unfit) in self._banned[problem.id] or len(self._banned[problem.id]) > _MOST_BANNED:
                    raise KernelgroveError(f"the reference breaks on {unfit} inputs") from None
                self._banned[problem.id] |= {str(unfit)}

    def _unload(self) -> None:
        """Within a call of this lane, which another lane's thread may have made."""
        try:
            if self.process is not None:
                self.process.ask("unload")
        except KernelgroveError:
            self._dismiss()
        self.lane.try_memory(0)

    def _dismiss(self) -> None:
        if self.process is not None:
            self.process.close()
            self.process = None
        self.lane.try_memory(0)


def _may_be_crowded(answer: object, entry: object = None) -> bool:
    if isinstance(answer, Qualification):
        return bool(_CROWDED.search(answer.reason or ""))
    if not isinstance(answer, Verdict) or answer.status == "verified":
        return False
    return bool(_CROWDED.search(answer.detail) or (isinstance(entry, Entry) and _ALLOCATES.search(entry.code)))
