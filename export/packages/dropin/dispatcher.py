"""Sends a call to the kernel where that was verified, and to the reference everywhere else."""

import contextlib
import inspect
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from .instance import Instance, own_randomness
from .loader import HERE, Loader, Unusable
from .updates import overlap
from .watch import state_of

VERIFIED: dict[str, Any] = json.loads((HERE / "verified.json").read_text(encoding="utf-8"))
ALIGNMENT = 64
"""Bytes. Every new tensor has it, so vector loads may count on it; a slice may lack it."""

_ARITY = 1 + max((int(name.partition(".")[0]) for name in VERIFIED["inputs"] | VERIFIED["other_inputs"]), default=-1)
_loader = Loader(VERIFIED)
_said: set[str] = set()


class KernelWarning(UserWarning):
    """The reference ran instead of the kernel, or the kernel leaves buffers stale."""


class Dispatcher:
    def __init__(self, model: torch.nn.Module, problem: Any, args: tuple, kwargs: dict[str, Any]) -> None:
        with own_randomness():
            verified = _arguments(problem.Model, problem.get_init_inputs(), {})
        self.reason: str | None = "it has not been called yet"
        self._layers = _layers(model)
        self._instance: Instance | None = None
        self._never: tuple[str, str] | None = None
        if not _equal(_arguments(problem.Model, args, kwargs), verified):
            self._never = "constructor", f"it was verified for the constructor's arguments {VERIFIED['init_inputs']}"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_instance": None}

    def call(self, model: Any, problem: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        def reference() -> Any:
            return problem.Model.forward(model, *args, **kwargs)

        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return reference()  # Neither can see into the kernel.
        arguments = _positional(problem.Model.forward, model, args, kwargs) if kwargs or len(args) > _ARITY else args
        leaves = dict(_leaves(arguments))
        tensors = [leaf for leaf in leaves.values() if isinstance(leaf, torch.Tensor)]
        objection = self._never or _unverified_inputs(leaves) or self._unverified_use(model, tensors)
        if objection is None:
            device = next((one.device for one in tensors), torch.device(VERIFIED["device"]))
            with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
                objection = _unverified_stream() or self._prepare(model, problem, device)
                if objection is None and self._instance:
                    self.reason = None
                    updated = [leaves[name] for name in VERIFIED["updated_inputs"]]
                    if self._instance.checked:
                        return self._instance(arguments, updated)
                    # Before release 0.2, nobody looked whether the reference updates an argument.
                    updated = tensors if VERIFIED["older_checks"] else updated
                    return self._first_call(self._instance, arguments, updated, reference)
        assert objection
        self._object(*objection)
        if self._instance:
            self._instance.watch.unmark()
        return reference()

    def _unverified_use(self, model: torch.nn.Module, tensors: list[torch.Tensor]) -> tuple[str, str] | None:
        if torch.is_grad_enabled() and any(one.requires_grad for one in (*tensors, *model.parameters())):
            return "gradients", "gradients are needed; call it under torch.no_grad() to use the kernel"
        if torch.is_autocast_enabled(VERIFIED["device"]):
            return "autocast", "it was not verified under autocast"
        known = self._instance and self._instance.watch.modules[0] is model
        modules = self._instance.watch.modules if self._instance and known else list(model.modules())
        if any(module.training != (VERIFIED["mode"] == "train") for module in modules):
            return "mode", f"it was verified after .{VERIFIED['mode']}()"
        if any(module._forward_hooks or module._forward_pre_hooks for module in modules[1:]):
            return "hooks", "the kernel would skip the hooks on its submodules"
        return None

    def _prepare(self, model: torch.nn.Module, problem: Any, device: torch.device) -> tuple[str, str] | None:
        if self._instance and self._instance.device == device and self._instance.is_current(model):
            return None
        if self._instance:
            self._instance.watch.unmark()
        self._instance = None
        if device.type == "cuda" and (arch := "{}.{}".format(*torch.cuda.get_device_capability())) != VERIFIED["arch"]:
            return "device", f"it was verified on compute capability {VERIFIED['arch']}, and this GPU has {arch}"
        weights = state_of(model)
        found = {name: [list(one.shape), _dtype(one)] for name, one in weights.items()}
        same_layers = _layers(model) == self._layers
        if not same_layers or any(found.get(name) != spec for name, spec in VERIFIED["weights"].items()):
            return "weights", "its layers, or their weights' shapes or dtypes, are not those that were verified"
        if any(one.device != device for one in model.parameters()):
            return "weights", f"its weights are not on {device}"
        try:
            self._instance = Instance(model, problem, _loader, device)
        except Unusable as error:
            self._never = "unusable", str(error)
        return self._never

    def _first_call(
        self, instance: Instance, arguments: Sequence[Any], updated: Sequence[torch.Tensor], reference: Any
    ) -> Any:
        try:
            output, fault = instance.first_call(arguments, updated, reference)
        except Unusable as error:
            output, fault = reference(), str(error)
        if fault:
            self._instance, self._never = None, ("unusable", fault)
            self._object(*self._never)
        elif stale := VERIFIED["stale_buffers"]:
            _say_once("stale", f"the kernel does not update {', '.join(stale)} as the reference does")
        return output

    def _object(self, kind: str, reason: str) -> None:
        self.reason = reason
        _say_once(kind, f"running the PyTorch reference instead of the kernel: {reason}")


def _say_once(kind: str, message: str) -> None:
    if kind not in _said:
        warnings.warn(f"{VERIFIED['name']}: {message}", KernelWarning, stacklevel=2)
        _said.add(kind)  # Afterwards, so that a filter that makes it an error does so every time.


def _unverified_inputs(leaves: dict[str, Any]) -> tuple[str, str] | None:
    specs, others = VERIFIED["inputs"], VERIFIED["other_inputs"]
    if len(leaves) != len(specs) + len(others):
        return "arguments", "it was verified with other arguments"
    for name, leaf in leaves.items():
        if name not in specs:
            if isinstance(leaf, torch.Tensor) or repr(leaf) != others.get(name):
                return "arguments", f"argument {name} was verified as {others.get(name, 'absent')}"
            continue
        spec = specs[name]
        if type(leaf) not in (torch.Tensor, torch.nn.Parameter) or leaf.layout != torch.strided or leaf.is_nested:
            return "arguments", f"argument {name} is no plain tensor"
        if list(leaf.shape) != spec["shape"]:
            return "shape", f"argument {name} has shape {tuple(leaf.shape)}, not the verified {tuple(spec['shape'])}"
        if _dtype(leaf) != spec["dtype"]:
            return "dtype", f"argument {name} is {_dtype(leaf)}, not the verified {spec['dtype']}"
        if leaf.device.type != VERIFIED["device"]:
            return "device", f"argument {name} is on {leaf.device.type}, and the kernel is for {VERIFIED['device']}"
        if any(size > 1 and a != b for size, a, b in zip(leaf.shape, leaf.stride(), spec["strides"], strict=True)):
            return "strides", f"argument {name} has strides {leaf.stride()}, not the verified {tuple(spec['strides'])}"
        if leaf.data_ptr() % ALIGNMENT:
            return "alignment", f"argument {name} does not start on a {ALIGNMENT}-byte boundary; clone it"
    for name in VERIFIED["updated_inputs"]:
        if any(other != name and overlap(leaves[name], leaves[other]) for other in specs):
            return "overlap", f"argument {name} is updated in place, and shares memory with another"
    return None


def _unverified_stream() -> tuple[str, str] | None:
    if VERIFIED["default_stream_only"] and torch.cuda.current_stream() != torch.cuda.default_stream():
        return "stream", "the kernel launches on the default CUDA stream, and another is current"
    return None


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor | torch.Size) or not isinstance(value, list | tuple | Mapping):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _leaves(item, f"{path}.{key}" if path else str(key))


def _positional(forward: Any, model: Any, args: tuple, kwargs: dict[str, Any]) -> tuple:
    """The kernel's `forward` may name its arguments otherwise. What is left over fails the check of the inputs."""
    bound = inspect.signature(forward).bind(model, *args, **kwargs)
    for name, parameter in list(bound.signature.parameters.items())[1 + _ARITY :]:
        given = bound.arguments.get(name, parameter.empty)
        if name in bound.arguments and not torch.is_tensor(given) and repr(given) == repr(parameter.default):
            del bound.arguments[name]  # A default that is spelt out changes nothing.
    return (*bound.args[1:], *([bound.kwargs] if bound.kwargs else []))


def _arguments(make: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = inspect.signature(make.__init__).bind(None, *args, **kwargs)
    bound.apply_defaults()
    return dict(_leaves(dict(bound.arguments)))


def _equal(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    def same(a: Any, b: Any) -> bool:
        if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
            return a.dtype == b.dtype and torch.equal(a.cpu(), b.cpu())
        return a == b if isinstance(a, int | float) and isinstance(b, int | float) else repr(a) == repr(b)

    return ours.keys() == theirs.keys() and all(same(ours[name], theirs[name]) for name in ours)


def _layers(model: torch.nn.Module) -> list[type]:
    """A lazy layer changes its class on its first call."""
    return [getattr(module, "cls_to_become", None) or type(module) for module in model.modules()][1:]


def _dtype(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
