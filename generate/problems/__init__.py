"""Problems from wherever users keep them, chosen by level and number, and resized if asked. Imports no torch."""

from .identity import with_graphs
from .load import load_problems
from .options import parse_bytes, parse_count, parse_least_bytes, parse_numbers
from .variants import grow_toys

__all__ = [
    "grow_toys",
    "load_problems",
    "parse_bytes",
    "parse_count",
    "parse_least_bytes",
    "parse_numbers",
    "with_graphs",
]
