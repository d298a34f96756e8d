"""Keeps one problem loaded on the device, and the calibrated trials of all that came before."""

import contextlib
import ctypes
import gc
import time
from pathlib import Path

import torch

from ...schemas import Problem, VerifySettings
from ...schemas.varying import varying_sizes
from ..refusal import Refusal, UnfitDistribution
from .hardware import release_memory
from .owner import Owner
from .qualify import check_verifiable
from .reference import Reference
from .sizes import SizedTrials

_SEEDS_TRIED = 3
_RETRY_FOR_S = 30
_ROUGHLY = 1.1  # One problem's peak differs a little from one load to the next.


class ProblemLoader:
    def __init__(self, settings: VerifySettings, memory_bytes: int, owner: Owner, folder: Path) -> None:
        self._settings, self._memory_bytes, self._owner, self._folder = settings, memory_bytes, owner, folder
        self._warm: SizedTrials | None = None
        self._calibrated: dict[str, SizedTrials] = {}

    def load(self, problem: Problem, banned: frozenset[str], qualified: bool) -> SizedTrials:
        """Only trials that can tell right from wrong are kept. Unlucky weights can make a problem constant."""
        if self._warm is not None and self._warm is self._calibrated.get(problem.id):
            return self._warm
        try:
            ranges = varying_sizes(problem.code)
        except ValueError as error:
            raise Refusal("unverifiable", str(error)) from None
        until = time.monotonic() + _RETRY_FOR_S
        for tries_left in reversed(range(_SEEDS_TRIED)):
            trials = self._calibrated.get(problem.id) or SizedTrials(ranges, banned)
            has_weights = False
            try:
                self._attach(problem, trials)
                has_weights = trials.usual.reference.has_weights
                if problem.id not in self._calibrated:
                    check_verifiable(trials, qualified)
                break
            except UnfitDistribution:
                raise  # On a poisoned device, freeing memory would fail too, and hide which distribution to ban.
            except BaseException as error:
                self.unload()
                if not (isinstance(error, Refusal) and has_weights and tries_left and time.monotonic() < until):
                    raise
        self._calibrated[problem.id] = trials
        return trials

    def drop(self, problem_id: str) -> None:
        """Forget a problem's seeds."""
        self.unload()
        self._calibrated.pop(problem_id, None)

    def unload(self) -> None:
        self._owner.settle()  # A candidate's process holds the arena until it is gone.
        if self._warm is not None:
            self._warm.detach()
            self._warm = None
        gc.collect()
        release_memory()
        self._owner.try_memory(0)
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)

    def _attach(self, problem: Problem, trials: SizedTrials) -> None:
        """How much memory a problem needs shows only once it is loaded. If other lanes have that, it starts over."""
        while True:
            self.unload()
            self._owner.wait_for_memory(reserved := trials.memory_share)
            if self._settings.device == "cuda":
                torch.cuda.reset_peak_memory_stats()
            self._warm = trials
            trials.attach(
                Reference(problem, self._settings, self._folder, trials.weights_seed, self._owner.give_way),
                self._memory_bytes,
            )
            if self._owner.try_memory(trials.memory_share) or trials.memory_share < _ROUGHLY * reserved:
                return
