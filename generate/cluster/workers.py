"""The actors that build and judge. They hold nothing that matters, so a dead one is simply replaced."""

import os
import threading
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ... import verify
from ...schemas import Device, KernelgroveError, Problem, Verdict, VerifySettings
from .. import problems
from .connect import restore_home


@dataclass(frozen=True)
class Tools:
    """What the actors work with. Tests and benchmarks put stand-ins here."""

    verifier: Callable[[VerifySettings], Any] = verify.Verifier
    builder: Callable[[], Any] = verify.Builder
    require_toolchain: Callable[[Device], object] = verify.require_toolchain
    gpu_count: Callable[[], int] = verify.gpu_count
    with_graphs: Callable[[Sequence[Problem], threading.Event, bool], list[Problem]] = problems.with_graphs


class Worker:
    """Holds a Verifier for each lane, or one Builder. Errors are returned, since Ray would wrap raised ones."""

    def __init__(self) -> None:
        restore_home()
        self._lanes: list[Any] = []

    def open_judge(self, tools: Tools, settings: VerifySettings) -> Any:
        def start() -> Any:
            tools.require_toolchain(settings.device)
            first = tools.verifier(settings)
            self._lanes = [first, *(first.another_lane() for _ in range(first.lanes - 1))]
            return first.hardware(), len(self._lanes)

        return _outcome(start)

    def open_builder(self, tools: Tools, device: Device) -> Any:
        def start() -> None:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
            if device == "cuda":
                os.nice(5)  # A judge's launches go before compilers. On a CPU the two take turns anyway.
            tools.require_toolchain(device)
            self._lanes = [tools.builder()]

        return _outcome(start)

    def close(self) -> None:
        for tool in self._lanes:
            tool.close()

    def call(self, work: Callable[[Any], Any], lane: int = 0) -> Any:
        def do() -> Any:
            tool = self._lanes[lane]
            result = work(tool)
            if isinstance(result, Verdict) and result.status == "unverifiable":
                # A Verifier remembers that finding, so only a new one makes the next try a real one.
                tool.close()
                self._lanes[lane] = tool.another_lane()
            return result

        return _outcome(do)


def _outcome(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except KernelgroveError as error:
        return error
    except Exception as error:
        return unexpected(error)


def unexpected(error: Exception) -> KernelgroveError:
    """One line that any process can unpickle, and that says where to look."""
    places = [
        f" ({os.path.basename(frame.filename)}:{frame.lineno})" for frame in traceback.extract_tb(error.__traceback__)
    ]
    return KernelgroveError(f"{type(error).__name__}: {error}{''.join(places[-1:])}")
