"""Puts the page together. All that a run wrote travels as data, and the page's script shows it only as text."""

import base64
import hashlib
import json
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ...schemas import package_version
from ..attempts import Attempt, Target
from ..dataset.fingerprints import fingerprints_ahead
from ..dataset.selection import Selection
from ..dataset.settings import ExportSettings
from ..dataset.summary import ExportSummary
from ..runs import load_runs
from ..scrub import Scrubber
from ..templating import render
from ..winners import best_of
from .file import check_page, write_page
from .overview import Board, funnel, spending
from .problem import ProblemView

CODE_CHARACTERS = 250_000_000
"""Of new lines of code, shared evenly among the problems. Winning paths are shown whatever they take."""
_SCRIPTS = ("charts.js", "overview.js", "problem-list.js", "problem.js", "candidate.js", "code.js", "start.js")


def write_report(runs: Sequence[Path], out: Path, *, dataset: ExportSummary | None = None) -> list[str]:
    """Writes one self-contained page about the runs, which may still be going on.

    The funnel ends in the rows of `dataset`, or else in those that an export with default settings would have.
    Returns what the user should be told. A file at `out` that is not our own unchanged report is refused.
    """
    out = Path(out)
    check_page(out)
    loaded, scrubber = load_runs([Path(run) for run in runs]), Scrubber()
    targets: dict[tuple[str, str, str], Target] = {
        target.contest: target for target in (*loaded.searches.values(), *loaded.qualifications)
    }
    contests: dict[tuple[str, str, str], list[Attempt]] = defaultdict(list)
    for attempt in loaded.attempts.values():
        contests[attempt.target.contest].append(attempt)

    boards: dict[tuple[str, str], Board] = defaultdict(Board)
    trees: list[str] = []
    rows = dataset.configs["steps"].rows if dataset else 0
    left_out, device_seconds = 0, 0.0
    ahead = fingerprints_ahead([() if dataset else contests[contest] for contest in sorted(targets)])
    progress = tqdm(sorted(targets.items()), desc="report", unit="problem", delay=2, disable=None)
    for (contest, target), fingerprints in zip(progress, ahead, strict=True):
        attempts, problem = contests[contest], loaded.problems[target.problem_id]
        facts = loaded.qualifications.get(target)
        best = best_of(attempts)
        tree = ProblemView(attempts, best, scrubber, CODE_CHARACTERS // len(targets))
        note = f"unverifiable: {scrubber.message(facts.reason or '')}" if facts and not facts.verifiable else None
        varying = facts.varying if facts else {}
        boards[target.hardware, target.mode].add(problem, attempts, best, note, scrubber, len(trees), varying)
        shown = {"nodes": tree.nodes, "ideas": tree.ideas, "why_best": tree.why_best}
        trees.append(_packed({"code": scrubber.code(problem.code), **shown}))
        left_out, device_seconds = left_out + tree.left_out, device_seconds + tree.device_seconds
        if dataset is None:
            selection = Selection(attempts, fingerprints, ExportSettings(), scrubber, barred=None, train_on_rules=True)
            rows += len(selection.steps)

    overview = {
        "runs": sorted({Path(run).resolve().name for run in runs}),
        "authors": sorted({(attempt.author.kind, attempt.author.name) for attempt in loaded.written}),
        "version": package_version(),
        "device": "GPU" if any(target.device == "cuda" for target in targets.values()) else "CPU",
        "funnel": funnel(loaded, rows),
        "spending": spending(loaded, device_seconds, rows),
        "tokens_estimated": loaded.tokens_estimated,
        "unjudged": loaded.unjudged,
        "older_checks": sum(one.verified and one.final.older_checks for one in loaded.attempts.values()),
        "left_out": left_out,
        "boards": [{"hardware": name, "mode": mode, **board.figures()} for (name, mode), board in boards.items()],
    }
    script = "".join((Path(__file__).parent / "templates" / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return write_page(
        out, render(__package__, "report.html", overview=_packed(overview), trees=trees, script=script, digest=digest)
    )


def _packed(value: Any) -> str:
    """Base64 cannot end its element, and the browser unpacks a problem only when it is opened."""
    return base64.b64encode(zlib.compress(json.dumps(value, separators=(",", ":")).encode())).decode()
