"""Decides whether a call's arguments are among those that were verified. Each layout is examined only once."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .conditions import ALIGNMENT, PLAIN_TENSORS, VERIFIED, Objection, dtype_name
from .samples import RANGES, USUAL, Sizes, draw, fixed_inputs, leaves, outline
from .updates import overlap

SPECS: dict[str, dict[str, Any]] = VERIFIED["inputs"]
OTHERS: dict[str, str] = VERIFIED["other_inputs"]
ARITY = 1 + max((int(name.partition(".")[0]) for name in SPECS | OTHERS), default=-1)
REQUIRED = inspect.Parameter.empty

_NESTED = any("." in name for name in SPECS | OTHERS)
_UPDATED: list[str] = VERIFIED["updated_inputs"]
_MOST_LAYOUTS = 4096
_WAIT_MS = 0.03
"""For a GPU's answer to a comparison."""


class Admission(NamedTuple):
    objection: Objection | None
    device: torch.device = torch.device("cpu")
    sizes: Sizes = USUAL


_admissions: dict[tuple, Admission] = {}
_fixed_values: dict[Admission, dict[str, torch.Tensor]] = {}


def admit(args: Sequence[Any]) -> Admission:
    """On the path of every call."""
    values, addresses = args, 0
    layout: list[Any] = []
    if _NESTED:
        named = leaves(args)
        values, layout = list(named.values()), list(named)
    try:
        for value in values:
            if type(value) in PLAIN_TENSORS:
                layout += value.shape, value.stride(), value.dtype, value.device
                addresses |= value.data_ptr()
            else:
                layout.append(None if isinstance(value, (torch.Tensor, list, dict)) else repr(value))
    except RuntimeError:
        return Admission(Objection("arguments", "an argument is no plain tensor"))
    admission = _admissions.get(key := tuple(layout))
    if admission is None:
        if len(_admissions) >= _MOST_LAYOUTS:
            _admissions.clear()
        admission = _admissions[key] = _examine(leaves(args))
    if admission.objection is None and (addresses % ALIGNMENT or _UPDATED or fixed_inputs()):
        named = leaves(args)
        if objection := _unverified_memory(named) or _unverified_values(named, admission):
            return Admission(objection)
    return admission


def parameters_of(forward: Callable[..., Any]) -> tuple[tuple[str, Any], ...]:
    """The name and the default of each that can be given by position."""
    parameters = inspect.signature(forward).parameters.values()
    kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    return tuple((one.name, one.default) for one in parameters if one.kind in kinds)


def positional(parameters: Sequence[tuple[str, Any]], args: tuple, kwargs: dict[str, Any]) -> tuple:
    """The kernel's `forward` may name its arguments otherwise. What is left over is not admitted."""
    values, left = list(args), dict(kwargs)
    for name, default in parameters[len(args) :]:
        if not left and len(values) >= ARITY:
            break
        values.append(left.pop(name, default))
    while ARITY < len(values) <= len(parameters) and _is_default(values[-1], parameters[len(values) - 1][1]):
        values.pop()  # A default that is spelt out changes nothing.
    return (*values, left) if left else tuple(values)


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (type(value) is type(default) and not torch.is_tensor(value) and value == default)


def _examine(named: dict[str, Any]) -> Admission:
    if named.keys() != SPECS.keys() | OTHERS.keys():
        return Admission(Objection("arguments", "it was verified with other arguments"))
    found: dict[str, int] = {}
    for name, spec in SPECS.items():
        if objection := _unverified_kind(name, named[name]):
            return Admission(objection)
        found = dict(zip(spec["axes"], named[name].shape, strict=False)) | found
    devices = {named[name].device for name in SPECS} or {torch.empty(0, device=VERIFIED["device"]).device}
    if len(devices) > 1:
        return Admission(Objection("device", "its arguments are on several devices"))
    sizes = {name: found.get(name, usual) for name, usual in zip(RANGES, USUAL, strict=True)}
    for name, (low, high, _) in RANGES.items():
        if not low <= sizes[name] <= high:
            return Admission(Objection("shape", f"{name} is {sizes[name]}, outside the verified {low} to {high}"))
    objection = _unverified_layout(named, sizes) or _loses_at(sizes)
    return Admission(objection, devices.pop(), tuple(sizes.values()))


def _unverified_kind(name: str, leaf: Any) -> Objection | None:
    if type(leaf) not in PLAIN_TENSORS or leaf.layout != torch.strided or leaf.is_nested:
        return Objection("arguments", f"argument {name} is no plain tensor")
    if dtype_name(leaf) != SPECS[name]["dtype"]:
        return Objection("dtype", f"argument {name} is {dtype_name(leaf)}, not the verified {SPECS[name]['dtype']}")
    if leaf.device.type != VERIFIED["device"]:
        return Objection(
            "device", f"argument {name} is on {leaf.device.type}, and the kernel is for {VERIFIED['device']}"
        )
    return None


def _unverified_layout(named: dict[str, Any], sizes: dict[str, int]) -> Objection | None:
    def sample(name: str) -> Any:
        return leaves(outline(tuple(sizes.values())))[name]

    usual = tuple(sizes.values()) == USUAL
    for name, text in OTHERS.items():
        wanted = text if usual else repr(sample(name))
        if torch.is_tensor(named[name]) or repr(named[name]) != wanted:
            return Objection("arguments", f"argument {name} was verified as {wanted}")
    for name, spec in SPECS.items():
        leaf = named[name]
        layout = (spec["shape"], spec["strides"]) if usual else _resized(spec, sizes)
        shape, strides = layout or (sample(name).shape, sample(name).stride())
        if list(leaf.shape) != list(shape):
            return Objection("shape", f"argument {name} has shape {tuple(leaf.shape)}, not the verified {tuple(shape)}")
        if any(size > 1 and a != b for size, a, b in zip(shape, leaf.stride(), strides, strict=True)):
            return Objection("strides", f"argument {name} has strides {leaf.stride()}, not the verified {(*strides,)}")
    return None


def _resized(spec: dict[str, Any], sizes: dict[str, int]) -> tuple[list[int], list[int]] | None:
    """A shape and its strides, where they follow from the usual ones. Asking `get_inputs` takes far longer."""
    axes = spec["axes"] or [None] * len(spec["shape"])
    if any(axis == "*" or (axis and size == 1) for axis, size in zip(axes, spec["shape"], strict=True)):
        return None
    shape = [sizes[axis] if axis else size for axis, size in zip(axes, spec["shape"], strict=True)]
    steps = spec["strides"]
    return shape, [math.prod(size for size, step in zip(shape, steps, strict=True) if step < own) for own in steps]


def _loses_at(sizes: dict[str, int]) -> Objection | None:
    """Goes by the timed sizes that are nearest in their product, as a ratio."""
    if not VERIFIED["by_size"]:
        return None
    work = math.prod(sizes.values())
    nearest = min(VERIFIED["by_size"], key=lambda one: abs(math.log(math.prod(one["sizes"].values()) / work)))
    if nearest["saved_ms"] >= (_WAIT_MS if VERIFIED["device"] == "cuda" and fixed_inputs() else 0):
        return None
    timed = ", ".join(f"{name}={size}" for name, size in nearest["sizes"].items())
    return Objection("slower", f"it was measured to be slower than PyTorch at sizes like these ({timed})")


def _unverified_memory(named: dict[str, Any]) -> Objection | None:
    for name in SPECS:
        if named[name].data_ptr() % ALIGNMENT:
            return Objection("alignment", f"argument {name} does not start on a {ALIGNMENT}-byte boundary; clone it")
    for name in _UPDATED:
        if any(other != name and overlap(named[name], named[other]) for other in SPECS):
            return Objection("overlap", f"argument {name} is updated in place, and shares memory with another")
    return None


def _unverified_values(named: dict[str, Any], admission: Admission) -> Objection | None:
    if not (names := fixed_inputs()):
        return None
    if admission.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return Objection("values", f"a CUDA graph could not check that argument {names[0]} has its verified values")
    if (values := _fixed_values.get(admission)) is None:
        drawn = leaves(draw(admission.sizes, admission.device))
        _fixed_values.clear()
        values = _fixed_values[admission] = {name: drawn[name] for name in names}
    for name in names:
        if not torch.equal(named[name], values[name]):
            return Objection("values", f"argument {name} was verified only with the values that get_inputs gives it")
    return None
