"""What this package's kernel was verified on, and how the drop-in says that a call is something else."""

import json
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import torch

HERE = Path(__file__).parent
VERIFIED: dict[str, Any] = json.loads((HERE / "verified.json").read_text(encoding="utf-8"))
ALIGNMENT = 64
"""Bytes. Every new tensor has it, so vector loads may count on it; a slice may lack it."""
PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)

_said: set[str] = set()


class KernelWarning(UserWarning):
    """The reference ran instead of the kernel."""


class Unusable(Exception):
    """The kernel cannot serve, for the reason given."""


class Objection(NamedTuple):
    """Why the kernel does not get a call. There is one warning for each kind."""

    kind: str
    reason: str

    def warn_once(self) -> None:
        if self.kind not in _said:
            message = f"{VERIFIED['name']}: running the PyTorch reference instead of the kernel: {self.reason}"
            warnings.warn(message, KernelWarning, stacklevel=2)
            _said.add(self.kind)  # Afterwards, so that a filter that makes it an error does so every time.


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
