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
from .summary import BestKernel

DROPIN = Path(__file__).parent / "dropin"
_COPIED = [
    *(DROPIN / f"{name}.py" for name in ("dispatcher", "instance", "loader", "updates", "watch")),
    Path(weights.__file__),
]
_ASKS_FOR_THE_STREAM = re.compile(r"current_stream|getCurrentCUDAStream|CurrentRawStream|@triton")


def write_package(runs: Runs, winner: Attempt, kernel: BestKernel, folder: Path, scrubber: Scrubber) -> None:
    problem, facts, verdict = runs.problems[kernel.problem_id], runs.qualifications[winner.target], winner.final.verdict
    verified = {
        **kernel.model_dump(exclude={"packaged", "path"}),
        "init_inputs": facts.init_inputs,
        "inputs": {spec.name: spec.model_dump(exclude={"name"}) for spec in facts.inputs},
        "other_inputs": facts.other_inputs,
        "updated_inputs": facts.updated_inputs,
        "weights": {spec.name: (spec.shape, spec.dtype) for spec in facts.weights},
        "stale_buffers": verdict.stale_buffers,
        "default_stream_only": kernel.device == "cuda" and not _ASKS_FOR_THE_STREAM.search(winner.code or ""),
    }
    files = {
        "__init__.py": (DROPIN / "entry.py").read_bytes(),
        **{path.name: path.read_bytes() for path in _COPIED},
        "kernel.py": _encoded(winner.code or ""),
        "reference.py": _encoded(problem.code),
        "verified.json": _encoded(as_json(verified)),
        **{f"{sources_id}.so": path.read_bytes() for sources_id, path in built_libraries(winner).items()},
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
    readme = render(
        __package__, "package.md", kernel=kernel, problem=problem, facts=facts, verdict=verdict, steps=steps
    )
    put(folder / "README.md", readme)


def built_libraries(winner: Attempt) -> dict[str, Path]:
    """A run may have been copied without them. A log from elsewhere gets no file from outside its run."""
    run = winner.final.run
    paths = {library.sources_id: (run / library.file).resolve() for library in winner.final.libraries}
    return {key: path for key, path in paths.items() if key.isalnum() and path.is_relative_to(run) and path.is_file()}


def imports_einops(problem: Problem, winner: Attempt) -> bool:
    return bool(re.search(r"^\s*(from|import) einops", f"{problem.code}\n{winner.code}", re.MULTILINE))


def as_json(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def put(path: Path, content: str | bytes, replace: bool = True) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if replace or not path.exists():
        path.write_bytes(_encoded(content) if isinstance(content, str) else content)
