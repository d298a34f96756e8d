"""Whether a layer of another model computes what this package's problem does. A collection's `apply` asks."""

import functools
from collections import Counter
from typing import Any

import torch

from . import reference  # type: ignore[attr-defined]
from .conditions import VERIFIED, Objection
from .dispatcher import Dispatcher
from .samples import GREATEST, LEAST, USUAL, Sizes, construct
from .tracing import Computation, trace
from .watch import Tensors, state_of

FUNCTION: str | None = getattr(reference, "FUNCTION", None)
"""The name of the plain function that the problem stands for, if it is no module."""

_ODD = tuple(min(high, (low + usual) // 2 | 1) for low, high, usual in zip(LEAST, GREATEST, USUAL, strict=True))
_PROBES = tuple(dict.fromkeys([USUAL, LEAST, GREATEST, _ODD]))
"""A layer may take another path for one token, or for very many."""
_UNRELATED = Objection("unrelated", "it no longer computes what the kernel does")


class Untraceable(Exception):
    """The problem itself cannot be traced, so that no layer can be shown to match it."""


class LayerDispatcher(Dispatcher):
    def __init__(self, layer: torch.nn.Module) -> None:
        super().__init__(layer, getattr(layer, "signature_from", None) or type(layer).forward.__get__(layer))

    def reference(self, *args: Any, **kwargs: Any) -> Any:
        return type(self.layer).forward(self.layer, *args, **kwargs)

    def weights(self) -> Tensors | Objection:
        if any("forward" in vars(module) for module in list(self.layer.modules())[1:]):
            return Objection("replaced", "the forward of one of its submodules was replaced")
        names: dict[str, str] = {}
        for sizes in _PROBES:
            wanted = _verified(sizes)
            try:
                found = trace(self.layer, type(self.layer).forward, sizes)
            except Exception as error:
                return Objection("untraced", f"it cannot be traced on the kernel's inputs: {_cause(error)}")
            if objection := _difference(found, wanted, at_usual_sizes=sizes == USUAL):
                return objection
            for ours, theirs in zip(wanted.weights, found.weights, strict=True):
                if names.setdefault(ours, theirs) != theirs:
                    return Objection("computation", "it uses other weights at some sizes")
        state = state_of(self.layer)
        return {ours: state[theirs] for ours, theirs in names.items()}


def resembles(layer: torch.nn.Module) -> bool:
    """A quick first test."""
    return _shapes(layer) == _own_shapes()


def _difference(found: Computation, wanted: Computation, at_usual_sizes: bool) -> Objection | None:
    if [name for name, _ in found.steps] != [name for name, _ in wanted.steps]:
        return _UNRELATED if at_usual_sizes else Objection("computation", "it takes another path at some sizes")
    for (name, theirs), (_, ours) in zip(found.steps, wanted.steps, strict=True):
        if theirs != ours:
            return Objection("computation", f"it has {name}({theirs}) where the kernel has {name}({ours})")
    if found.overwritten - set(VERIFIED["updated_inputs"]):
        return Objection("computation", "it overwrites an argument, which the kernel need not do")
    return None


def _shapes(layer: torch.nn.Module) -> Counter[tuple[int, ...]]:
    return Counter(() if torch.nn.parameter.is_lazy(one) else tuple(one.shape) for one in layer.parameters())


@functools.cache
def _model() -> torch.nn.Module:
    try:
        return construct(reference.Model, torch.device("meta")).to("meta")
    except Exception as error:
        raise Untraceable(f"its problem cannot be constructed: {_cause(error)}") from error


@functools.cache
def _own_shapes() -> Counter[tuple[int, ...]]:
    return _shapes(_model())


@functools.cache
def _verified(sizes: Sizes) -> Computation:
    try:
        return trace(_model(), reference.Model.forward, sizes)
    except Exception as error:
        raise Untraceable(f"its problem cannot be traced: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0][:200] or type(error).__name__
