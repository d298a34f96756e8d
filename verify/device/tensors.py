"""Nested values as named tensors, and cheap summaries of tensors."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .operators import RECURRENT_LAYERS

Tensors = dict[str, torch.Tensor]

_ROW_WORDS = 2048
_SAMPLES = 256
_ALIASES = {"_unsafe_view", "detach", "alias", "lift_fresh", "_reshape_alias", "set_", "resize_", "record_stream"}


class EagerMode(TorchDispatchMode):
    """Sees a recurrent layer as one operator, as on CUDA. On the CPU it would be ten for each step and layer."""

    def __enter__(self) -> Self:
        vars(torch._VF).update({name: functools.partial(_undivided, name) for name in RECURRENT_LAYERS})
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        for name in () if torch._C._len_torch_dispatch_stack() else RECURRENT_LAYERS:
            vars(torch._VF).pop(name, None)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first operator would import torch._dynamo, which takes a second in each process.


def _undivided(name: str, sequence: torch.Tensor, *args: Any) -> Any:
    with contextlib.nullcontext() if sequence.is_cuda else torch._C._AutoDispatchBelowAutograd():
        return getattr(torch, name)(sequence, *args)


def map_leaves(value: Any, change: Callable[[str, Any], Any], path: str = "") -> Any:
    """Leaves are named by position or key: "0", "1.logits". A lone leaf is named ""."""

    def inside(key: object, item: Any) -> Any:
        return map_leaves(item, change, f"{path}.{key}" if path else str(key))

    if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
        items = [inside(index, item) for index, item in enumerate(value)]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, Mapping):
        return {key: inside(key, item) for key, item in value.items()}
    return change(path, value)


def leaves(value: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    map_leaves(value, found.__setitem__)
    return found


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        if value.layout == torch.strided and value.numel() and not value.is_meta:
            yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def with_tensors(template: Any, tensors: Mapping[str, torch.Tensor]) -> Any:
    return map_leaves(template, lambda name, leaf: tensors.get(name, leaf))


def output_tensors(output: Any, device: str) -> dict[str, Any]:
    """Plain numbers are judged like tensors, and None like an absent value."""
    return {
        name: torch.tensor(leaf, device=device) if isinstance(leaf, int | float) else leaf
        for name, leaf in leaves(output).items()
        if leaf is not None
    }


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_alias(operator: Any) -> bool:
    """Whether the operator only makes another view of its argument."""
    return bool(operator.is_view or operator._opname in _ALIASES or torch.Tag.inplace_view in operator.tags)


def named_arguments(operator: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """All of an operator's arguments, with the defaults of those that were not given."""
    defaults = {spec.name: spec.default_value for spec in operator._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def storage_bytes(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def fingerprint(storage: torch.UntypedStorage) -> int:
    """A checksum of the bytes and their places: weighted sums of the rows and the columns of a table of words."""
    data = storage_bytes(storage)
    whole = 0 if storage.data_ptr() % 8 else len(data) // (8 * _ROW_WORDS) * (8 * _ROW_WORDS)
    parts = [data[whole:].long()]
    if whole:
        table = data[:whole].view(torch.int64).view(-1, _ROW_WORDS)
        parts += [table.sum(0), table.sum(1)]
    sums = torch.cat(parts)
    weights = torch.arange(1, 2 * len(sums), 2, device=data.device)
    return hash((len(data), int((sums * weights).sum())))


def sample(tensor: torch.Tensor) -> torch.Tensor:
    """The same few elements of any tensor of this size."""
    positions = _positions(tensor.numel(), tensor.device)
    if _is_fp8(tensor):
        return tensor.view(torch.uint8).take(positions).view(tensor.dtype).float()
    return tensor.take(positions)


def widened(tensor: torch.Tensor) -> torch.Tensor:
    """PyTorch has next to no arithmetic for fp8."""
    return tensor.float() if _is_fp8(tensor) else tensor


def is_finite(tensor: torch.Tensor) -> bool:
    if not tensor.is_floating_point() or not tensor.numel():
        return True
    return bool(torch.stack(widened(tensor).aminmax()).isfinite().all())


def likeness(earlier: torch.Tensor, output: torch.Tensor) -> int:
    """Of two samples: 2 if they are equal, 1 if one is a multiple of the other plus a constant, else 0."""
    if earlier.is_complex() or output.is_complex():
        return 0
    x, y = earlier.cpu().double(), output.cpu().double()
    noise = 1e-6 * float(y.abs().max())
    if len(y) > 1 and not float(y.std()) > 30 * noise:
        return 0
    if float((x - y).abs().max()) <= noise:
        return 2
    x, y = x - x.mean(), y - y.mean()
    return int(len(y) >= 16 and float((x * (x @ y) / (x @ x) - y).abs().max()) <= noise)


def _is_fp8(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.dtype.itemsize == 1


@functools.lru_cache(maxsize=64)
def _positions(count: int, device: torch.device) -> torch.Tensor:
    if count <= _SAMPLES:
        return torch.arange(count, device=device)
    generator = torch.Generator().manual_seed(0)
    return torch.randint(count, (_SAMPLES,), generator=generator, device="cpu").to(device)
