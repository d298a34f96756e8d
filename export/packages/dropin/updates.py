"""For arguments that the reference updates for its caller, such as a KV cache."""

from collections.abc import Sequence

import torch


def restore(updated: Sequence[torch.Tensor], before: Sequence[torch.Tensor]) -> None:
    for tensor, was in zip(updated, before, strict=True):
        if not torch.equal(tensor, was):  # One that is only read may be expanded, which cannot be written.
            tensor.data.copy_(was)


def shares_memory(tensor: torch.Tensor, others: Sequence[torch.Tensor]) -> bool:
    return any(tensor.untyped_storage() is other.untyped_storage() for other in others)


def overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether the stretches of memory that they span meet."""
    return first.data_ptr() < _end(second) and second.data_ptr() < _end(first)


def _end(tensor: torch.Tensor) -> int:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr() + (last + 1) * tensor.element_size() * bool(tensor.numel())
