"""Verified kernels. `apply(model)` swaps them into a model; `load("name").ModelNew` is a drop-in for one problem."""

from .applied import Applied
from .index import INDEX, load
from .swapping import apply

__all__ = ["INDEX", "Applied", "apply", "load"]
