"""Builds a candidate ahead of its judge."""

import contextlib
import importlib.util
import json
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from ...schemas import Hardware, KernelgroveError, Problem, Verdict, VerifySettings
from ...schemas.python_source import NOT_PYTHON, compile_python
from ..locks import cpu_turn
from ..process.fork_server import ForkServer
from ..process.sandbox import Sandbox
from ..refusal import Refusal
from ..replies import defines_model_new
from ..toolchain import cpu_features, require_toolchain
from .compiler import Compiler
from .extension import Compiled, Extension
from .skew import can_race

_MOST_EXTENSIONS = 32


@dataclass(frozen=True)
class Build:
    """What a judge needs of a candidate besides its text. Picklable."""

    verdict: Verdict | None = None
    """Set when building settles it, and no judge is needed."""
    _compiled: dict[str, Compiled] = field(default_factory=dict)
    _seconds: float = 0.0
    _skewed: dict[str, Compiled] = field(default_factory=dict)
    cpu_flags: str = field(default_factory=cpu_features)
    """Of the machine that built it."""

    @property
    def header_free(self) -> dict[str, bytes]:
        """The libraries that load without PyTorch's headers or a compiler, by `sources_id`."""
        built = self._compiled.values()
        return {one.extension.sources_id: one.library for one in built if one.library and one.extension.header_free}


class Builder:
    """Compiles candidates in sandboxes, with no GPU in sight. Thread-safe."""

    def __init__(self) -> None:
        self._fork_server = ForkServer()
        self._compiler = Compiler(self._fork_server)

    def build(
        self, problem: Problem, code: str, hardware: Hardware, settings: VerifySettings, stock: bool = False
    ) -> Build:
        """Only what is certain becomes a verdict; the judge builds whatever is missing. `stock` takes no shortcut."""
        started = time.monotonic()
        compiled: dict[str, Compiled] = {}
        skewed: dict[str, Compiled] = {}
        verdict = None
        try:
            _check_text(code)
            require_toolchain(hardware.device)
            self._fork_server.require_confinement(settings.allow_unconfined)
            self._compile_all(problem, code, hardware, settings, stock, compiled)
            for key, one in compiled.items():
                if stock and one.library and can_race(one.extension):
                    skewed[key] = self._compiler.compile(one.extension, hardware, settings.build_timeout_s, "skewed")
        except Refusal as refusal:
            if refusal.status != "harness_error":
                verdict = Verdict(
                    status=refusal.status, detail=refusal.detail, seconds={"build": time.monotonic() - started}
                )
        except (KernelgroveError, OSError):
            pass  # This machine cannot build; the judge's may.
        return Build(verdict, compiled, time.monotonic() - started, skewed)

    def close(self) -> None:
        self._fork_server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _compile_all(
        self,
        problem: Problem,
        code: str,
        hardware: Hardware,
        settings: VerifySettings,
        stock: bool,
        compiled: dict[str, Compiled],
    ) -> None:
        """After a failure the candidate is imported again, since it may catch the error and build something else."""
        failures: dict[str, str] = {}
        while "load_inline" in code and len(compiled) < _MOST_EXTENSIONS:
            extensions, failed = self._discover(problem, code, hardware, failures, settings.timeout_s)
            if failed and extensions and extensions[-1].id in failures:
                raise Refusal("build_error", failures[extensions[-1].id])
            for extension in extensions:
                if extension.key(hardware) in compiled:
                    continue
                if hardware.device == "cuda" and not extension.header_free and not _torch_has_cuda():
                    return
                one = self._compiler.compile(
                    extension, hardware, settings.build_timeout_s, "stock" if stock else "quick"
                )
                if one.error is not None and (
                    "No such file or directory" in one.error or "cannot find -l" in one.error
                ):
                    return  # The judge's machine may have that header or library.
                compiled[extension.key(hardware)] = one
                if one.error is not None:
                    failures[extension.id] = one.error
                    break
            else:
                return

    def _discover(
        self, problem: Problem, code: str, hardware: Hardware, failures: dict[str, str], timeout_s: float
    ) -> tuple[list[Extension], bool]:
        """The extensions that the candidate asks for, and whether a known failure then ended it."""
        extensions: list[Extension] = []
        with (
            cpu_turn(alone=False),
            contextlib.closing(self._fork_server.spawn("verify.build.discovery:discover", Sandbox())) as child,
            contextlib.suppress(EOFError, OSError, ValueError, KeyError, TypeError),
        ):
            deadline = time.monotonic() + timeout_s
            child.channel.send((problem.code, code, hardware, set(failures)))
            while len(extensions) < _MOST_EXTENSIONS and child.channel.poll(max(0, deadline - time.monotonic())):
                message = json.loads(child.channel.recv_bytes(16 << 20))
                if "failed" in message:
                    return extensions, message["failed"] is True
                extensions.append(Extension(**message["extension"]))
        return extensions, False


def _check_text(code: str) -> None:
    if "ModelNew" in code:
        try:
            compile_python(code, "candidate.py")
        except NOT_PYTHON as error:
            raise Refusal("build_error", "".join(traceback.format_exception_only(error))) from None
    if not defines_model_new(code):
        raise Refusal("no_code", "there is no complete Python file that defines ModelNew")


def _torch_has_cuda() -> bool:
    torch = importlib.util.find_spec("torch")
    return torch is not None and Path(str(torch.origin)).with_name("lib").joinpath("libtorch_cuda.so").exists()
