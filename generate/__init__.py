"""Runs: problems go through searches, whose kernels are verified on a Ray cluster, into a run log.

from kernelgrove.generate import Settings, run

summary = run("runs/first", Settings(rounds=2))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .driver.estimate import Estimate, dry_run
    from .driver.runner import run
    from .driver.settings import Settings, load_settings
    from .driver.summary import Summary, status
    from .evaluation.evaluator import evaluate
    from .evaluation.scores import Evaluation, score
    from .importing.importer import import_kernels
    from .service.rl_rows import write_rl_rows
    from .service.server import serve
    from .service.settings import ServiceSettings

__all__ = [
    "Estimate",
    "Evaluation",
    "ServiceSettings",
    "Settings",
    "Summary",
    "dry_run",
    "evaluate",
    "import_kernels",
    "load_settings",
    "run",
    "score",
    "serve",
    "status",
    "write_rl_rows",
]

# Imported on first use: listing problems or reading a status should not wait for Ray.
_MODULES = {
    "Estimate": "driver.estimate",
    "dry_run": "driver.estimate",
    "evaluate": "evaluation.evaluator",
    "Evaluation": "evaluation.scores",
    "score": "evaluation.scores",
    "import_kernels": "importing.importer",
    "run": "driver.runner",
    "write_rl_rows": "service.rl_rows",
    "serve": "service.server",
    "ServiceSettings": "service.settings",
    "Settings": "driver.settings",
    "load_settings": "driver.settings",
    "Summary": "driver.summary",
    "status": "driver.summary",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
