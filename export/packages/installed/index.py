"""The collection's packages, and which of them suits this machine."""

import importlib.util
import json
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

Entry = dict[str, Any]

_HERE = Path(__file__).parent
INDEX: dict[str, list[Entry]] = json.loads((_HERE / "index.json").read_text(encoding="utf-8"))
"""Each problem's packages, by the problem's name."""


def load(problem: str, precision: str | None = None, device: Any = None, mode: str | None = None) -> ModuleType:
    """The fastest package that suits this machine. `problem` is a problem's name or id, or a package's name."""
    known = [entry for entry in best_first() if problem in (entry["problem"], entry["problem_id"], entry["name"])]
    if not known:
        raise LookupError(
            f"no kernel here is for {problem!r}; there are: {', '.join(INDEX) or 'none'}."
            " The collection's README says why a problem has no package"
        )
    named = [entry for entry in known if not (entry["superseded"] and problem == entry["problem"])]
    if not named:
        raise LookupError(
            f"{problem!r} has been edited, and its latest version has no package. The collection's README says why."
            f" For the earlier version's kernel, load {known[0]['name']!r}"
        )
    wanted = {"precision": precision, "device": device and torch.device(device).type, "mode": mode}
    fitting = [entry for entry in named if all(value in (None, entry[key]) for key, value in wanted.items())]
    if not fitting or len({entry["problem_id"] for entry in fitting}) > 1:
        choices = "; ".join(" ".join(entry[key] for key in ("name", *wanted, "problem_id")) for entry in named)
        trouble = "names several problems" if fitting else "has no such package"
        raise LookupError(f"{problem!r} {trouble}; choose among: {choices}")
    return import_package(fitting[0])


def best_first() -> list[Entry]:
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device()) if torch.cuda.is_available() else None

    def rank(entry: Entry) -> tuple[bool, bool, bool, float]:
        same_card = bool(gpu and entry["hardware"] == gpu.name)
        same_arch = bool(gpu and entry["arch"] == f"{gpu.major}.{gpu.minor}")
        return same_card, same_arch, entry["device"] == "cpu", entry["speedup"]

    return sorted((entry for entries in INDEX.values() for entry in entries), key=rank, reverse=True)


def import_package(entry: Entry) -> Any:
    """pip puts each package inside this one. In the collection's own folder, they lie beside it."""
    name = f"{__package__}.{entry['name'].replace('-', '_')}"
    beside = _HERE.parent / "packages" / entry["name"] / f"build/torch-{entry['device']}/__init__.py"
    if importlib.util.find_spec(name) or not beside.is_file():
        return importlib.import_module(name)
    spec: Any = importlib.util.spec_from_file_location(name, beside)
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(package)
    except BaseException:
        del sys.modules[name]
        raise
    return package
