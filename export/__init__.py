"""What is derived from run logs: the dataset, kernel packages and the report."""

from .dataset import ExportSettings, ExportSummary, export_dataset, push_dataset
from .packages import PackageSummary, package_kernels
from .report import write_report

__all__ = [
    "ExportSettings",
    "ExportSummary",
    "PackageSummary",
    "export_dataset",
    "package_kernels",
    "push_dataset",
    "write_report",
]
