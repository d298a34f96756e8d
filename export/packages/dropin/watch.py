"""Notices when a layer or its weights may have changed, without reading them: that would stall the GPU at each call."""

import contextlib
import itertools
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
_chained, _strides = itertools.chain.from_iterable, torch.Tensor.stride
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

    All values are gathered in one list and compared with an earlier one, which Python does by identity and
    far more quickly than any loop of ours.
    """

    def __init__(self, model: torch.nn.Module, marked: bool = False) -> None:
        modules = list(model.modules())
        holders: list[Any] = [vars(module) for module in modules] + [model._modules, model._parameters]
        holders += [one for module in modules for one in (module._modules, module._parameters, module._buffers) if one]
        for value in (value for module in modules for value in attributes_of(module).values()):
            holders += [value] if isinstance(value, list | dict) else [vars(value)] if is_config(value) else []
        distinct = {id(holder): holder for holder in holders}.values()
        self._sources: list[Any] = [holder if isinstance(holder, list) else holder.values() for holder in distinct]
        self._hooks = [hooks for module in modules[1:] for hooks in _hooks(module)]
        self._hooked = any(self._hooks)
        self._weights = [one for one in state_of(model).values() if type(one) in PLAIN_TENSORS]
        self._address = (lambda one: (address(one), one.storage_offset())) if marked else torch.Tensor.data_ptr
        self._matrices = [one for one in self._weights if one.dim() > 1]
        self._counted = [one for one in self._weights if not one.is_inference()]
        self.registered = [id(one) for one in (*model.parameters(), *model.buffers())]
        self._before = [_Itself(one) if type(one) in PLAIN_TENSORS and one.numel() == 1 else one for one in self._now()]

    def changed(self) -> bool:
        """On the path of every call."""
        try:
            return self._before != self._now() or any(self._hooks) != self._hooked
        except (RuntimeError, ValueError):  # A tensor or an array was compared with whatever has taken its place.
            return True

    def _now(self) -> list[Any]:
        now = [*_chained(self._sources)]
        if self._weights:
            now += map(self._address, self._weights)
            now += map(_version, self._counted)
            now += map(_strides, self._matrices)
        return now


class _Itself:
    """Stands for a tensor of one element, which would be equal to any other of that value."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __eq__(self, other: object) -> bool:
        return other is self._tensor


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
