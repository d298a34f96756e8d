"""Notices a call that overwrites what an earlier one returned, as one output buffer for all calls does."""

import weakref
from collections.abc import Callable, Collection

import torch

from ..device.tensors import sample, storage_bytes

_MOST_KEPT = 32


class EarlierOutputs:
    """Holds no memory of PyTorch's: an output that the candidate has let go of, it cannot overwrite."""

    def __init__(self) -> None:
        self._kept: list[tuple[Callable[[], torch.UntypedStorage | None], torch.Tensor]] = []

    def keep(self, output: torch.Tensor, but_not_at: Collection[int]) -> None:
        storage = output.untyped_storage()
        if storage.nbytes() and storage.data_ptr() not in but_not_at and len(self._kept) < _MOST_KEPT:
            # A tensor over the candidate's own allocation dies, while its memory goes on being used.
            find = weakref.ref(storage) if storage.resizable() else lambda: storage
            self._kept.append((find, sample(storage_bytes(storage))))

    def changed(self) -> bool:
        alive = [(find, storage, then) for find, then in self._kept if (storage := find()) is not None]
        self._kept = [(find, then) for find, _, then in alive]
        return any(
            storage.nbytes() and not torch.equal(sample(storage_bytes(storage)), then) for _, storage, then in alive
        )
