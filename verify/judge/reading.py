"""How much of its inputs and weights a reference reads. A lookup reads a few rows, and a slice only its part."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

from ..device.tensors import tensors_in

# Of their first argument, these read only the places that an index names.
_LOOKUPS = ("embedding", "_embedding_bag", "gather", "index_select", "take", "nll_loss")
# These need only its shape, or change only some places in it.
_READ_NOTHING = ("new_", "copy_", "fill_", "zero_", "index_put_", "index_copy_", "index_add_", "scatter_")


class Reads:
    """Errs on the low side, since a search ends when its kernel takes no longer than these reads must."""

    def __init__(self) -> None:
        self._views: dict[int, dict[object, int]] = defaultdict(dict)
        """By the address of a storage, the bytes that were read of each view of it."""

    def note(self, name: str, args: Any, kwargs: Any, result: Any) -> None:
        operands = [one for one in tensors_in([args, kwargs]) if not one.is_nested]
        for place, tensor in enumerate(operands):
            count = math.prod(size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)
            if place == 0 and (name.startswith(_READ_NOTHING) or name.endswith("_like")):
                count = 0
            elif place == 0 and (name.startswith(_LOOKUPS) or name == "index"):
                count = min(count, _looked_up(operands[1:], result))
            views = self._views[tensor.untyped_storage().data_ptr()]
            view = tensor.storage_offset(), tensor.numel()
            views[view] = max(views.get(view, 0), count * tensor.element_size())

    def bytes_of(self, tensors: Iterable[torch.Tensor]) -> int:
        """Tied weights count once."""
        storages = {one.untyped_storage().data_ptr(): one.untyped_storage().nbytes() for one in tensors_in([*tensors])}
        return sum(min(size, sum(self._views[address].values())) for address, size in storages.items())


def _looked_up(operands: list[torch.Tensor], result: Any) -> int:
    """A row that is named twice is read once."""
    indices = [one for one in operands if one.dtype in (torch.int32, torch.int64)]
    distinct = min((one.unique().numel() / one.numel() for one in indices), default=1.0)
    return round(distinct * next((one.numel() for one in tensors_in(result)), 0))
