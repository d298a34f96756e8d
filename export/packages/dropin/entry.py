"""`ModelNew` is the problem's `Model`, with a verified kernel behind its `forward`."""

from typing import Any

from . import reference  # type: ignore[attr-defined]
from .dispatcher import VERIFIED, Dispatcher, KernelWarning

__all__ = ["VERIFIED", "KernelWarning", "Model", "ModelNew", "get_init_inputs", "get_inputs"]

Model, get_init_inputs, get_inputs = reference.Model, reference.get_init_inputs, reference.get_inputs


class ModelNew(reference.Model):
    """Takes the constructor's arguments and the `state_dict` of `Model`, and runs it where the kernel cannot serve."""

    _kernel_dispatcher: Dispatcher | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._kernel_dispatcher = Dispatcher(self, reference, args, kwargs)

    @property
    def fallback_reason(self) -> str | None:
        """Why the last call ran the reference; None if it ran the kernel."""
        return self._kernel_dispatcher.reason if self._kernel_dispatcher else None

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self._kernel_dispatcher is None:  # The constructor is trying its layers out.
            return super().forward(*args, **kwargs)
        return self._kernel_dispatcher.call(self, reference, args, kwargs)
