"""The only memory that the referee and a candidate share: inputs and weights go in, outputs come out."""

import fcntl
import math
import mmap
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch

from ...schemas import Device
from .cuda_driver import SharedAllocation

_ALIGNMENT = 4096


@dataclass(frozen=True)
class Slot:
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def lay_out(tensors: Mapping[str, torch.Tensor], start: int, *, keep_strides: bool) -> tuple[dict[str, Slot], int]:
    """A slot for each tensor, with a page free before it and room to move up once, and the offset where they end."""
    slots = {}
    for name, tensor in tensors.items():
        order = torch.preserve_format if keep_strides else torch.contiguous_format
        strides = torch.empty_like(tensor, memory_format=order).stride()
        slots[name] = Slot(start + _ALIGNMENT, tuple(tensor.shape), strides, tensor.dtype)
        start += (slots[name].size // _ALIGNMENT + 4) * _ALIGNMENT
    return slots, start


class Arena:
    def __init__(self, device: Device, size: int, file: int | None = None) -> None:
        """Creates the memory, or maps the referee's when given its file descriptor."""
        self.device = device
        self.size = size
        self._memory = SharedAllocation(size, file) if device == "cuda" else _SharedPages(size, file)
        self.file = self._memory.file
        if file is None:  # So that a read past a tensor's end finds NaN, not a harmless zero.
            self._memory.bytes_at(0, size).fill_(0xFF)

    def tensors(self, slots: Mapping[str, Slot]) -> dict[str, torch.Tensor]:
        """Each has a storage of its own, like a tensor that was allocated alone."""
        return {
            name: self._memory.bytes_at(slot.offset, max(slot.size, slot.dtype.itemsize))
            .view(slot.dtype)
            .as_strided(slot.shape, slot.strides)
            for name, slot in slots.items()
        }

    def put(self, slots: Mapping[str, Slot], tensors: Mapping[str, torch.Tensor]) -> None:
        for name, shared in self.tensors(slots).items():
            shared.copy_(tensors[name])
        synchronize(self.device)

    def clear(self, slots: Mapping[str, Slot]) -> None:
        for shared in self.tensors(slots).values():
            shared.zero_()
        synchronize(self.device)

    def move(self, slots: Mapping[str, Slot], up: bool) -> dict[str, Slot]:
        """The slots a page further up, or back down. What each leaves behind is NaN, and it must be filled again."""
        for slot in slots.values():
            left_behind = slot.offset if up else slot.offset + max(0, slot.size - _ALIGNMENT)
            self._memory.bytes_at(left_behind, _ALIGNMENT).fill_(0xFF)
        step = _ALIGNMENT if up else -_ALIGNMENT
        return {name: replace(slot, offset=slot.offset + step) for name, slot in slots.items()}

    def close(self) -> None:
        if isinstance(self._memory, SharedAllocation):
            self._memory.unmap()
        os.close(self.file)


def synchronize(device: Device) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


class _SharedPages:
    def __init__(self, size: int, file: int | None) -> None:
        if file is None:
            file = os.memfd_create("kernelgrove", os.MFD_ALLOW_SEALING | os.MFD_CLOEXEC)
            os.ftruncate(file, size)
            # A candidate that could shrink it would crash the referee.
            fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
        self.file = file
        self._pages = mmap.mmap(file, size)

    def bytes_at(self, offset: int, count: int) -> torch.Tensor:
        return torch.frombuffer(self._pages, dtype=torch.uint8, count=count, offset=offset)
