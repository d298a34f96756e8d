"""Hears each call of a model's modules, and of the plain functions that their `forward` methods call."""

import contextlib
import functools
import inspect
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import torch


class Site(NamedTuple):
    """Names one call in a run of the model, the same in every run."""

    name: str
    """A module's in the model, or a function's after its Python module's and a colon."""
    number: int


Around = Callable[[Site, Any, tuple, dict[str, Any], Callable[[], Any]], Any]
"""Gets the site, the module or function, its arguments, and the call itself, which it must make."""


@contextlib.contextmanager
def tapped(model: torch.nn.Module, around: Around, only: Collection[str] | None = None) -> Iterator[None]:
    """For one run of the model."""
    counts: Counter[str] = Counter()

    def tap(name: str, layer: Any, function: Callable[..., Any]) -> Callable[..., Any]:
        def heard(*args: Any, **kwargs: Any) -> Any:
            counts[name] += 1
            return around(Site(name, counts[name]), layer, args, kwargs, lambda: function(*args, **kwargs))

        return functools.update_wrapper(heard, function, updated=())

    functions = {name: place for module in model.modules() for name, place in _functions(module).items()}
    called = {id(namespace[key]) for namespace, key in functions.values()}
    with contextlib.ExitStack() as undo:
        for name, module in model.named_modules():
            if id(module) not in called and "forward" not in vars(module) and (only is None or name in only):
                vars(module)["forward"] = tap(name, module, module.forward)
                undo.callback(vars(module).pop, "forward")
        for name, (namespace, key) in functions.items():
            if only is None or name in only:
                undo.callback(namespace.update, {key: namespace[key]})
                namespace[key] = tap(name, namespace[key], namespace[key])
        yield


def _functions(module: torch.nn.Module) -> dict[str, tuple[dict[str, Any], str]]:
    """Transformers makes modules of some of its functions."""
    forward = inspect.unwrap(type(module).forward)
    if not inspect.isfunction(forward) or forward.__module__.startswith("torch."):
        return {}
    found = {name: forward.__globals__.get(name) for name in forward.__code__.co_names}
    return {
        f"{forward.__module__}:{name}": (forward.__globals__, name)
        for name, one in found.items()
        if isinstance(one, torch.nn.Module)
        or (inspect.isfunction(one) and not str(one.__module__).startswith("torch."))
    }
