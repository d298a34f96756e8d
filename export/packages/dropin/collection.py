"""Verified kernels by problem. `load("name").ModelNew` is a drop-in for that problem's `Model`."""

import importlib
import json
from pathlib import Path
from types import ModuleType
from typing import Any

__all__ = ["INDEX", "load"]

INDEX: dict[str, list[dict[str, Any]]] = json.loads((Path(__file__).parent / "index.json").read_text(encoding="utf-8"))
"""Each problem's packages, by the problem's name."""


def load(problem: str, precision: str | None = None, device: Any = None, mode: str | None = None) -> ModuleType:
    """The fastest package that suits this machine. `problem` is a problem's name or id, or a package's name."""
    import torch

    entries = [entry for entries in INDEX.values() for entry in entries]
    named = [entry for entry in entries if problem in (entry["problem"], entry["problem_id"], entry["name"])]
    if not named:
        raise LookupError(
            f"no kernel here is for {problem!r}; there are: {', '.join(INDEX) or 'none'}."
            " The collection's README says why a problem has no package"
        )
    wanted = {"precision": precision, "device": device and torch.device(device).type, "mode": mode}
    fitting = [entry for entry in named if all(value in (None, entry[key]) for key, value in wanted.items())]
    if not fitting or len({entry["problem_id"] for entry in fitting}) > 1:
        choices = "; ".join(" ".join(entry[key] for key in ("name", *wanted, "problem_id")) for entry in named)
        trouble = "names several problems" if fitting else "has no such package"
        raise LookupError(f"{problem!r} {trouble}; choose among: {choices}")
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device()) if torch.cuda.is_available() else None

    def rank(entry: dict[str, Any]) -> tuple[bool, bool, bool, float]:
        same_card = bool(gpu and entry["hardware"] == gpu.name)
        same_arch = bool(gpu and entry["arch"] == f"{gpu.major}.{gpu.minor}")
        return same_card, same_arch, entry["device"] == "cpu", entry["speedup"]

    return importlib.import_module(f".{max(fitting, key=rank)['name'].replace('-', '_')}", __name__)
