"""Tells `Provenance` when the candidate's own code runs, and measures its share of the time."""

import contextlib
import ctypes
import functools
import re
import time
import types
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils import cpp_extension

from ...schemas import KernelProfile
from ..refusal import Refusal
from .cupti import Cupti, KernelRun
from .poison import SharedMemoryPoison, poison_device_memory, poisoned_malloc
from .provenance import BUILT_IN, Provenance

_NAME_CHARACTERS = 120
_MOST_POISONINGS = 16
_MARKER, _ATEN = "spin_kernel", "at6native"
_HOLD_CYCLES = 10_000_000  # Some milliseconds, in which the host launches the call.


def own_libraries(scratch: Path) -> set[str]:
    """A candidate can write nowhere else, so what it has loaded from its scratch folder is what it built."""
    mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    return {path for path in mapped if path.startswith(f"{scratch}/")}


class CpuCode:
    """On the CPU, a kernel is a call into a library that the candidate built."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._provenance: Provenance | None = None
        self._seconds: dict[str, list[float]] = defaultdict(list)
        self._depth = 0
        self._hook_ctypes()
        self._hook_pybind()

    def load(self, code: str) -> None:
        """Nothing in the text matters on the CPU."""

    def constructing(self) -> contextlib.AbstractContextManager[None]:
        return poisoned_malloc()

    @contextlib.contextmanager
    def report_to(self, provenance: Provenance) -> Iterator[None]:
        self._provenance = provenance
        self._seconds.clear()
        provenance.hand_over("library")
        try:
            with self._hooked_operators(torch._ops.OpOverloadPacket), self._hooked_operators(torch._ops.OpOverload):
                yield
        finally:
            self._provenance = None

    def profile(self, call: Callable[[], Any], provenance: Provenance) -> list[KernelProfile]:
        with self.report_to(provenance):
            call()
        return [
            KernelProfile(name=name, own=own, calls=len(seconds), ms=max(0, sum(seconds)) * 1e3)
            for own, table in ((True, self._seconds), (False, provenance.operator_seconds))
            for name, seconds in table.items()
        ]

    def _run(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        provenance = self._provenance
        if provenance is None or self._depth:
            return function(*args, **kwargs)
        provenance.begins("own")
        in_operators, started = _total(provenance.operator_seconds), time.perf_counter()
        self._depth += 1
        try:
            with poisoned_malloc() if provenance.poisons else contextlib.nullcontext():
                return function(*args, **kwargs)
        finally:
            self._depth -= 1
            in_operators = _total(provenance.operator_seconds) - in_operators
            self._seconds[name].append(time.perf_counter() - started - in_operators)
            provenance.hand_over("library")

    def _hook_ctypes(self) -> None:
        stock_init = ctypes.CDLL.__init__

        def init(library: Any, name: Any, *args: Any, **kwargs: Any) -> None:
            stock_init(library, name, *args, **kwargs)
            if name and Path(name).resolve().is_relative_to(self._scratch):
                call = library._FuncPtr.__call__
                library._FuncPtr.__call__ = lambda function, *a: self._run(function.__name__, call, function, *a)

        mock.patch.object(ctypes.CDLL, "__init__", init).start()

    def _hook_pybind(self) -> None:
        stock_import = cpp_extension._import_module_from_library

        def hooked(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *args, **kwargs: self._run(name, function, *args, **kwargs)

        def import_library(*args: Any) -> Any:
            module = stock_import(*args)
            for name, value in list(getattr(module, "__dict__", {}).items()):
                if isinstance(value, types.BuiltinFunctionType):
                    setattr(module, name, functools.partial(self._run, name, value))
                elif isinstance(value, type):
                    for key, method in list(vars(value).items()):
                        if type(method).__name__ == "instancemethod" and key not in ("__init__", "__del__"):
                            setattr(value, key, hooked(key, method))
            return module

        mock.patch.object(cpp_extension, "_import_module_from_library", import_library).start()

    def _hooked_operators(self, kind: type) -> contextlib.AbstractContextManager[Any]:
        """For kernels that a library registers under `torch.ops`."""
        stock_call = kind.__call__
        has_library = functools.cache(lambda: bool(own_libraries(self._scratch)))

        def call(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
            if str(operator).partition(".")[0] in BUILT_IN or not has_library():
                return stock_call(operator, *args, **kwargs)
            return self._run(str(operator), stock_call, operator, *args, **kwargs)

        return mock.patch.object(kind, "__call__", call)


class CudaCode:
    """On CUDA, a kernel is the candidate's own if a library that it built holds it, or its text defines it."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._cupti = Cupti()
        self._cupti.attach_and_detach()  # The first time is slow.
        self._code = ""
        self._known: dict[str, bool] = {}
        self._graphs_hold_own = self._capturing = False
        self._provenance: Provenance | None = None
        self._poison_shared_memory, self._poisonings = SharedMemoryPoison(), 0

    def load(self, code: str) -> None:
        self._code = code

    @contextlib.contextmanager
    def constructing(self) -> Iterator[None]:
        """An import or a constructor may capture a graph, or allocate a workspace."""
        self._cupti.listen(self._heard, self._allocated)
        try:
            yield
        finally:
            self._cupti.stop_listening()

    @contextlib.contextmanager
    def report_to(self, provenance: Provenance) -> Iterator[None]:
        self._provenance, self._poisonings = provenance, 0
        try:
            with self.constructing():
                yield
        finally:
            self._provenance = None

    def profile(self, call: Callable[[], Any], provenance: Provenance) -> list[KernelProfile]:
        def between_markers() -> None:
            spin(_HOLD_CYCLES)
            call()
            spin(1)

        by_name, spin = defaultdict(list), torch.cuda._sleep
        for run in self._in_stream_order(self._cupti.record_kernels(between_markers)):
            by_name[run.symbol].append(run)
        return [
            KernelProfile(
                name=symbol,
                own=self._is_own(symbol),
                calls=len(runs),
                ms=sum(run.ms for run in runs),
                registers=runs[0].registers,
                shared_bytes=runs[0].shared_bytes,
            )
            for symbol, runs in by_name.items()
        ]

    def _in_stream_order(self, runs: list[KernelRun]) -> list[KernelRun]:
        """Those between the two markers. One on another stream must wait for the first, and the second for it."""
        markers = sorted((run for run in runs if _MARKER in run.symbol), key=lambda run: run.start_ns)
        if len(markers) < 2:
            raise Refusal("harness_error", "CUPTI recorded no kernel; is another profiler attached?")
        before, after = markers[0], markers[-1]
        for run in runs:
            early, late = run.start_ns < before.end_ns, run.end_ns > after.start_ns
            # A library's own streams are its own business.
            if run.stream != before.stream and (early or late) and (self._is_own(run.symbol) or _ATEN in run.symbol):
                fault = "does not wait for" if early else "is not waited for by"
                detail = f"{short_name(run.symbol)} runs on a stream that {fault} the current one"
                raise Refusal("incorrect", f"{detail}, so it would race with the caller's own kernels")
        return [run for run in runs if run is not before and run is not after]

    def _heard(self, call: str, symbol: str) -> None:
        provenance = self._provenance
        if "Capture" in call:
            self._capturing = "Begin" in call
            if provenance is not None:
                provenance.capturing = self._capturing
        elif self._capturing:
            self._graphs_hold_own = self._graphs_hold_own or self._is_own(symbol)
        elif provenance is not None and provenance.listening:
            own = self._graphs_hold_own if "Graph" in call else self._is_own(symbol)
            provenance.begins("own" if own else "library")
            if own and self._poisonings < _MOST_POISONINGS:
                self._poisonings += 1
                self._poison_shared_memory()

    def _allocated(self, address: int, size: int) -> None:
        if size and not self._capturing and (self._provenance is None or self._provenance.listening):
            poison_device_memory(address, size)

    def _is_own(self, symbol: str) -> bool:
        if symbol not in self._known:
            name = re.escape(short_name(symbol).partition("<")[0].rpartition("::")[2])
            defined = re.search(rf"\bdef\s+{name}\s*\(|__global__[^;{{]*\b{name}\s*\(", self._code)
            # Triton and NVRTC keep a kernel's plain name; a mangled one must be in a library.
            self._known[symbol] = bool(symbol) and (
                (defined is not None and not symbol.startswith("_Z"))
                or any(f"\0{symbol}\0".encode() in _read(path) for path in own_libraries(self._scratch))
            )
        return self._known[symbol]


def short_name(symbol: str) -> str:
    name = torch._C._demangle(symbol) if symbol.startswith("_Z") else symbol
    name = name.replace("(anonymous namespace)::", "").removeprefix("void ")
    return name.partition("(")[0][:_NAME_CHARACTERS]


def _total(seconds: dict[str, list[float]]) -> float:
    return sum(map(sum, seconds.values()))


@functools.cache
def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""
