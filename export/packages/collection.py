"""Runs in, a folder of kernels out that work without kernelgrove."""

import base64
import contextlib
import json
import keyword
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...schemas import InputError, KernelgroveError, Problem, content_id, package_version
from ..attempts import Attempt
from ..folder import NEWER, Digests, output_folder
from ..runs import Runs, load_runs
from ..scrub import Scrubber
from ..templating import render
from ..winners import class_winners, doubt, older_checks_note
from .cost import through_drop_in
from .kernelbench import KernelBenchLayout
from .libraries import built_libraries
from .package import as_json, imports_einops, put, shipped_code, write_package
from .summary import DEFAULT_NAME, SUMMARY_FILE, BestKernel, PackageSummary, earlier_summary, slug
from .versions import superseded_problems

_INSTALLED = Path(__file__).parent / "installed"
_TAKEN_NAMES = {"build", "kernelbench", "kernelgrove", "kernels", NEWER, "ninja", "packages", "setuptools", "torch"}
_DOUBTS = {
    "slower-than-pytorch": "slower than PyTorch",
    "within-the-noise": "not faster than PyTorch beyond the noise",
    "measured-once": "measured only once; run the same command with --recheck",
    "not-through-the-drop-in": "not faster than PyTorch once the drop-in's checks are added",
    "stale-buffers": "it does not update running statistics, so the reference runs; search with --mode eval",
}
_REASONS = {**_DOUBTS, "private-text": "its text holds a key, a home folder or a host name"}


def package_kernels(
    runs: Sequence[Path], out: Path, *, everything: bool = False, name: str | None = None
) -> PackageSummary:
    """Writes the best kernels of the runs to `out`, replacing an earlier collection but for what the user changed.

    Only winners that were measured again and beat PyTorch beyond the noise become packages, unless `everything`.
    The collection is installed and imported under `name`: by default the earlier collection's, or "grove_kernels".
    """
    paths, out = [Path(run) for run in runs], Path(out)
    name = _import_name(earlier_summary(out).name if name is None else name)
    loaded = load_runs(paths)
    try:
        with output_folder(out, SUMMARY_FILE, _infer_files) as folder:
            # Our figures, digests and library would not be those of a kernel that the user has tuned.
            packages = (f"packages/{path.name}" for path in out.glob("packages/*"))
            tuned = [package for package in packages if folder.changed_under(f"{package}/build")]
            summary = _write(loaded, folder.staging, name, everything, tuned, superseded_problems(loaded, paths))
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
    return any(kernel.packaged and kernel.caveat in _DOUBTS.values() for kernel in earlier_summary(out).kernels)


def _import_name(given: str) -> str:
    name = given.replace("-", "_")
    if not re.fullmatch(r"[a-z]([a-z0-9_]{0,62}[a-z0-9])?", name):
        raise InputError(f"{given!r} cannot name a collection: use lowercase letters, digits and _, as in my_kernels")
    if keyword.iskeyword(name) or name in sys.stdlib_module_names | _TAKEN_NAMES:
        raise InputError(f"{given!r} cannot name a collection: Python, or the collection itself, needs that name")
    return name


def _would_lose_packages(out: Path, runs: Runs) -> bool:
    """A package whose kernel these runs have since refuted, or found no faster, is no loss."""
    winners = (runs.attempts.get(kernel.candidate_id) for kernel in earlier_summary(out).kernels if kernel.packaged)
    return any(winner is None or (winner.verified and doubt(winner) in (None, "measured-once")) for winner in winners)


def _infer_files(out: Path) -> Digests:
    """A package's metadata lists the digests of its code."""
    names = [SUMMARY_FILE, "README.md", "pyproject.toml", f"{DEFAULT_NAME}/__init__.py", f"{DEFAULT_NAME}/index.json"]
    names += (path.relative_to(out).as_posix() for path in out.glob("kernelbench/*/level_*_sample_0_kernel.py"))
    known: Digests = {}
    for kernel in earlier_summary(out).kernels:
        if not kernel.packaged:
            names.append(kernel.path)
            continue
        build = f"{kernel.path}/build/torch-{kernel.device}"
        names += [f"{kernel.path}/README.md", f"{kernel.path}/measurements.json", f"{build}/metadata.json"]
        with contextlib.suppress(OSError, ValueError, KeyError):
            digests = json.loads((out / build / "metadata.json").read_bytes())["digest"]["files"]
            known |= {f"{build}/{name}": [base64.b64decode(text).hex()] for name, text in digests.items()}
    return {name: [] for name in names} | known


def _write(
    runs: Runs, folder: Path, name: str, everything: bool, tuned: Sequence[str], superseded: set[str]
) -> PackageSummary:
    scrubber, kernels, kernelbench = Scrubber(), [], KernelBenchLayout()
    winners = sorted(class_winners(runs), key=lambda one: (_order(runs.problems[one.target.problem_id]), -one.speedup))
    for winner in winners:
        problem, code = runs.problems[winner.target.problem_id], winner.code or ""
        kernel = _describe(runs, winner, scrubber.code(code) != code, everything, problem.id in superseded)
        changed = {"caveat": f"changed by you, so not verified; the figures are those of {NEWER}/{kernel.path}"}
        kernels.append(kernel.model_copy(update=changed) if kernel.path in tuned else kernel)
        if kernel.packaged:
            write_package(runs, winner, kernel, folder / kernel.path, scrubber)
            if file := kernelbench.add(problem, kernel, runs.qualifications[winner.target], code):
                put(folder / file, code)
        else:
            put(folder / kernel.path, code)
    summary = PackageSummary(
        kernelgrove=package_version(),
        name=name,
        kernels=tuple(kernels),
        without_kernel=_without_kernel(runs, kernels, scrubber),
        older_checks=sum(kernel.older_checks for kernel in kernels),
    )
    packaged = [kernel for kernel in kernels if kernel.packaged]
    index: dict[str, list[dict[str, Any]]] = {}
    for kernel in packaged:
        index.setdefault(kernel.problem, []).append(kernel.model_dump(exclude={"packaged", "path"}))
    einops = any(imports_einops(runs.problems[one.target.problem_id], one) for one in winners)
    for file, content in {**shipped_code(_INSTALLED), "index.json": as_json(index).encode()}.items():
        put(folder / name / file, content)
    values = {"name": name, "summary": summary, "packaged": packaged, "kernelbench": kernelbench.runs.values()}
    version = f"0.1+{content_id(name, index)[:8]}"
    put(folder / "pyproject.toml", render(__package__, "collection.toml", version=version, einops=einops, **values))
    put(folder / "README.md", render(__package__, "collection.md", **values))
    put(folder / SUMMARY_FILE, as_json(summary.model_dump(exclude={"notes"})))
    return summary


def _describe(runs: Runs, winner: Attempt, private: bool, everything: bool, superseded: bool) -> BestKernel:
    target, precision = winner.target, winner.final.precision
    problem, hardware = runs.problems[target.problem_id], runs.hardware.get(target.hardware)
    if hardware is None or precision is None or target not in runs.qualifications:
        raise KernelgroveError(f"{winner.final.run} is damaged: it lacks the hardware or the shapes of {problem.name}")
    facts, verdict = runs.qualifications[target], winner.final.verdict
    assert verdict.timing
    through = through_drop_in(verdict.timing, facts, target.device)
    objection = (
        ("private-text" if private else doubt(winner))
        or ("stale-buffers" if verdict.stale_buffers else None)
        or (None if through.wins else "not-through-the-drop-in")
    )
    label = slug(problem.name if problem.level is None else f"l{problem.level} {problem.name}")
    name = f"{label if label[:1].isalpha() else 'p' + label}-{precision}-{content_id(*target.contest)[:6]}"
    packaged = objection is None or (everything and objection != "private-text")
    return BestKernel(
        name=name,
        problem=problem.name,
        problem_id=problem.id,
        candidate_id=winner.id,
        hardware=target.hardware,
        device=target.device,
        arch=hardware.arch,
        mode=target.mode,
        precision=precision,
        speedup=winner.speedup,
        own_draw_speedup=winner.final.own_draw_speedup,
        drop_in_speedup=through.speedup,
        varying=facts.varying,
        superseded=superseded,
        older_checks=winner.final.older_checks,
        packaged=packaged,
        caveat=objection and _REASONS[objection],
        path=f"packages/{name}" if packaged else f"not-packaged/{objection}/{name}.py",
        prebuilt=packaged and len(built_libraries(winner)) >= max(1, (winner.code or "").count("load_inline(")),
    )


def _without_kernel(runs: Runs, kernels: list[BestKernel], scrubber: Scrubber) -> dict[str, str]:
    solved = {kernel.problem_id for kernel in kernels}
    reasons = {problem_id: scrubber.message(reason) for problem_id, reason in runs.endings.items()}
    reasons |= {one.target.problem_id: "no candidate was verified" for one in runs.attempts.values()}
    for target, facts in runs.qualifications.items():
        if not facts.verifiable:
            reasons[target.problem_id] = f"unverifiable: {scrubber.message(facts.reason or '')}"
    return {
        f"{problem.name} ({problem.id})": reasons.get(problem.id, "no candidate was judged")
        for problem in sorted(runs.problems.values(), key=_order)
        if problem.id not in solved
    }


def _order(problem: Problem) -> tuple[int, int, str, str]:
    return problem.level or 0, problem.number or 0, problem.name, problem.id
