"""Runs in, a folder of kernels out that work without kernelgrove."""

import base64
import contextlib
import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..schemas import Device, Frozen, InputError, KernelgroveError, Precision, Problem, content_id, package_version
from .files import render
from .folder import NEWER, Digests, output_folder
from .runs import Attempt, Runs, load_runs
from .scrub import Scrubber
from .winners import class_winners, doubt, older_checks_note, trail

SUMMARY_FILE = "kernelgrove-kernels.json"
COLLECTION = "grove_kernels"
_DROPIN = Path(__file__).parent / "dropin"
_VERIFIER_MATCHING = Path(__file__).parents[1] / "verify/candidate/weights.py"
_ASKS_FOR_THE_STREAM = re.compile(r"current_stream|getCurrentCUDAStream|CurrentRawStream|@triton")
_DOUBTS = {
    "slower-than-pytorch": "slower than PyTorch",
    "within-the-noise": "not faster than PyTorch beyond the noise",
    "measured-once": "measured only once; run the same command with --recheck",
}
_REASONS = {**_DOUBTS, "private-text": "its text holds a key, a home folder or a host name"}


class BestKernel(Frozen):
    """The best for one problem, kind of hardware, mode and precision class."""

    name: str
    problem: str
    problem_id: str
    candidate_id: str
    hardware: str
    device: Device
    arch: str
    mode: str
    precision: Precision
    speedup: float
    """Over eager PyTorch: the lowest on the problem's own draw and on ordinary data."""
    own_draw_speedup: float | None = None
    """On the problem's own draw alone."""
    older_checks: bool = True
    """It was judged before release 0.2's checks, as was all in a collection that lacks this field."""
    packaged: bool
    caveat: str | None
    """Why it is not packaged by default."""
    path: str
    """Of the package's folder, or else of the kernel's source, relative to the output folder."""
    prebuilt: bool
    """It loads without a compiler."""


class PackageSummary(Frozen):
    kernelgrove: str
    kernels: tuple[BestKernel, ...]
    without_kernel: dict[str, str]
    """Why a problem has no verified kernel, by its name and id."""
    older_checks: int = 0
    """How many of the kernels were judged before release 0.2's checks."""
    notes: tuple[str, ...] = ()
    """What the user should know, such as which of their files were kept. They are not stored."""


def package_kernels(runs: Sequence[Path], out: Path, *, everything: bool = False) -> PackageSummary:
    """Writes the best kernels of the runs to `out`, replacing an earlier collection but for what the user changed.

    Only winners that were measured again and beat PyTorch beyond the noise become packages, unless `everything`.
    """
    loaded, out = load_runs([Path(run) for run in runs]), Path(out)
    try:
        with output_folder(out, SUMMARY_FILE, _infer_files) as folder:
            # Our figures, digests and library would not be those of a kernel that the user has tuned.
            names = (f"packages/{path.name}" for path in out.glob("packages/*"))
            tuned = [name for name in names if folder.changed_under(f"{name}/build")]
            summary = _write(loaded, folder.staging, everything, tuned)
            if not any(kernel.packaged for kernel in summary.kernels) and _would_lose_packages(out, loaded):
                raise InputError(f"no kernel is left to package, and {out} has some; delete it to replace it")
            notes = folder.publish(hold=tuned)
    except OSError as error:
        raise KernelgroveError(f"cannot write the kernels to {out}: {error.strerror or error}") from None
    if summary.older_checks:
        notes.append(older_checks_note(summary.older_checks, len(summary.kernels), "kernels", "RUN/dataset"))
    return summary.model_copy(update={"notes": tuple(notes)})


def packaged_everything(out: Path) -> bool:
    """Whether the collection there was made with `everything`."""
    return any(kernel.packaged and kernel.caveat in _DOUBTS.values() for kernel in _earlier_kernels(out))


def _earlier_kernels(out: Path) -> tuple[BestKernel, ...]:
    try:
        return PackageSummary.model_validate_json((out / SUMMARY_FILE).read_bytes()).kernels
    except (OSError, ValueError):
        return ()


def _would_lose_packages(out: Path, runs: Runs) -> bool:
    """A package whose kernel these runs have since refuted, or found no faster, is no loss."""
    winners = (runs.attempts.get(kernel.candidate_id) for kernel in _earlier_kernels(out) if kernel.packaged)
    return any(winner is None or (winner.verified and doubt(winner) in (None, "measured-once")) for winner in winners)


def _infer_files(out: Path) -> Digests:
    """A package's metadata lists the digests of its code."""
    names = [SUMMARY_FILE, "README.md", "pyproject.toml", f"{COLLECTION}/__init__.py", f"{COLLECTION}/index.json"]
    names += (path.relative_to(out).as_posix() for path in out.glob("kernelbench/*/level_*_sample_0_kernel.py"))
    known: Digests = {}
    for kernel in _earlier_kernels(out):
        if not kernel.packaged:
            names.append(kernel.path)
            continue
        build = f"{kernel.path}/build/torch-{kernel.device}"
        names += [f"{kernel.path}/README.md", f"{kernel.path}/measurements.json", f"{build}/metadata.json"]
        with contextlib.suppress(OSError, ValueError, KeyError):
            digests = json.loads((out / build / "metadata.json").read_bytes())["digest"]["files"]
            known |= {f"{build}/{name}": [base64.b64decode(text).hex()] for name, text in digests.items()}
    return {name: [] for name in names} | known


def _write(runs: Runs, folder: Path, everything: bool, tuned: Sequence[str]) -> PackageSummary:
    scrubber, kernels = Scrubber(), []
    winners = sorted(class_winners(runs), key=lambda one: (_order(runs.problems[one.task.problem_id]), -one.speedup))
    for winner in winners:
        problem, code = runs.problems[winner.task.problem_id], winner.code or ""
        objection = "private-text" if scrubber.code(code) != code else doubt(winner)
        kernel = _describe(runs, winner, objection, everything)
        changed = {"caveat": f"changed by you, so not verified; the figures are those of {NEWER}/{kernel.path}"}
        kernels.append(kernel.model_copy(update=changed) if kernel.path in tuned else kernel)
        if kernel.packaged:
            _write_package(runs, winner, kernel, folder / kernel.path, scrubber)
            if name := _kernelbench_file(problem, kernel):
                # Two versions of the benchmark can give one number to two problems; the first keeps it.
                _put(folder / name, code, replace=False)
        else:
            _put(folder / kernel.path, code)
    summary = PackageSummary(
        kernelgrove=package_version(),
        kernels=tuple(kernels),
        without_kernel=_without_kernel(runs, kernels, scrubber),
        older_checks=sum(kernel.older_checks for kernel in kernels),
    )
    packaged = [kernel for kernel in kernels if kernel.packaged]
    index: dict[str, list[dict[str, Any]]] = {}
    for kernel in packaged:
        index.setdefault(kernel.problem, []).append(kernel.model_dump(exclude={"packaged", "path"}))
    needs_einops = any(_imports_einops(runs.problems[one.task.problem_id], one) for one in winners)
    version = f"0.1+{content_id(index)[:8]}"
    _put(folder / COLLECTION / "__init__.py", (_DROPIN / "collection.py").read_bytes())
    _put(folder / COLLECTION / "index.json", _json(index))
    _put(folder / "pyproject.toml", render("collection.toml", kernels=packaged, version=version, einops=needs_einops))
    kernelbench = sorted(path.name for path in folder.glob("kernelbench/*"))
    _put(folder / "README.md", render("collection.md", summary=summary, packaged=packaged, kernelbench=kernelbench))
    _put(folder / SUMMARY_FILE, _json(summary.model_dump(exclude={"notes"})))
    return summary


def _describe(runs: Runs, winner: Attempt, objection: str | None, everything: bool) -> BestKernel:
    task, precision = winner.task, winner.final.precision
    problem, hardware = runs.problems[task.problem_id], runs.hardware.get(task.hardware)
    if hardware is None or precision is None or task not in runs.qualifications:
        raise KernelgroveError(f"{winner.final.run} is damaged: it lacks the hardware or the shapes of {problem.name}")
    label = _slug(problem.name if problem.level is None else f"l{problem.level} {problem.name}")
    name = f"{label if label[:1].isalpha() else 'p' + label}-{precision}-{content_id(*task.contest)[:6]}"
    packaged = objection is None or (everything and objection != "private-text")
    return BestKernel(
        name=name,
        problem=problem.name,
        problem_id=problem.id,
        candidate_id=winner.id,
        hardware=task.hardware,
        device=task.device,
        arch=hardware.arch,
        mode=task.mode,
        precision=precision,
        speedup=winner.speedup,
        own_draw_speedup=winner.final.own_draw_speedup,
        older_checks=winner.final.older_checks,
        packaged=packaged,
        caveat=objection and _REASONS[objection],
        path=f"packages/{name}" if packaged else f"not-packaged/{objection}/{name}.py",
        prebuilt=packaged and len(_libraries(winner)) >= max(1, (winner.code or "").count("load_inline(")),
    )


def _write_package(runs: Runs, winner: Attempt, kernel: BestKernel, folder: Path, scrubber: Scrubber) -> None:
    problem, facts, verdict = runs.problems[kernel.problem_id], runs.qualifications[winner.task], winner.final.verdict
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
    # The verifier's own way of matching weights is copied, so that a package cannot match them otherwise.
    matching = _VERIFIER_MATCHING.read_text(encoding="utf-8").replace("..device.tensors", ".watch")
    files = {
        "__init__.py": (_DROPIN / "entry.py").read_bytes(),
        **{
            f"{name}.py": (_DROPIN / f"{name}.py").read_bytes()
            for name in ("guard", "instance", "loader", "updates", "watch")
        },
        "weights.py": matching.encode(),
        "kernel.py": _encoded(winner.code or ""),
        "reference.py": _encoded(problem.code),
        "verified.json": _encoded(_json(verified)),
        **{f"{sources_id}.so": path.read_bytes() for sources_id, path in _libraries(winner).items()},
    }
    digests = {name: base64.b64encode(hashlib.sha256(data).digest()).decode() for name, data in sorted(files.items())}
    metadata = {
        "name": kernel.name,
        "id": f"_{kernel.name.replace('-', '_')}_{content_id(digests)}",
        "version": 1,
        "license": "MIT" if problem.origin in ("KernelBench", "kernelgrove") else "other",
        "python-depends": ["einops"] if _imports_einops(problem, winner) else [],
        "backend": {"type": kernel.device},
        "digest": {"algorithm": "sha256", "files": digests},
    }
    files["metadata.json"] = _encoded(_json(metadata))
    for name, data in files.items():
        _put(folder / f"build/torch-{kernel.device}" / name, data)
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
    _put(folder / "measurements.json", _json(measurements))
    readme = render("package.md", kernel=kernel, problem=problem, facts=facts, verdict=verdict, steps=steps)
    _put(folder / "README.md", readme)


def _libraries(winner: Attempt) -> dict[str, Path]:
    """A run may have been copied without them. A log from elsewhere gets no file from outside its run."""
    run = winner.final.run
    paths = {library.sources_id: (run / library.file).resolve() for library in winner.final.libraries}
    return {key: path for key, path in paths.items() if key.isalnum() and path.is_relative_to(run) and path.is_file()}


def _kernelbench_file(problem: Problem, kernel: BestKernel) -> str | None:
    """Its evaluator takes the problem from its own checkout, at full size and in training mode."""
    numbered = problem.origin == "KernelBench" and problem.level is not None and problem.number is not None
    if not numbered or problem.variant_of or kernel.mode != "train":
        return None
    name = f"level_{problem.level}_problem_{problem.number}_sample_0_kernel.py"
    return f"kernelbench/{_slug(kernel.hardware)}-{kernel.precision}-level{problem.level}/{name}"


def _without_kernel(runs: Runs, kernels: list[BestKernel], scrubber: Scrubber) -> dict[str, str]:
    solved = {kernel.problem_id for kernel in kernels}
    reasons = {problem_id: scrubber.message(reason) for problem_id, reason in runs.endings.items()}
    reasons |= {one.task.problem_id: "no candidate was verified" for one in runs.attempts.values()}
    for task, facts in runs.qualifications.items():
        if not facts.verifiable:
            reasons[task.problem_id] = f"unverifiable: {scrubber.message(facts.reason or '')}"
    return {
        f"{problem.name} ({problem.id})": reasons.get(problem.id, "no candidate was judged")
        for problem in sorted(runs.problems.values(), key=_order)
        if problem.id not in solved
    }


def _imports_einops(problem: Problem, winner: Attempt) -> bool:
    return bool(re.search(r"^\s*(from|import) einops", f"{problem.code}\n{winner.code}", re.MULTILINE))


def _order(problem: Problem) -> tuple[int, int, str, str]:
    return problem.level or 0, problem.number or 0, problem.name, problem.id


def _slug(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))[:56].strip("-")


def _json(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def _put(path: Path, content: str | bytes, replace: bool = True) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if replace or not path.exists():
        path.write_bytes(_encoded(content) if isinstance(content, str) else content)
