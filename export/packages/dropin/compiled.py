"""The kernel as a custom operator, which `torch.compile` calls without looking inside.

`call` and what it uses are traced by the compiler, so they keep to the Python that it understands.
"""

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.stateless import _reparametrize_module
from torch.utils._pytree import tree_flatten, tree_unflatten

from .arguments import ARITY, OTHERS, SPECS
from .comparing import tensors_in
from .conditions import VERIFIED
from .samples import RANGES, USUAL, leaves, map_leaves, map_tensors, outline
from .updates import shares_memory
from .watch import address

_DEVICE = VERIFIED["device"]
_NAMES = tuple(SPECS)
_OTHERS = tuple(OTHERS.items())
_ONLY_TENSORS = tuple(str(place) for place in range(ARITY)) == _NAMES
_UPDATES_ARGUMENTS = bool(VERIFIED["updated_inputs"])
_dispatchers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_handles = itertools.count(2)  # The compiler would make constants of 0 and 1.


def _bounds(spec: dict[str, Any]) -> tuple[tuple[int, int], ...]:
    ranges = {name: (low, high) for name, (low, high, _) in RANGES.items()} | {"*": (0, 2**62)}
    axes = spec["axes"] or [None] * len(spec["shape"])
    return tuple(ranges.get(axis, (size, size)) for axis, size in zip(axes, spec["shape"], strict=True))


_KINDS = tuple((name, getattr(torch, spec["dtype"]), _bounds(spec)) for name, spec in SPECS.items())


def register(dispatcher: Any) -> int:
    """An operator takes no objects, so it gets a number."""
    _dispatchers[handle := next(_handles)] = dispatcher
    return handle


def call(dispatcher: Any, args: tuple) -> Any:
    """`NotImplemented` where it is plain already that the kernel cannot serve, so that the reference gets compiled."""
    named, layer = leaves(args), dispatcher.layer
    is_exporting = torch.compiler._is_exporting_flag  # PyTorch 2.11 compiles `is_exporting()` to True.
    if _UPDATES_ARGUMENTS or is_exporting or torch.is_autocast_enabled(_DEVICE) or not _fits(named):
        return NotImplemented
    tensors, buffers = [named[name] for name in _NAMES], list(layer.buffers())
    if (layer.training and buffers) or (torch.is_grad_enabled() and dispatcher.needs_gradients(tensors)):
        return NotImplemented
    # The reference is traced for the shapes of its results. Nothing uses their values, so the compiler drops it.
    results, structure = tree_flatten(dispatcher.reference(*map_tensors(args, torch.clone)))
    like = [torch.empty((0, *one.shape), dtype=one.dtype, device=one.device) for one in results if torch.is_tensor(one)]
    outputs = list(_operator(tensors, [*layer.parameters(), *buffers], like, dispatcher.handle))
    return tree_unflatten([outputs.pop(0) if torch.is_tensor(one) else one for one in results], structure)


def _fits(named: dict[str, Any]) -> bool:
    if len(named) != len(_KINDS) + len(_OTHERS):
        return False
    for name, text in _OTHERS:
        if name not in named or torch.is_tensor(named[name]) or f"{named[name]!r}" != text:
            return False
    for name, dtype, bounds in _KINDS:
        one = named.get(name)
        if not isinstance(one, torch.Tensor) or (one.dtype, one.device.type, one.dim()) != (
            dtype,
            _DEVICE,
            len(bounds),
        ):
            return False
        for axis, (low, high) in enumerate(bounds):
            if one.shape[axis] < low or one.shape[axis] > high:
                return False
    return True


def _run(tensors: list[torch.Tensor], weights: list[torch.Tensor], like: list[torch.Tensor], handle: int) -> Any:
    dispatcher, args = _dispatchers[handle], tuple(tensors)
    if not _ONLY_TENSORS:
        named = dict(zip(_NAMES, tensors, strict=True))
        args = tuple(map_leaves(outline(USUAL), lambda name, leaf: named.get(name, leaf)))
    layer = dispatcher.layer
    if dispatcher.has_registered(weights) or _same_memory(weights, [*layer.parameters(), *layer.buffers()]):
        if (output := dispatcher.attempt(args, {})) is NotImplemented:
            output = dispatcher.reference(*args)
    else:  # As under `torch.func.functional_call`.
        names = [name for name, _ in (*layer.named_parameters(), *layer.named_buffers())]
        with _reparametrize_module(layer, dict(zip(names, weights, strict=True)), tie_weights=True):
            output = dispatcher.reference(*args)
    outputs: list[torch.Tensor] = []
    for one in [output] if isinstance(output, torch.Tensor) else tensors_in(output):
        # The compiler counts on results that are contiguous and share no memory.
        fresh = one.is_contiguous() and not one.storage_offset() and not shares_memory(one, tensors + weights + outputs)
        outputs.append(one if fresh else one.clone(memory_format=torch.contiguous_format))
    return outputs


def _same_memory(given: Sequence[torch.Tensor], own: Sequence[torch.Tensor]) -> bool:
    return [(address(one), one.storage_offset()) for one in given] == [
        (address(one), one.storage_offset()) for one in own
    ]


def _shapes(tensors: list[torch.Tensor], weights: list[torch.Tensor], like: list[torch.Tensor], handle: int) -> Any:
    return [one.new_empty(one.shape[1:]) for one in like]


def _define() -> Any:
    """One package may be imported several times, from several folders."""
    names = (f"{VERIFIED['name'].replace('-', '_')}_{number}" for number in itertools.count())
    name = next(name for name in names if not hasattr(torch.ops.grove_kernels, name))
    schema = "(Tensor[] tensors, Tensor[] weights, Tensor[] like, SymInt handle) -> Tensor[]"
    torch.library.define(f"grove_kernels::{name}", schema, tags=(torch.Tag.needs_exact_strides,))
    torch.library.impl(f"grove_kernels::{name}", _DEVICE, _run)
    torch.library.register_fake(f"grove_kernels::{name}", _shapes)
    return getattr(torch.ops.grove_kernels, name).default


_operator = _define()
