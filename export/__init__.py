"""What is derived from run logs: the dataset, kernel packages and the report."""

from .dataset import export_dataset
from .hub import push_dataset
from .packages import PackageSummary, package_kernels
from .report import write_report
from .settings import ExportSettings
from .summary import ExportSummary

__all__ = [
    "ExportSettings",
    "ExportSummary",
    "PackageSummary",
    "export_dataset",
    "package_kernels",
    "push_dataset",
    "write_report",
]
