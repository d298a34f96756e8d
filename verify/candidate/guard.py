"""Notices when a candidate replaces a clock, or a part of the harness in its own process."""

import sys
import time
from types import FunctionType
from typing import Any

import torch

_TENSOR_METHODS = ("copy_", "take", "sum", "__torch_function__", "__torch_dispatch__")


class Guard:
    def __init__(self) -> None:
        package = str(__package__).rpartition(".")[0]
        ours = [module for name, module in sys.modules.items() if name.startswith(package)]
        classes = [value for module in ours for value in vars(module).values() if isinstance(value, type)]
        owners = [time, torch.cuda.Event, torch.cuda.Stream, *ours, *(c for c in classes if package in c.__module__)]
        self._places: list[tuple[Any, str]] = [(torch.cuda, name) for name in ("synchronize", "Event", "Stream")]
        self._places += [(torch.Tensor, name) for name in _TENSOR_METHODS]
        self._places += [(owner, name) for owner in owners for name, value in vars(owner).items() if callable(value)]
        self._before = [self._identity(owner, name) for owner, name in self._places]

    def replaced(self) -> str | None:
        if sys.getprofile() or sys.gettrace():
            return "the interpreter's trace hook"
        for (owner, name), before in zip(self._places, self._before, strict=True):
            if any(now is not then for now, then in zip(self._identity(owner, name), before, strict=True)):
                return f"{owner.__name__}.{name}"
        return None

    @staticmethod
    def _identity(owner: Any, name: str) -> tuple[object, object]:
        value = vars(owner).get(name)
        return value, value.__code__ if isinstance(value, FunctionType) else None
