"""Swaps the collection's kernels into a model's matching layers."""

import itertools
import types
from typing import Any

import torch

from .applied import Applied
from .functions import FunctionLayer, called_by, globals_of, reading
from .index import best_first, import_package
from .routes import Route, unless_replaced

_NO_KERNEL = "no kernel here computes the same"
_numbers = itertools.count()


def apply(model: torch.nn.Module, precision: str | None = None) -> Applied:
    """Swaps a kernel into every layer that computes what one was verified for. Returns what it did, and can undo it.

    Call it when the model has its device, dtype and mode. Each kernel is loaded and checked against its layer now.
    With `precision="fp32"`, kernels of the classes "reduced" and "loose" are not used; "reduced" rules out "loose".
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"apply takes a torch.nn.Module, not a {type(model).__name__}")
    too_loose = {None: (), "loose": (), "reduced": ("loose",), "fp32": ("reduced", "loose")}.get(precision)
    if too_loose is None:
        raise ValueError(f"precision must be fp32, reduced or loose, not {precision!r}")
    swapper = _Swapper(model, too_loose)
    try:
        swapper.visit("", model, _device_of(model, torch.get_default_device()))
    except BaseException:
        swapper.applied.undo()
        raise
    return swapper.applied


class _Swapper:
    def __init__(self, model: torch.nn.Module, too_loose: tuple[str, ...]) -> None:
        self.applied = Applied()
        self._packages: list[Any] = []
        self._functions: dict[tuple[int, str, torch.device], tuple[str, Route] | str] = {}
        # A function may be a module that all models share, which must stay as it is.
        self._seen = {id(function) for module in model.modules() for function in called_by(module).values()}
        held = itertools.chain(model.parameters(), model.buffers())
        devices = {one.device.type for one in held} or {"cpu", "cuda" if torch.cuda.is_available() else "cpu"}
        self._weightless = next(itertools.chain(model.parameters(), model.buffers()), None) is None
        for entry in best_first():
            reason = "no layer computes the same"
            if entry["device"] not in devices:
                reason = f"it is for {entry['device']}, and the model is on {', '.join(sorted(devices))}"
            elif entry["precision"] in too_loose:
                reason = f"its precision class is {entry['precision']}"
            else:
                try:
                    self._packages.append(import_package(entry))
                except Exception as error:
                    reason = f"it cannot be imported: {error}"
            self.applied.unused[entry["name"]] = reason

    def visit(self, name: str, module: torch.nn.Module, device: torch.device) -> None:
        if id(module) in self._seen:
            return
        self._seen.add(id(module))
        device, reason = _device_of(module, device), _NO_KERNEL
        if isinstance(module, torch.jit.ScriptModule):
            self.applied.left[name] = "it is TorchScript"
            return
        if (forward := vars(module).get("forward")) is not None:
            if type(forward).__name__ == Route.__name__:
                self.applied.left[name] = "it is swapped already"
                return
            reason = "its forward has been replaced already"
        else:
            module.forward = route = Route()  # First, since a kernel takes any later change for a reason to look again.
            self.applied._forwards.append((module, route))
            reason = self._fill(route, module, None, device)
            if route.dispatchers:
                self._record(name, route)
                return
            self.applied._forwards.pop()
            del module.forward
            self._swap_functions(name, module, device)
        children = list(module.named_children())
        if reason != _NO_KERNEL or not children:
            self.applied.left[name] = reason
        for child_name, child in children:
            self.visit(f"{name}.{child_name}".lstrip("."), child, device)

    def _fill(self, route: Route, layer: torch.nn.Module, function: str | None, device: torch.device) -> str:
        """Adds every kernel that suits the layer. Returns why the nearest of the others does not."""
        reason = _NO_KERNEL
        for package in list(self._packages):
            matching, verified = package.matching, package.VERIFIED
            # Only a function of the same name is tried: any other might do anything when it is called.
            if function not in (None, matching.FUNCTION) or not (self._weightless or verified["device"] == device.type):
                continue
            try:
                if not matching.resembles(layer):
                    continue
                dispatcher = matching.LayerDispatcher(layer)
                place = (
                    device if verified["device"] == device.type else torch.empty(0, device=verified["device"]).device
                )
                objection = dispatcher.warm_up(place)
            except matching.Untraceable as error:
                self.applied.unused[verified["name"]] = str(error)
                self._packages.remove(package)
                continue
            if objection is None:
                route.dispatchers.append(dispatcher)
                route.packages.append(verified["name"])
                self.applied.unused.pop(verified["name"], None)
            elif objection.kind != "unrelated" and (objection.kind != "untraced" or function or verified["weights"]):
                reason = f"{verified['name']}: {objection.reason}" if reason == _NO_KERNEL else reason
        return reason

    def _swap_functions(self, name: str, module: torch.nn.Module, device: torch.device) -> None:
        wanted, namespace = {package.matching.FUNCTION for package in self._packages}, globals_of(module)
        swaps: dict[str, tuple[str, Route]] = {}
        for function in wanted.intersection(called_by(module)):
            if (key := (id(namespace), function, device)) not in self._functions:
                self._functions[key] = self._alias(namespace, function, device)
            if isinstance(found := self._functions[key], str):
                self.applied.left[f"{name}.{function}".lstrip(".")] = found
            else:
                swaps[function] = found
        forward = swaps and reading(type(module).forward, {function: alias for function, (alias, _) in swaps.items()})
        if forward:
            module.forward = bound = types.MethodType(forward, module)
            self.applied._forwards.append((module, bound))
        for function, (_, route) in swaps.items():
            if forward:
                self._record(f"{name}.{function}".lstrip("."), route)
            else:
                self.applied.left[f"{name}.{function}".lstrip(".")] = "a decorator hides its caller's forward"

    def _alias(self, namespace: dict[str, Any], function: str, device: torch.device) -> tuple[str, Route] | str:
        """A new global for the function with its kernels, or why it has none."""
        reason = self._fill(route := Route(), FunctionLayer(namespace[function]), function, device)
        if not route.dispatchers:
            return reason
        alias = next(name for number in _numbers if (name := f"{function}_with_kernel_{number}") not in namespace)
        namespace[alias] = unless_replaced(route, namespace, function)
        return alias, route

    def _record(self, name: str, route: Route) -> None:
        self.applied.swapped[name], self.applied._routes[name] = route.packages, route


def _device_of(module: torch.nn.Module, around: torch.device) -> torch.device:
    return next((one.device for one in itertools.chain(module.parameters(), module.buffers())), around)
