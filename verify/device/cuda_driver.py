"""The few CUDA driver calls that PyTorch does not offer, or that a candidate could patch there."""

import ctypes
import functools
import struct
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import torch

_OUT_OF_MEMORY = 2
_POSIX_FILE = 1
_DEVICE_0 = struct.pack("ii", 1, 0)
_SHAREABLE = struct.pack("ii", 1, _POSIX_FILE) + _DEVICE_0 + bytes(16)


@functools.cache
def _library() -> ctypes.CDLL:
    torch.zeros(1, device="cuda")  # Makes PyTorch's context current.
    return ctypes.CDLL("libcuda.so.1")


def has(name: str) -> bool:
    return hasattr(_library(), name)


def function(name: str) -> Callable[..., None]:
    raw, describe = getattr(_library(), name), _library().cuGetErrorString

    def checked(*arguments: object) -> None:
        if code := raw(*arguments):
            text = ctypes.c_char_p()
            describe(code, byref(text))
            kind = torch.OutOfMemoryError if code == _OUT_OF_MEMORY else RuntimeError
            raise kind(f"CUDA error: {(text.value or b'unknown').decode()}")

    return checked


class SharedAllocation:
    """Device memory that another process can map, given its file descriptor, without seeing any of our other memory."""

    def __init__(self, size: int, file: int | None) -> None:
        step, handle, address = c_size_t(), c_uint64(), c_uint64()
        function("cuMemGetAllocationGranularity")(byref(step), _SHAREABLE, 0)
        self._size = c_size_t(-(-size // step.value) * step.value)
        if file is None:
            exported = c_int()
            function("cuMemCreate")(byref(handle), self._size, _SHAREABLE, c_uint64(0))
            function("cuMemExportToShareableHandle")(byref(exported), handle, _POSIX_FILE, c_uint64(0))
            file = exported.value
        else:
            function("cuMemImportFromShareableHandle")(byref(handle), c_void_p(file), _POSIX_FILE)
        function("cuMemAddressReserve")(byref(address), self._size, c_size_t(0), c_uint64(0), c_uint64(0))
        function("cuMemMap")(address, self._size, c_size_t(0), handle, c_uint64(0))
        function("cuMemSetAccess")(address, self._size, _DEVICE_0 + struct.pack("i", 3), c_size_t(1))
        function("cuMemRelease")(handle)
        self.file = file
        self._address = address

    def bytes_at(self, offset: int, count: int) -> torch.Tensor:
        return torch.as_tensor(_Span(self._address.value + offset, count), device="cuda")

    def unmap(self) -> None:
        function("cuCtxSynchronize")()
        function("cuMemUnmap")(self._address, self._size)
        function("cuMemAddressFree")(self._address, self._size)


class _Span:
    def __init__(self, address: int, count: int) -> None:
        self.__cuda_array_interface__ = {"shape": (count,), "typestr": "|u1", "data": (address, False), "version": 2}
