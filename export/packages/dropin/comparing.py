"""Compares a kernel's results with others. It catches a misfire on this machine; precision was the verifier's job."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves

GROSS_ERROR = 0.03


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [one for one in tree_leaves(value) if isinstance(one, torch.Tensor)]


def same(theirs: torch.Tensor, ours: torch.Tensor) -> bool:
    alike = (theirs.device, theirs.dtype, theirs.numel()) == (ours.device, ours.dtype, ours.numel())
    return alike and torch.equal(theirs, ours.reshape(theirs.shape))


def updated_alike(before: torch.Tensor, ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    """Compares what either side wrote: one new row would not show in a comparison of the whole cache."""
    we_wrote, they_wrote = ours != before, theirs != before
    written = we_wrote | they_wrote
    return bool(we_wrote.any() or not they_wrote.any()) and close(ours[written], theirs.detach()[written])


def close(output: Any, expected: Any) -> bool:
    ours, theirs = (
        [torch.as_tensor(one) for one in tree_leaves(side) if one is not None] for side in (output, expected)
    )
    if [one.shape for one in ours] != [one.shape for one in theirs]:
        return False
    for got, wanted in zip(ours, theirs, strict=True):
        error = scale = 0.0
        # In parts, since outputs can fill most of the device.
        for a, b in zip(got.reshape(-1).split(1 << 24), wanted.reshape(-1).split(1 << 24), strict=True):
            a, b = (torch.view_as_real(one) if one.is_complex() else one.double() for one in (a.to(b.device), b))
            finite = b.isfinite()
            error += float((a - b).where(finite, 0).square().sum())
            scale += float(b.where(finite, 0).square().sum())
        if not error <= GROSS_ERROR**2 * scale:
            return False
    return True
