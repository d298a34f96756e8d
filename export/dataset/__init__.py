"""The Hugging Face dataset: `selection` decides what goes in, `rows` makes the rows, and `write` runs the export."""

from .hub import push_dataset
from .settings import ExportSettings
from .summary import ExportSummary
from .write import export_dataset

__all__ = ["ExportSettings", "ExportSummary", "export_dataset", "push_dataset"]
