"""Builds one extension in a sandbox, through a cache that survives concurrent and killed builds."""

import contextlib
import os
import pickle
import shutil
from pathlib import Path

from ...schemas import Hardware, Status, content_id
from ..locks import cpu_turn, locked
from ..process.fork_server import Child, ForkServer
from ..process.sandbox import Sandbox
from ..refusal import Refusal
from ..toolchain import cache_folder, cpu_features, has_python_headers, toolchain_id
from .diagnostics import first_errors, is_machine_fault, speed_notes, spill_bytes
from .extension import Compiled, Extension, Variant
from .pruning import BUILDS, HEADERS, cache_limit_bytes, mark_used, prune
from .shortcuts import PRECOMPILED_HEADER, precompilable_flags, shadow_headers
from .skew import skewed

_LIBRARY_BYTES = 512 << 20
_LOG_BYTES = 8 << 20


class Compiler:
    def __init__(self, fork_server: ForkServer) -> None:
        self._fork_server = fork_server
        self._cache, self._cache_bytes = cache_folder(), cache_limit_bytes()

    def compile(self, extension: Extension, hardware: Hardware, timeout_s: float, variant: Variant) -> Compiled:
        if variant == "skewed":
            twin = self.compile(skewed(extension), hardware, timeout_s, "quick")
            return twin.model_copy(update={"extension": extension})
        stock = variant == "stock" and not extension.header_free  # That form takes no shortcut.
        key = content_id(extension.key(hardware), stock)
        entry = self._cache / BUILDS / key[:2] / key
        entry.parent.mkdir(parents=True, exist_ok=True)
        mark_used(entry)
        mark_used(entry.with_suffix(".lock"))
        with locked(entry.with_suffix(".lock")):
            with contextlib.suppress(FileNotFoundError, EOFError, pickle.UnpicklingError):
                return Compiled(extension=extension, **pickle.loads(entry.read_bytes()))
            with cpu_turn(alone=False):
                compiled = self._compile(extension, hardware, timeout_s, stock)
            # A complaint may be about a header that gets installed later, so only libraries are kept.
            if compiled.library:
                with contextlib.suppress(OSError):
                    entry.with_suffix(".part").write_bytes(pickle.dumps(compiled.model_dump(exclude={"extension"})))
                    os.replace(entry.with_suffix(".part"), entry)
        prune(self._cache, self._cache_bytes)
        return compiled

    def _compile(self, extension: Extension, hardware: Hardware, timeout_s: float, stock: bool) -> Compiled:
        if not extension.no_implicit_headers and not has_python_headers():
            raise Refusal("harness_error", "Python.h is missing: install Python's development headers (python3-dev)")
        header = None if stock else self._precompiled_header(extension, hardware, timeout_s)
        sandbox = Sandbox(readable=(header,) if header else ())
        with contextlib.closing(self._fork_server.spawn("verify.build.jobs:compile_extension", sandbox)) as child:
            library = _ask(child, (extension, hardware, not stock, header), timeout_s)
            log = child.output(_LOG_BYTES)
        if library:
            return Compiled(extension=extension, library=library, spill_bytes=spill_bytes(log), notes=speed_notes(log))
        if is_machine_fault(log):
            raise Refusal(
                "harness_error",
                f"this machine lacks memory, disk or the CUDA runtime for the build:\n{first_errors(log)}",
            )
        return Compiled(extension=extension, error=first_errors(log))

    def _precompiled_header(self, extension: Extension, hardware: Hardware, timeout_s: float) -> Path | None:
        """Made by the first build that wants it; the others wait, which is quicker than going without."""
        flags = precompilable_flags(extension)
        if flags is None:
            return None
        with_cuda = bool(extension.cuda_sources or extension.with_cuda)
        key = content_id(toolchain_id(hardware.device), cpu_features(), flags, with_cuda, PRECOMPILED_HEADER)
        folder = self._cache / HEADERS / key
        header = folder / "torch/extension.h.gch"
        header.parent.mkdir(parents=True, exist_ok=True)
        mark_used(folder)
        with contextlib.suppress(OSError, Refusal), locked(folder / "lock"):
            if not header.exists():
                with contextlib.closing(
                    self._fork_server.spawn("verify.build.jobs:precompile_header", Sandbox())
                ) as child:
                    _ask(child, (flags, with_cuda, hardware), timeout_s)
                    shutil.move(child.scratch / "main.o", header.with_suffix(".part"))
                # A second #include of it looks for the plain header beside the precompiled one.
                shadow_headers(folder, PRECOMPILED_HEADER)
                os.replace(header.with_suffix(".part"), header)
        return folder if header.exists() else None


def _ask(child: Child, job: object, timeout_s: float) -> bytes:
    try:
        child.channel.send(job)
        if not child.channel.poll(timeout_s):
            raise Refusal("timeout", f"the build took more than {timeout_s:g} s")
        return child.channel.recv_bytes(_LIBRARY_BYTES)
    except (EOFError, OSError):
        ending = child.ending()
        status: Status = "build_error" if ending and ending.over_limit else "harness_error"
        raise Refusal(status, f"the build {ending or 'was lost'}\n{child.output()}") from None
