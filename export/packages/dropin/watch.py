"""Notices when a layer or its weights may have changed, without reading them: that would stall the GPU at each call."""

import contextlib
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from .conditions import PLAIN_TENSORS

Tensors = dict[str, torch.Tensor]

_NOT_THE_AUTHORS = frozenset([*vars(torch.nn.Module()), "_kernel_dispatcher"])
_internals: Any = torch._C
address = _internals._data_address  # Of the storage. `data_ptr` would count as a write.
_version = operator.attrgetter("_version")
_offset, _strides = torch.Tensor.storage_offset, torch.Tensor.stride
_WORDS_AT_ONCE = 1 << 22


def state_of(model: torch.nn.Module) -> Tensors:
    """Parameters, buffers, and tensors that are kept as plain attributes."""
    return {
        f"{prefix}.{key}" if prefix else key: value
        for prefix, module in model.named_modules()
        for key, value in {**module._parameters, **module._buffers, **vars(module)}.items()
        if torch.is_tensor(value) and not is_lazy(value) and value.layout == torch.strided and value.numel()
    }


def attributes_of(module: torch.nn.Module) -> dict[str, Any]:
    """Those that its author gave it."""
    return {name: value for name, value in vars(module).items() if name not in _NOT_THE_AUTHORS}


def is_config(value: Any) -> bool:
    """A plain object, whose own attributes may be the layer's settings."""
    return type(getattr(value, "__dict__", None)) is dict and not callable(value) and not torch.is_tensor(value)


def has_inner_hooks(model: torch.nn.Module) -> bool:
    return any(any(_hooks(module)) for module in list(model.modules())[1:])


def _hooks(module: torch.nn.Module) -> list[dict[int, Any]]:
    return [module._forward_hooks, module._forward_pre_hooks]


class Watch:
    """Covers attributes, submodules, hooks, and each weight's identity, memory and version.

    Dicts are compared with their copies, which Python does far more quickly than any loop of ours.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        modules = list(model.modules())
        holders: list[Any] = [vars(module) for module in modules] + [model._modules, model._parameters]
        holders += [one for module in modules for one in (module._modules, module._parameters, module._buffers) if one]
        for value in (value for module in modules for value in attributes_of(module).values()):
            holders += [value] if isinstance(value, list | dict) else [vars(value)] if is_config(value) else []
        self._holders = list({id(holder): holder for holder in holders}.values())
        self._copies = [_copied(holder) for holder in self._holders]
        self._hooks = [hooks for module in modules[1:] for hooks in _hooks(module)]
        self._hooked = any(self._hooks)
        self._weights = [one for one in state_of(model).values() if type(one) in PLAIN_TENSORS]
        self.registered = [id(one) for one in (*model.parameters(), *model.buffers())]
        self._counted = [one for one in self._weights if not one.is_inference()]
        self._stamps = self._stamp()

    def changed(self) -> bool:
        """On the path of every call."""
        try:
            return self._copies != self._holders or any(self._hooks) != self._hooked or self._stamps != self._stamp()
        except (RuntimeError, ValueError):  # An array has taken an attribute's place.
            return True

    def _stamp(self) -> list[Any]:
        if not (ours := self._weights):
            return ours
        return [*map(address, ours), *map(_offset, ours), *map(_strides, ours), *map(_version, self._counted)]


class _Itself:
    """Stands for a tensor in a comparison, which would otherwise go by its values."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __eq__(self, other: object) -> bool:
        return other is self._tensor


def _copied(holder: list[Any] | dict[Any, Any]) -> Any:
    def kept(value: Any) -> Any:
        return _Itself(value) if torch.is_tensor(value) else value

    return [*map(kept, holder)] if isinstance(holder, list) else {key: kept(one) for key, one in holder.items()}


class Marks:
    """Version counters miss a write through `.data`, so these mark each weight's storage as copy-on-write.

    It shares its memory with nothing, so the next write only clears the mark, and copies nothing. A checksum then
    tells whether the values have changed. A storage that cannot be marked, such as a mapped file's, is always summed.
    """

    def __init__(self, weights: Tensors) -> None:
        self._weights = weights
        self._sums = {name: _checksum(one) for name, one in weights.items()}
        self._mark(weights)

    def written(self) -> bool:
        cleared = [name for name, one in self._weights.items() if not _internals._is_cow_tensor(one)]
        if cleared and self._weights[cleared[0]].is_cuda and torch.cuda.is_current_stream_capturing():
            return True  # Nothing can be read now.
        if any(_checksum(self._weights[name]) != self._sums[name] for name in cleared):
            return True
        self._mark(cleared)
        return False

    def clear(self) -> None:
        """Before other code computes with the weights, which need not expect the mark."""
        for one in self._weights.values():
            one.data_ptr()

    def _mark(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(RuntimeError):
                torch._lazy_clone(self._weights[name].detach())


def _checksum(tensor: torch.Tensor) -> int:
    """Each word has a factor of its own, so that words that change places show."""
    flat = tensor.detach().contiguous().view(-1)
    words = flat.view({1: torch.int8, 2: torch.int16}.get(flat.element_size(), torch.int32))
    sums = []
    for part in words.split(_WORDS_AT_ONCE):
        factors = torch.arange(1, len(part) + 1, device=part.device).mul_(0x2545F4914F6CDD1D)
        sums.append(int(factors.bitwise_xor_(factors >> 29).mul_(part).sum()))
    return hash(tuple(sums))
