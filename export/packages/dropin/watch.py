"""Notices when a model's weights may have changed, without reading them: that would stall the GPU at each call."""

import contextlib
from collections.abc import Iterable
from typing import Any

import torch
from torch.nn.parameter import is_lazy

Tensors = dict[str, torch.Tensor]


def state_of(model: torch.nn.Module) -> Tensors:
    """Parameters, buffers, and tensors that are kept as plain attributes."""
    return {name: holder[key] for name, (holder, key) in _slots(model).items()}


class Watch:
    """Version counters miss a write through `.data`, so each storage is also marked copy-on-write.

    It shares its memory with nothing, so the next write only clears the mark, and copies nothing. A storage that
    cannot be marked, such as a mapped file's, counts as changed every time.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        self.modules = list(model.modules())
        slots = _slots(model)
        self._tensors = {name: holder[key] for name, (holder, key) in slots.items()}
        children = [(module._modules, key) for module in self.modules for key in module._modules]
        self._held = [(holder, key, holder[key]) for holder, key in (*slots.values(), *children)]
        self._stamps: dict[str, object] = {}

    def rearranged(self, model: torch.nn.Module) -> bool:
        """Whether a weight or a submodule was replaced by another object."""
        return model is not self.modules[0] or any(holder.get(key) is not was for holder, key, was in self._held)

    def touched(self) -> list[str]:
        stamps = self._stamps
        return [name for name, one in self._tensors.items() if name not in stamps or stamps[name] != _stamp(one)]

    def mark(self, names: Iterable[str]) -> None:
        for name in names:
            self._stamps.pop(name, None)
            with contextlib.suppress(RuntimeError, AttributeError):
                torch._lazy_clone(self._tensors[name].detach())
                self._stamps[name] = _stamp(self._tensors[name])

    def unmark(self) -> None:
        """Before other code computes with the weights, which need not expect the mark."""
        for name in self._stamps:
            self._tensors[name].data_ptr()
        self._stamps.clear()


def _stamp(tensor: torch.Tensor) -> object:
    version = 0 if tensor.is_inference() else tensor._version
    internals: Any = torch._C  # `data_ptr` would count as a write.
    return internals._is_cow_tensor(tensor), internals._data_address(tensor), tensor.storage_offset(), version


def _slots(model: torch.nn.Module) -> dict[str, tuple[dict[str, Any], str]]:
    slots: dict[str, tuple[dict[str, Any], str]] = {}
    for prefix, module in model.named_modules():
        for holder in (module._parameters, module._buffers, vars(module)):
            for key, value in holder.items():
                if torch.is_tensor(value) and not is_lazy(value) and value.layout == torch.strided and value.numel():
                    slots[f"{prefix}.{key}" if prefix else key] = holder, key
    return slots
