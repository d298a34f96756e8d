"""The search: problem sources, authors, prompts, budget and the Ray actors.

from kernelgrove.generate import Settings, run

summary = run("runs/first", Settings(rounds=2))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .estimate import Estimate, dry_run
    from .importer import import_kernels
    from .runner import run
    from .settings import Settings, load_settings
    from .summary import Summary, status

__all__ = ["Estimate", "Settings", "Summary", "dry_run", "import_kernels", "load_settings", "run", "status"]

# Imported on first use: listing problems or reading a status should not wait for Ray.
_MODULES = {
    "Estimate": "estimate",
    "dry_run": "estimate",
    "import_kernels": "importer",
    "run": "runner",
    "Settings": "settings",
    "load_settings": "settings",
    "Summary": "summary",
    "status": "summary",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
