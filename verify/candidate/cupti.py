"""Hears of every kernel launch in this process, through the CUPTI library that PyTorch loads."""

import ctypes
import re
import struct
import threading
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

_DRIVER_API, _RUNTIME_API = 1, 2
_CONCURRENT_KERNEL = 10
_BUFFER_BYTES = 1 << 20
_HEARD = re.compile(rb"Launch(Cooperative)?Kernel|GraphLaunch|Stream(Begin|End)Capture")
_ALLOCATES = re.compile(rb"^(cudaMalloc(_v\d+)?|cuMemAlloc(_v2)?)$")
# The start of CUpti_ActivityKernel since CUDA 9: registers, start, end, stream, both kinds of shared memory, name.
_KERNEL_RECORD = struct.Struct("=6xH8xQQ16xI24xii20xQ")


class _CallbackData(ctypes.Structure):
    _fields_ = (
        ("is_exit", c_int),
        ("function", c_char_p),
        ("parameters", c_void_p),
        ("result", c_void_p),
        ("symbol", c_char_p),
    )


@dataclass(frozen=True)
class KernelRun:
    symbol: str
    start_ns: int
    end_ns: int
    stream: int
    registers: int
    shared_bytes: int

    @property
    def ms(self) -> float:
        return (self.end_ns - self.start_ns) / 1e6


class Cupti:
    def __init__(self) -> None:
        mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
        fallback = f"libcupti.so.{str(torch.version.cuda).partition('.')[0]}"
        self._library = ctypes.CDLL(next((path for path in mapped if "libcupti.so" in path), fallback))
        self._subscriber: c_void_p | None = None
        self._calls = [(domain, call) for domain in (_DRIVER_API, _RUNTIME_API) for call in self._launches(domain)]
        self._local = threading.local()
        self._callback = CFUNCTYPE(None, c_void_p, c_int, c_uint32, POINTER(_CallbackData))(self._called)

    def listen(self, heard: Callable[[str, str], None], allocated: Callable[[int, int], None]) -> None:
        """`heard` gets the names of the CUDA call and the kernel before a launch; `allocated`, address and size."""
        self._heard, self._allocated = heard, allocated
        if self._subscriber is None:
            self._subscriber = c_void_p()
            self._check("cuptiSubscribe", byref(self._subscriber), self._callback, None)
            for domain, call in self._calls:
                self._library.cuptiEnableCallback(1, self._subscriber, domain, call)

    def stop_listening(self) -> None:
        if self._subscriber is not None:
            self._check("cuptiUnsubscribe", self._subscriber)
            self._subscriber = None

    def attach_and_detach(self) -> None:
        """A process that CUPTI has once listened to launches a little slower, so PyTorch's must be one too."""
        self.listen(lambda call, kernel: None, lambda address, size: None)
        torch.zeros(1, device="cuda")
        self.stop_listening()

    def record_kernels(self, call: Callable[[], Any]) -> list[KernelRun]:
        runs: list[KernelRun] = []
        buffers = []

        def lend(address: Any, size: Any, most_records: Any) -> None:
            buffers.append((ctypes.c_uint64 * (_BUFFER_BYTES // 8))())
            address[0], size[0], most_records[0] = ctypes.addressof(buffers[-1]), _BUFFER_BYTES, 0

        def take_back(context: int, stream: int, address: int, size: int, filled: int) -> None:
            record = c_void_p()
            while self._library.cuptiActivityGetNextRecord(c_void_p(address), c_size_t(filled), byref(record)) == 0:
                data = ctypes.string_at(record, 4)
                if struct.unpack("I", data)[0] == _CONCURRENT_KERNEL:
                    fields = _KERNEL_RECORD.unpack(ctypes.string_at(record, _KERNEL_RECORD.size))
                    registers, start, end, queue, static, dynamic, name = fields
                    symbol = ctypes.string_at(name).decode()
                    runs.append(KernelRun(symbol, start, end, queue, registers, static + dynamic))

        self._buffer_callbacks = (
            CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))(lend),
            CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)(take_back),
            buffers,
        )
        self._check("cuptiActivityRegisterCallbacks", *self._buffer_callbacks[:2])
        self._check("cuptiActivityEnable", _CONCURRENT_KERNEL)
        try:
            call()
            torch.cuda.synchronize()
        finally:
            self._library.cuptiActivityFlushAll(1)
            self._library.cuptiActivityDisable(_CONCURRENT_KERNEL)
        return runs

    def _launches(self, domain: int) -> list[int]:
        name = c_char_p()
        return [
            call
            for call in range(1, 1200)
            if self._library.cuptiGetCallbackName(domain, call, byref(name)) == 0
            and (_HEARD.search(name.value or b"") or _ALLOCATES.match(name.value or b""))
        ]

    def _called(self, _: object, domain: int, call: int, pointer: Any) -> None:
        """A runtime call is heard again as the driver call inside it; only the outermost is passed on."""
        data, depth = pointer.contents, getattr(self._local, "depth", 0)
        allocates = _ALLOCATES.match(data.function)
        if data.is_exit:
            if allocates and depth == 1 and c_int.from_address(data.result).value == 0:
                place, size = (ctypes.c_uint64 * 2).from_address(data.parameters)
                self._allocated(ctypes.c_uint64.from_address(place).value, size)
            self._local.depth = max(0, depth - 1)
            return
        self._local.depth = depth + 1
        if depth == 0 and not allocates:
            function = data.function.decode()
            self._heard(function, (data.symbol or b"").decode() if "Kernel" in function else "")

    def _check(self, name: str, *arguments: object) -> None:
        if code := getattr(self._library, name)(*arguments):
            raise RuntimeError(f"{name} failed with CUPTI error {code}; is another profiler attached?")
