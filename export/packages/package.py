"""Writes one package: a kernel, its reference, the drop-in around them, and what was measured."""

import base64
import hashlib
import json
import re
from pathlib import Path

from ...schemas import Problem, content_id, weights
from ...schemas.problem import license_of
from ..attempts import Attempt
from ..runs import Runs
from ..scrub import Scrubber
from ..templating import render
from ..winners import trail
from .cost import through_drop_in
from .dropin.processor import instruction_sets
from .libraries import built_libraries
from .summary import BestKernel

DROPIN = Path(__file__).parent / "dropin"


def shipped_code(folder: Path) -> dict[str, bytes]:
    """The files of a folder of ours that runs without kernelgrove. Its `entry.py` becomes `__init__.py` there."""
    files = {path.name: path.read_bytes() for path in folder.glob("*.py")}
    files["__init__.py"] = files.pop("entry.py")
    return files


def write_package(runs: Runs, winner: Attempt, kernel: BestKernel, folder: Path, scrubber: Scrubber) -> None:
    problem, facts, verdict = runs.problems[kernel.problem_id], runs.qualifications[winner.target], winner.final.verdict
    assert verdict.timing
    libraries = {f"{sources_id}.so": path.read_bytes() for sources_id, path in built_libraries(winner).items()}
    saved_ms = through_drop_in(verdict.timing, facts, kernel.device).saved_ms
    by_size = [{"sizes": one.sizes, "saved_ms": ms} for one, ms in zip(verdict.timing.by_size, saved_ms, strict=False)]
    built_on = next((library.cpu_flags for library in winner.final.libraries), "")
    verified = {
        **kernel.model_dump(exclude={"packaged", "path"}),
        "init_inputs": facts.init_inputs,
        "inputs": {spec.name: spec.model_dump(exclude={"name"}) for spec in facts.inputs},
        "other_inputs": facts.other_inputs,
        "updated_inputs": facts.updated_inputs,
        "weights": {spec.name: (spec.shape, spec.dtype) for spec in facts.weights},
        "stale_buffers": verdict.stale_buffers,
        "by_size": by_size,
        "libraries": {name: hashlib.sha256(data).hexdigest() for name, data in libraries.items()},
        "instruction_sets": instruction_sets(built_on),
    }
    files = {
        **shipped_code(DROPIN),
        "weights.py": Path(weights.__file__).read_bytes(),
        "kernel.py": _encoded(winner.code or ""),
        "reference.py": _encoded(problem.code),
        "verified.json": _encoded(as_json(verified)),
        **libraries,
    }
    digests = {name: base64.b64encode(hashlib.sha256(data).digest()).decode() for name, data in sorted(files.items())}
    metadata = {
        "name": kernel.name,
        "id": f"_{kernel.name.replace('-', '_')}_{content_id(digests)}",
        "version": 1,
        "license": "MIT" if (license_of(problem) or "").lower() == "mit" else "other",
        "python-depends": ["einops"] if imports_einops(problem, winner) else [],
        "backend": {"type": kernel.device},
        "digest": {"algorithm": "sha256", "files": digests},
    }
    files["metadata.json"] = _encoded(as_json(metadata))
    for name, data in files.items():
        put(folder / f"build/torch-{kernel.device}" / name, data)
    steps = [
        {
            "round": step.round,
            "category": step.idea.category,
            "idea": scrubber.prose(step.idea.text),
            "speedup": step.speedup or None,
            "own_draw_speedup": step.final.own_draw_speedup,
            "author": step.author.model_dump(),
        }
        for step in trail(winner)
    ]
    measurements = {
        "rechecked": winner.final.rechecked,
        "trail": steps,
        "verdict": verdict.model_dump(exclude={"detail"}),
    }
    put(folder / "measurements.json", as_json(measurements))
    values = {"kernel": kernel, "problem": problem, "facts": facts, "verdict": verdict, "steps": steps}
    put(folder / "README.md", render(__package__, "package.md", saved_ms=saved_ms, **values))


def imports_einops(problem: Problem, winner: Attempt) -> bool:
    return bool(re.search(r"^\s*(from|import) einops", f"{problem.code}\n{winner.code}", re.MULTILINE))


def as_json(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def put(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_encoded(content) if isinstance(content, str) else content)
