"""The few CUDA driver calls that PyTorch does not offer, or that a candidate could patch there."""

import ctypes
import functools
import struct
import weakref
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import torch

Bytes = Callable[[int, int], torch.Tensor]
"""From an offset and a count to a tensor of those bytes."""

_OUT_OF_MEMORY = 2
_POSIX_FILE = 1
_MOST_PERSISTING_L2 = 108
_DEVICE_0 = struct.pack("ii", 1, 0)
_SHAREABLE = struct.pack("ii", 1, _POSIX_FILE) + _DEVICE_0 + bytes(16)
_PRIVATE = struct.pack("ii", 1, 0) + _DEVICE_0 + bytes(16)
_unused: list[tuple[int, int, int]] = []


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


def persisting_l2_bytes() -> int:
    """The most of the L2 cache that kernels can reserve. Older cards and parts of a split one have none."""
    size = c_int()
    function("cuDeviceGetAttribute")(byref(size), _MOST_PERSISTING_L2, 0)
    return size.value


class _Mapping:
    """Device memory at an address of its own choosing, with `fence` bytes of nothing on each side."""

    def __init__(self, handle: c_uint64, size: int, fence: int) -> None:
        start = c_uint64()
        function("cuMemAddressReserve")(byref(start), c_size_t(size + 2 * fence), c_size_t(0), c_uint64(0), c_uint64(0))
        self.size, self._place = size, (start.value, size, fence)
        self._address = start.value + fence
        function("cuMemMap")(c_uint64(self._address), c_size_t(size), c_size_t(0), handle, c_uint64(0))
        read_and_write = _DEVICE_0 + struct.pack("i", 3)
        function("cuMemSetAccess")(c_uint64(self._address), c_size_t(size), read_and_write, c_size_t(1))
        function("cuMemRelease")(handle)

    def bytes_at(self, offset: int, count: int) -> torch.Tensor:
        return torch.as_tensor(_Span(self._address + offset, count, self), device="cuda")


class SharedAllocation(_Mapping):
    """Device memory that another process can map, given its file descriptor, without seeing any of our other memory."""

    def __init__(self, size: int, file: int | None) -> None:
        size, handle = _rounded_up(size), c_uint64()
        if file is None:
            exported = c_int()
            function("cuMemCreate")(byref(handle), c_size_t(size), _SHAREABLE, c_uint64(0))
            function("cuMemExportToShareableHandle")(byref(exported), handle, _POSIX_FILE, c_uint64(0))
            file = exported.value
        else:
            function("cuMemImportFromShareableHandle")(byref(handle), c_void_p(file), _POSIX_FILE)
        super().__init__(handle, size, fence=0)
        self.file = file

    def unmap(self) -> None:
        _unmap(*self._place)


class PrivateAllocation(_Mapping):
    """`free_unused` gives it back once no tensor lies on it."""

    def __init__(self, size: int, fence: int) -> None:
        size, handle = _rounded_up(size), c_uint64()
        function("cuMemCreate")(byref(handle), c_size_t(size), _PRIVATE, c_uint64(0))
        super().__init__(handle, size, fence)
        weakref.finalize(self, _unused.append, self._place)  # Not at once: a kernel may still be using it.


def free_unused() -> None:
    while _unused:
        _unmap(*_unused.pop())


def _unmap(start: int, size: int, fence: int) -> None:
    function("cuCtxSynchronize")()
    function("cuMemUnmap")(c_uint64(start + fence), c_size_t(size))
    function("cuMemAddressFree")(c_uint64(start), c_size_t(size + 2 * fence))


def _rounded_up(size: int) -> int:
    step = c_size_t()
    function("cuMemGetAllocationGranularity")(byref(step), _SHAREABLE, 0)
    return -(-size // step.value) * step.value


class _Span:
    def __init__(self, address: int, count: int, owner: _Mapping) -> None:
        self.__cuda_array_interface__ = {"shape": (count,), "typestr": "|u1", "data": (address, False), "version": 2}
        self._owner = owner
