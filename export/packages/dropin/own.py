"""The dispatcher of a `ModelNew`, which is the verified model for as long as nobody changes it."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch

from . import reference  # type: ignore[attr-defined]
from .conditions import VERIFIED, Objection, dtype_name
from .dispatcher import Dispatcher
from .samples import constructor_arguments, leaves, own_randomness
from .watch import Tensors, attributes_of, is_config, state_of

_TRAINING = VERIFIED["mode"] == "train"


class OwnDispatcher(Dispatcher):
    def __init__(self, model: torch.nn.Module, args: tuple, kwargs: dict[str, Any]) -> None:
        super().__init__(model, reference.Model.forward.__get__(model))
        self._layers, self._settings = _layers(model), _settings(model)
        with own_randomness():
            verified = _arguments(*constructor_arguments())
        if not _equal(_arguments(args, kwargs), verified):
            reason = f"it was verified for the constructor's arguments {VERIFIED['init_inputs']}"
            self._never = Objection("constructor", reason)

    def reference(self, *args: Any, **kwargs: Any) -> Any:
        return reference.Model.forward(self.layer, *args, **kwargs)

    def attempt_compiled(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        return super().attempt_compiled(args, kwargs) if self.layer.training == _TRAINING else NotImplemented

    def _start(self, weights: Tensors, arguments: Sequence[Any]) -> None:
        super()._start(weights, arguments)
        self._settings = _settings(self.layer)  # What the reference itself sets in its first call is no change.

    def weights(self) -> Tensors | Objection:
        if any(module.training != _TRAINING for module in self.layer.modules()):
            return Objection("mode", f"it was verified after .{VERIFIED['mode']}()")
        weights = state_of(self.layer)
        found = {name: [list(one.shape), dtype_name(one)] for name, one in weights.items()}
        same_weights = all(found.get(name) == spec for name, spec in VERIFIED["weights"].items())
        if _layers(self.layer) != self._layers or not same_weights:
            reason = "its layers, or their weights' shapes or dtypes, are not those that were verified"
            return Objection("weights", reason)
        settings = _settings(self.layer)
        for name, was in self._settings.items():
            if (now := settings.get(name, "absent")) != was:
                return Objection("settings", f"{name} is {now}, not the verified {was}")
        return weights


def _settings(model: torch.nn.Module) -> dict[str, str]:
    """Plain attributes such as `eps`, as text, which stays the same in a copy of the model."""
    found: dict[str, Any] = {}
    for prefix, module in model.named_modules():
        own = attributes_of(module)
        if hasattr(module, "cls_to_become"):  # A lazy layer has yet to learn its sizes, and then drops its hooks.
            own = {name: value for name, value in own.items() if name[0] != "_" and repr(value) != "0"}
        own = {name: vars(value) if is_config(value) else value for name, value in own.items()}
        # An empty slot shows that nothing, such as a bias or another `forward`, was added later.
        slots = {name: one for name, one in module._parameters.items() if one is None} | {"forward": None}
        found |= {f"{prefix}.{name}".lstrip("."): leaf for name, leaf in leaves(slots | own).items()}
    found.pop("forward")  # Whoever wraps the model's own still calls it.
    plain = (bool, int, float, complex, str, type(None), torch.dtype, torch.Size)
    return {
        name: repr(leaf) if isinstance(leaf, plain) else getattr(leaf, "__qualname__", type(leaf).__name__)
        for name, leaf in found.items()
        if not torch.is_tensor(leaf)
    }


def _arguments(args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = inspect.signature(reference.Model.__init__).bind(None, *args, **kwargs)
    bound.apply_defaults()
    return leaves(dict(bound.arguments))


def _equal(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    def same(a: Any, b: Any) -> bool:
        if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
            return a.dtype == b.dtype and torch.equal(a.cpu(), b.cpu())
        return a == b if isinstance(a, int | float) and isinstance(b, int | float) else repr(a) == repr(b)

    return ours.keys() == theirs.keys() and all(same(ours[name], theirs[name]) for name in ours)


def _layers(model: torch.nn.Module) -> list[type]:
    """A lazy layer changes its class on its first call."""
    return [getattr(module, "cls_to_become", None) or type(module) for module in model.modules()][1:]
