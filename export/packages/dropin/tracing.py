"""Writes down what a layer computes: its operators with their constants, whatever its class or its names."""

import copy
import functools
import logging
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map

from .comparing import tensors_in
from .conditions import VERIFIED, dtype_name
from .samples import Sizes, leaves, map_leaves, map_tensors, outline, own_randomness
from .watch import Watch, state_of


class Computation(NamedTuple):
    steps: list[tuple[str, str]]
    """Each operator, and its arguments. Weights are numbered in the order of their first use."""
    weights: list[str]
    """Their names, in that order."""
    overwritten: set[str]
    """The arguments that it writes to."""


def trace(layer: torch.nn.Module, forward: Callable[..., Any], sizes: Sizes) -> Computation:
    """Runs a hollow copy on the verified arguments, as fake tensors. Raises whatever the layer does."""
    device, arguments = torch.device(VERIFIED["device"]), outline(sizes)

    @functools.cache  # Tensors hash by identity, so tied weights stay tied.
    def fake(one: torch.Tensor) -> torch.Tensor:
        strides = one.stride() if one.is_meta else torch.empty(one.shape, device="meta").stride()
        return torch.empty_strided(one.shape, strides, dtype=one.dtype, device=device)

    quiet = mock.patch.object(logging.getLogger("torch._subclasses.fake_tensor"), "disabled", True)
    with quiet, own_randomness(), torch.inference_mode(False), torch.no_grad(), _fake_mode():
        twin, arguments = _hollow(layer, fake, {}), map_tensors(arguments, fake)
        watch, tensors = Watch(twin), {name: one for name, one in leaves(arguments).items() if torch.is_tensor(one)}
        with _Listener(tensors, state_of(twin)) as listener:
            output = forward(twin, *arguments)
        if watch.changed():
            raise RuntimeError("it keeps state from one call to the next")
        ending = "return", repr(map_leaves(output, lambda _, leaf: listener.spell(leaf))) + type(output).__name__
        overwritten = {name for name, one in tensors.items() if one._version}
    return Computation([*listener.steps, ending], listener.weights, overwritten)


@functools.cache
def _fake_mode() -> FakeTensorMode:
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    mode._allow_unsafe_data_ptr_access = False  # A layer with a kernel of its own must not launch it on nothing.
    return mode


def _hollow(module: torch.nn.Module, fake: Callable[[torch.Tensor], Any], made: dict[int, Any]) -> Any:
    """A copy without weights or hooks, in which a call can change nothing of the original."""

    def inside(value: Any) -> Any:
        if isinstance(value, torch.nn.Module):
            return made.get(id(value)) or _hollow(value, fake, made)
        if type(value) in (list, tuple):
            return type(value)(map(inside, value))
        if isinstance(value, dict):
            twin = copy.copy(value)
            twin.update({key: inside(item) for key, item in value.items()})
            return twin
        return fake(value) if torch.is_tensor(value) else value

    twin = made[id(module)] = object.__new__(type(module))
    vars(twin).update({name: inside(value) for name, value in vars(module).items() if name != "_compiled_call_impl"})
    twin._forward_hooks.clear()
    twin._forward_pre_hooks.clear()
    return twin


class _Listener(TorchDispatchMode):
    def __init__(self, arguments: dict[str, torch.Tensor], weights: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.steps: list[tuple[str, str]] = []
        self.weights: list[str] = []
        self._unused = {one: name for name, one in weights.items()}
        self._names = {one: f"argument {name}" for name, one in arguments.items()}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first operator would import torch._dynamo, which takes a second.

    def spell(self, value: Any) -> Any:
        if not torch.is_tensor(value):
            return value.type if isinstance(value, torch.device) else value
        if value in self._unused and value not in self._names:
            self.weights.append(self._unused[value])
            self._names[value] = f"weight {len(self.weights)}: {dtype_name(value)} {list(value.shape)}"
        if value not in self._names:
            raise RuntimeError("it reads a tensor that is neither an argument nor one of its weights")
        return self._names[value]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func._opname in ("detach", "alias"):
            self._names[result] = self.spell(args[0])
        elif func.namespace != "prim":
            if func._opname == "lift_fresh" and not isinstance(args[0], FakeTensor):
                with _disable_current_modes():
                    given: Any = (args[0].tolist(), args[0].dtype), {}
            else:
                given = tree_map(self.spell, (args, kwargs or {}))
            words = [*map(str, given[0]), *(f"{key}={value}" for key, value in given[1].items())]
            self.steps.append((func._opname, ", ".join(words)))
            self._names |= {one: f"step {len(self.steps)}.{at}" for at, one in enumerate(tensors_in(result))}
        return result
