"""A whole model in, its hot layers out as problems. Importing this does not import torch."""

from .command import extract
from .records import ExtractedLayer, Extraction, LeftLayer, parse_size

__all__ = ["ExtractedLayer", "Extraction", "LeftLayer", "extract", "parse_size"]
