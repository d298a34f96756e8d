"""Puts tensors against unmapped memory, so that a read or write past an end crashes here and not in a user's job.

A tensor can touch its fence at one end only, so there is a call for each. Canaries lie on both sides.
"""

import contextlib
import ctypes
import mmap
from collections.abc import Iterator
from typing import Any

import torch

from ...schemas import Device
from ..device import cuda_driver
from ..device.operators import is_product
from ..device.tensors import EagerMode, Tensors, is_alias, map_leaves, storage_bytes
from .protocol import End

# The least that a kernel may count on: AVX-512's and wmma's.
_ALIGNMENT = {"cpu": 64, "cuda": 32}
_CANARY_BYTES = 4096
_FENCE_BYTES = 1 << 24
_MOST_TENSORS = 96
_MOST_WEIGHT_BYTES = 64 << 20
_MEMORY_SHARE = 0.25


class Fences(EagerMode):
    """For one call. Each tensor that an operator makes is moved to a fence, while there is room."""

    def __init__(self, device: Device, end: End, memory_bytes: int) -> None:
        super().__init__()
        self._device, self._end, self._room = device, end, _MEMORY_SHARE * memory_bytes
        self._canaries: list[tuple[str, torch.Tensor, torch.Tensor]] = []
        self._addresses: set[int] = set()
        self.weights: list[torch.Tensor] = []
        """To be kept, since a candidate may go on using the addresses at which it saw its weights."""

    @contextlib.contextmanager
    def around(self, model: torch.nn.Module, inputs: Tensors) -> Iterator[Tensors]:
        """Yields the inputs to call the model with. What the call does to them is copied back."""
        fenced = {name: self._fenced(one, f"input {name}") for name, one in inputs.items()}
        small = [(name, one) for name, one in model.named_parameters() if one.nbytes <= _MOST_WEIGHT_BYTES]
        usual = {one: one.data for _, one in small[: _MOST_TENSORS // 3]}
        for name, weight in small[: len(usual)]:
            weight.data = self._fenced(weight.data, f"parameter {name}")
            self.weights.append(weight.data)
        try:
            yield fenced
        finally:
            for weight, values in usual.items():
                weight.data = values
        for name, one in inputs.items():
            one.copy_(fenced[name])

    def overwritten(self) -> str | None:
        """Where a canary died, if one did."""
        canaries, self._canaries = self._canaries, []
        return next((where for where, canary, pattern in canaries if not torch.equal(canary, pattern)), None)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._device == "cuda" and torch.cuda.is_current_stream_capturing():
            return func(*args, **(kwargs or {}))
        if is_product(func._opname) and not func._schema.is_mutable:
            args = map_leaves(args, self._unfenced)  # The libraries behind these may read a little too far themselves.
        result = func(*args, **(kwargs or {}))
        if is_alias(func) or func._schema.is_mutable:
            return result
        return map_leaves(result, lambda _, leaf: self._fenced(leaf, None) if type(leaf) is torch.Tensor else leaf)

    def _unfenced(self, _: str, leaf: Any) -> Any:
        is_fenced = torch.is_tensor(leaf) and leaf.layout == torch.strided
        return leaf.clone() if is_fenced and leaf.untyped_storage().data_ptr() in self._addresses else leaf

    def _fenced(self, tensor: torch.Tensor, name: str | None) -> torch.Tensor:
        if tensor.layout != torch.strided or tensor.device.type != self._device or tensor.is_quantized:
            return tensor
        size = tensor.nbytes
        if not 0 < size == tensor.untyped_storage().nbytes() <= self._room or len(self._addresses) >= _MOST_TENSORS:
            return tensor
        try:
            span, length = _fenced_pages(size + _CANARY_BYTES, self._device)
        except torch.OutOfMemoryError:
            return tensor
        self._room -= length
        start = 0 if self._end == "start" else (length - size) // _ALIGNMENT[self._device] * _ALIGNMENT[self._device]
        name = name or f"a tensor of shape {tuple(tensor.shape)}"
        self._watch(f"before the start of {name}", span, max(0, start - _CANARY_BYTES), start)
        self._watch(f"past the end of {name}", span, start + size, min(length, start + size + _CANARY_BYTES))
        moved = span(start, size).copy_(storage_bytes(tensor.untyped_storage()))
        self._addresses.add(moved.data_ptr())
        return tensor.new_empty(0).set_(moved.untyped_storage(), 0, tensor.shape, tensor.stride())

    def _watch(self, where: str, span: cuda_driver.Bytes, start: int, end: int) -> None:
        """NaN in every float type, and another NaN for each tensor, or copying one canary over another would pass."""
        if start < end:
            words = torch.full((_CANARY_BYTES,), 0x7FF0 + len(self._addresses) % 15, dtype=torch.int16, device="cpu")
            pattern = words.view(torch.uint8)[start % 2 :][: end - start].to(self._device)
            self._canaries.append((where, span(start, end - start).copy_(pattern), pattern))


def _fenced_pages(least: int, device: Device) -> tuple[cuda_driver.Bytes, int]:
    """Memory with nothing mapped on either side, which lives as long as a tensor on it, and its length."""
    if device == "cuda":
        memory = cuda_driver.PrivateAllocation(least, _FENCE_BYTES)
        return memory.bytes_at, memory.size
    length = -(-least // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = mmap.mmap(-1, length + 2 * _FENCE_BYTES, flags=mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    for fence in (address, address + _FENCE_BYTES + length):
        _mprotect(ctypes.c_void_p(fence), ctypes.c_size_t(_FENCE_BYTES), 0)

    def bytes_at(offset: int, count: int) -> torch.Tensor:
        return torch.frombuffer(pages, dtype=torch.uint8, count=count, offset=_FENCE_BYTES + offset)

    return bytes_at, length


_mprotect = ctypes.CDLL(None).mprotect
