"""Fills memory that a candidate has not written with NaN, where it would often hold harmless zeros."""

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_uint, c_uint64, c_void_p

import torch

from ..device import cuda_driver
from ..device.tensors import storage_bytes

_M_PERTURB = -6
_ALL_ONES = 0x100  # malloc fills with the complement of this value's low byte; 0 would turn it off.
_DYNAMIC_SHARED_BYTES = 8
_THREADS = 256
_FILL_SHARED = b"""
.version 7.0
.target sm_70
.address_size 64
.extern .shared .align 4 .b32 words[];
.visible .entry fill_shared_memory(.param .u32 bytes) {
    .reg .u32 at, end, base;
    .reg .pred done;
    mov.u32 base, words;
    ld.param.u32 end, [bytes];
    add.u32 end, end, base;
    mov.u32 at, %tid.x;
    mad.lo.u32 at, at, 4, base;
NEXT:
    setp.ge.u32 done, at, end;
    @done ret;
    st.volatile.shared.u32 [at], 0xFFFFFFFF;
    add.u32 at, at, 1024;
    bra NEXT;
}
"""
_mallopt = ctypes.CDLL(None).mallopt


def poison_tensor(tensor: torch.Tensor) -> None:
    storage_bytes(tensor.untyped_storage()).fill_(0xFF)  # NaN, or -1
    if tensor.is_cuda:  # The kernel that writes it may run on a stream that does not wait for this one.
        torch.cuda.current_stream().synchronize()


@contextlib.contextmanager
def poisoned_malloc() -> Iterator[None]:
    _mallopt(_M_PERTURB, _ALL_ONES)
    try:
        yield
    finally:
        _mallopt(_M_PERTURB, 0)


def poison_device_memory(address: int, size: int) -> None:
    cuda_driver.function("cuMemsetD8_v2")(c_uint64(address), 0xFF, c_size_t(size))
    cuda_driver.function("cuStreamSynchronize")(None)


class SharedMemoryPoison:
    """A kernel finds in shared memory whatever the last one on that multiprocessor left there."""

    def __init__(self) -> None:
        card, driver = torch.cuda.get_device_properties(0), cuda_driver.function
        self._blocks = 2 * card.multi_processor_count
        self._bytes = c_uint(card.shared_memory_per_block_optin)  # type: ignore[attr-defined]
        module, self._kernel = c_void_p(), c_void_p()
        driver("cuModuleLoadData")(byref(module), _FILL_SHARED)
        driver("cuModuleGetFunction")(byref(self._kernel), module, b"fill_shared_memory")
        driver("cuFuncSetAttribute")(self._kernel, _DYNAMIC_SHARED_BYTES, self._bytes)

    def __call__(self) -> None:
        arguments = (c_void_p * 1)(ctypes.addressof(self._bytes))
        shape = (self._blocks, 1, 1, _THREADS, 1, 1)
        cuda_driver.function("cuLaunchKernel")(self._kernel, *shape, self._bytes, None, arguments, None)
