"""Learns what a candidate builds, in a sandbox that sees no GPU."""

import ctypes
import json
import os
from typing import Any
from unittest import mock

import torch
from torch.utils import cpp_extension

from ...schemas import Hardware
from ..device.instantiating import instantiate
from ..process.supervisor import Context
from .extension import Extension
from .intercept import BUILD_FAILED, aim_at, import_source, intercept, is_build_failure

_NOT_BUILT = "not-built-yet.so"


class _NeedsTheJudge(BaseException):
    """Ends discovery, past any `except Exception` of the candidate's."""


def discover(context: Context) -> None:
    """Import a candidate only to learn what it builds. Extensions that are known to fail, fail here too."""
    os.nice(5)
    problem_code, code, hardware, failures = context.channel.recv()
    found: list[Extension] = []

    def tell(message: dict[str, Any]) -> None:
        context.channel.send_bytes(json.dumps(message).encode())

    def load(extension: Extension) -> Any:
        found.append(extension)
        tell({"extension": extension.model_dump()})
        if extension.id in failures:
            raise RuntimeError(f"{BUILD_FAILED} '{extension.name}'")
        return mock.MagicMock() if extension.is_python_module else _NOT_BUILT

    _pretend(hardware)
    intercept(load, otherwise=mock.Mock(side_effect=_NeedsTheJudge))
    try:
        candidate = import_source(code, context.scratch / "candidate.py")
        if len(found) < code.count("load_inline("):
            with torch.device("meta"):
                problem = import_source(problem_code, context.scratch / "problem.py")
                instantiate(candidate.ModelNew, problem.get_init_inputs())
    except BaseException as error:
        tell({"failed": bool(found) and found[-1].id in failures and is_build_failure(error)})
    else:
        tell({"failed": False})


def _pretend(hardware: Hardware) -> None:
    """Answer the questions that a candidate asks before it builds as the judge's process would."""
    aim_at(hardware)
    real_library = ctypes.CDLL

    def library(name: str, *args: Any, **kwargs: Any) -> Any:
        return mock.MagicMock() if str(name) == _NOT_BUILT else real_library(name, *args, **kwargs)

    mock.patch.object(ctypes, "CDLL", library).start()
    mock.patch.object(cpp_extension, "load", side_effect=_NeedsTheJudge).start()
    if hardware.device == "cuda":
        capability = tuple(map(int, hardware.arch.split(".")))
        mock.patch.object(torch.cuda, "is_available", return_value=True).start()
        mock.patch.object(torch.cuda, "get_device_capability", return_value=capability).start()
        mock.patch.object(torch.cuda, "_lazy_init", side_effect=_NeedsTheJudge).start()
