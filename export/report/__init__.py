"""One HTML page that shows what the searches did."""

from .page import write_report

__all__ = ["write_report"]
