"""Gives one module its own version of a plain function that its `forward` calls, such as a rotary embedding.

The function is a global, which other models share. So the module gets a copy of `forward` that reads another global.
"""

import dis
import functools
import inspect
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch


class FunctionLayer(torch.nn.Module):
    """The function as a layer without weights, which is what a package can stand in for."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        vars(self).update(function=function, signature_from=function)  # It may be a module, and is no part of this.
        self.eval()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return vars(self)["function"](*args, **kwargs)


def globals_of(module: torch.nn.Module) -> dict[str, Any]:
    return getattr(inspect.unwrap(type(module).forward), "__globals__", {})


def called_by(module: torch.nn.Module) -> dict[str, Any]:
    """The functions that its `forward` reads as globals, by name."""
    code, found = getattr(inspect.unwrap(type(module).forward), "__code__", None), globals_of(module)
    return {name: found[name] for name in _global_names(code) if callable(found.get(name))} if code else {}


def reading(forward: Any, aliases: Mapping[str, str]) -> Any:
    """A copy that reads each global under its alias. Decorators are copied too; None if one cannot be."""
    code, cells, inner = forward.__code__, forward.__closure__ or (), None
    if (wrapped := getattr(forward, "__wrapped__", None)) is None:
        code = code.replace(co_names=tuple(aliases.get(name, name) for name in code.co_names))
    else:
        inner = reading(wrapped, aliases) if inspect.isfunction(wrapped) else None
        if inner is None or not any(_holds(cell, wrapped) for cell in cells):
            return None
        cells = tuple(types.CellType(inner) if _holds(cell, wrapped) else cell for cell in cells)
    twin = types.FunctionType(code, forward.__globals__, forward.__name__, forward.__defaults__, cells)
    twin.__kwdefaults__ = forward.__kwdefaults__
    return twin if inner is None else functools.update_wrapper(twin, inner)


def _holds(cell: types.CellType, function: Any) -> bool:
    try:
        return cell.cell_contents is function
    except ValueError:
        return False


@functools.cache
def _global_names(code: types.CodeType) -> list[str]:
    """A name that is also used as an attribute cannot be changed for the global alone."""
    uses = [
        (one.opname == "LOAD_GLOBAL", one.argval) for one in dis.get_instructions(code) if one.opcode in dis.hasname
    ]
    return list(dict.fromkeys(name for is_global, name in uses if is_global and (False, name) not in uses))
