"""Which problems a command is about, and which of the user's own kernels go with each."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from ...schemas import InputError, Problem, read_run
from ..problems import load_problems
from ..problems.tables import read_text
from .settings import Settings


def choose_problems(settings: Settings, run: Path, say: Callable[[str], None]) -> list[Problem]:
    """With no source, a run goes on with its own problems, so that its folder can move without them."""
    resumes = not settings.sources and not settings.split and (run / "log").is_dir()
    if resumes and (own := [record for record in read_run(run) if isinstance(record, Problem)]):
        levels, ids = settings.level, settings.ids
        chosen = [each for each in own if (not levels or each.level in levels) and (not ids or each.number in ids)]
        if not chosen:
            raise InputError(f"none of the {len(own)} problems in {run} matches --level and --ids; name their source")
        return chosen
    sources = [str(source) for source in settings.sources]
    return load_problems(
        sources,
        settings.level,
        settings.ids,
        settings.max_bytes,
        say,
        min_bytes=settings.min_bytes,
        split=settings.split,
        allow_unconfined=settings.allow_unconfined,
    )


def starting_kernels(settings: Settings, problems: Sequence[Problem]) -> dict[str, list[str]]:
    """From `--start NAME=FILE`, or `--start FILE` when there is one problem. By problem id."""
    starts = defaultdict(list)
    for entry in map(str, settings.start):
        name, _, file = ("", "", entry) if Path(entry).is_file() else entry.rpartition("=")
        matches = [problem for problem in problems if not name or name in (problem.name, problem.id)]
        if len(matches) != 1:
            names = ", ".join(problem.name for problem in problems[:5])
            raise InputError(f"--start {entry} must name one problem, as NAME=FILE; the names begin with {names}")
        starts[matches[0].id].append(read_text(file))
    return dict(starts)
