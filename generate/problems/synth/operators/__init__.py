"""Every operator that problems are written from. Importing a module registers its operators."""

from . import attention, convolutions, indexing, losses, motifs, norms, pointwise, products, reductions, spatial
from .registry import OPERATORS, Operator, Role

__all__ = [
    "OPERATORS",
    "Operator",
    "Role",
    "attention",
    "convolutions",
    "indexing",
    "losses",
    "motifs",
    "norms",
    "pointwise",
    "products",
    "reductions",
    "spatial",
]
