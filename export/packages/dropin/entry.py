"""`ModelNew` is the problem's `Model`, with a verified kernel behind its `forward`."""

import copy
from typing import Any

from torch.compiler import is_compiling

from . import matching, reference  # type: ignore[attr-defined]
from .conditions import VERIFIED, KernelWarning
from .own import OwnDispatcher

__all__ = ["VERIFIED", "KernelWarning", "Model", "ModelNew", "get_init_inputs", "get_inputs", "matching"]

Model, get_init_inputs, get_inputs = reference.Model, reference.get_init_inputs, reference.get_inputs


class ModelNew(reference.Model):
    """Takes the constructor's arguments and the `state_dict` of `Model`, and runs it where the kernel cannot serve."""

    _kernel_dispatcher: OwnDispatcher | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._kernel_dispatcher = OwnDispatcher(self, args, kwargs)

    @property
    def fallback_reason(self) -> str | None:
        """Why the last call ran the reference; None if it ran the kernel."""
        objection = self._kernel_dispatcher and self._kernel_dispatcher.objection
        return objection.reason if objection else None

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        dispatcher = self._kernel_dispatcher
        if dispatcher is None:  # The constructor is trying its layers out.
            output = NotImplemented
        elif is_compiling():
            output = dispatcher.attempt_compiled(args, kwargs) if dispatcher.layer is self else NotImplemented
        else:
            if dispatcher.layer is not self:  # A shallow copy, as DataParallel makes.
                dispatcher = self._kernel_dispatcher = copy.copy(dispatcher)
                dispatcher.layer = self
            if (output := dispatcher.attempt(args, kwargs)) is NotImplemented:
                dispatcher.warn()
        return super().forward(*args, **kwargs) if output is NotImplemented else output
