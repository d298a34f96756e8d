"""What stands in for a swapped layer's `forward`, or for a swapped function."""

import inspect
from collections.abc import Callable
from typing import Any

from torch.compiler import is_compiling


class Route:
    """Offers each call to the layer's kernels, the fastest first, and else runs the layer as it was."""

    def __init__(self) -> None:
        self.dispatchers: list[Any] = []
        self.packages: list[str] = []
        self.fallback_reason: str | None = "it has not been called yet"

    @property
    def __signature__(self) -> inspect.Signature:
        layer = self.dispatchers[0].layer
        return inspect.signature(type(layer).forward.__get__(layer))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            for dispatcher in self.dispatchers:
                if (output := dispatcher.attempt_compiled(args, kwargs)) is not NotImplemented:
                    return output
        else:
            for dispatcher in self.dispatchers:
                if (output := dispatcher.attempt(args, kwargs)) is not NotImplemented:
                    self.fallback_reason = None
                    return output
            # Where one of several kernels was made for these shapes, its reason says the most.
            nearest = min(self.dispatchers, key=lambda one: one.objection.kind == "shape")
            self.fallback_reason = nearest.objection.reason
            nearest.warn()
        return self.dispatchers[0].reference(*args, **kwargs)


def unless_replaced(route: Route, namespace: dict[str, Any], name: str) -> Callable[..., Any]:
    """Whoever patches the function later must still be heard."""
    original = namespace[name]

    def function(*args: Any, **kwargs: Any) -> Any:
        current = namespace[name]
        return route(*args, **kwargs) if current is original else current(*args, **kwargs)

    return function
