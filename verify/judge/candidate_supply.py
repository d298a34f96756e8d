"""Starts the next candidate's process and ends the last one's in the background, since a CUDA context is slow."""

import contextlib
from collections.abc import Iterator

from ...schemas import VerifySettings
from ..device.arena import synchronize
from ..refusal import Refusal
from .candidate_process import CandidateProcess
from .owner import Owner, RemoteChild


class CandidateSupply:
    def __init__(self, owner: Owner, settings: VerifySettings) -> None:
        self._owner, self._settings = owner, settings
        self._current: CandidateProcess | None = None
        self._spare: CandidateProcess | None = None
        self._dying: list[RemoteChild] = []
        owner.settle = self.settle
        owner.is_starting = lambda: self._spare is not None and self._spare.is_starting()

    def next(self) -> CandidateProcess:
        self._current, self._spare = self._spare or self._start(), None
        return self._current

    def end_current(self) -> None:
        if self._current is not None:
            self._current.child.kill()
            self.bury()
            self._dying.append(self._current.child)
            self._current = None

    def start_spare(self) -> None:
        self._spare = self._spare or self._start()

    def bury(self) -> None:
        while self._dying:
            self._dying.pop().close()

    def settle(self) -> None:
        """Neither the last process, going, nor the next, coming, may disturb a timing."""
        synchronize(self._settings.device)
        self.bury()
        for candidate in filter(None, (self._current, self._spare)):
            with contextlib.suppress(Refusal):
                candidate.wait_until_ready()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """For timing. A candidate that fails may leave a kernel running, so it is gone before another lane's turn."""
        with self._owner.alone():
            try:
                yield
            except Refusal:
                self.end_current()
                self.bury()
                raise

    def _start(self) -> CandidateProcess:
        return CandidateProcess(self._owner.start_candidate(), self._settings)
