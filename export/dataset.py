"""Runs in, a Hugging Face dataset folder out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from ..schemas import InputError, KernelgroveError
from ..schemas.rows import CONFIGS, Row
from .card import CARD_FILE, render_card
from .configs import RowMaker
from .families import family, split_of
from .files import staging_folder
from .fingerprints import fingerprints_ahead
from .runs import Attempt, Runs, Task, load_runs
from .scrub import Scrubber
from .selection import Selection
from .settings import ExportSettings
from .shards import ShardWriter, is_shard
from .summary import SUMMARY_FILE, ExportSummary, Tally

_CONFIG_OF = {row_type: config for config, row_type in CONFIGS.items()}


def export_dataset(runs: Sequence[Path], out: Path, settings: ExportSettings | None = None) -> ExportSummary:
    """Writes the dataset of the runs to `out`, replacing an earlier export there. The same runs give the same bytes."""
    settings, out = settings or ExportSettings(), Path(out)
    loaded = load_runs([Path(run) for run in runs])
    _check_authors(loaded, settings)
    try:
        with staging_folder(out, SUMMARY_FILE) as staging:
            summary = _write(loaded, settings, staging)
            _publish(staging, out, summary)
    except OSError as error:
        raise KernelgroveError(f"cannot write the dataset to {out}: {error.strerror or error}") from None
    return summary


def _write(runs: Runs, settings: ExportSettings, folder: Path) -> ExportSummary:
    tally = Tally()
    writers: dict[tuple[str, str], ShardWriter] = {}
    for split, row in _rows(runs, settings, tally):
        key = _CONFIG_OF[type(row)], split
        if key not in writers:
            writers[key] = ShardWriter(folder, *key)
        writers[key].add(row)
        tally.see(row)
    for writer in writers.values():
        writer.close()
    summary = tally.summary(runs, settings, writers)
    (folder / SUMMARY_FILE).write_text(summary.model_dump_json(indent=2) + "\n", encoding="utf-8")
    (folder / CARD_FILE).write_text(render_card(summary, settings), encoding="utf-8")
    return summary


def _rows(runs: Runs, settings: ExportSettings, tally: Tally) -> Iterator[tuple[str, Row]]:
    """One problem on one kind of hardware at a time, so that memory holds the text of no more than that."""
    contests: dict[tuple[str, str, str], list[Attempt]] = defaultdict(list)
    tasks: dict[tuple[str, str, str], list[Task]] = defaultdict(list)
    for attempt in runs.attempts.values():
        contests[attempt.task.contest].append(attempt)
    for task in sorted(runs.qualifications):
        tasks[task.contest].append(task)
    scrubber = Scrubber()
    excluded = {family(problem.code) for problem in settings.exclude}
    tally.dropped["attempts"]["not_judged"] = runs.unjudged

    order = sorted({*contests, *tasks})
    families = {contest: family(runs.problems[contest[0]].code) for contest in order}

    def bar(contest: tuple[str, str, str]) -> str | None:
        if settings.levels and runs.problems[contest[0]].level not in settings.levels:
            return "level"
        return "excluded" if families[contest] in excluded else None

    admitted = [() if bar(contest) else contests[contest] for contest in order]
    train_on_rules = settings.include_rules or not any(
        attempt.verified and attempt.author.kind == "model" and settings.wants(attempt.author)
        for attempts in admitted
        for attempt in attempts
    )
    ahead = fingerprints_ahead(admitted)
    progress = tqdm(order, desc="dataset", unit="problem", delay=2, disable=None)
    for contest, fingerprints in zip(progress, ahead, strict=True):
        attempts, problem = contests[contest], runs.problems[contest[0]]
        family_id, barred = families[contest], bar(contest)
        split = split_of(family_id, settings.test_share)
        selection = Selection(attempts, fingerprints, settings, scrubber, barred, train_on_rules)
        for config, reasons in selection.dropped.items():
            tally.dropped[config] += reasons
        maker = RowMaker(runs, problem, family_id, scrubber, settings.reasoning)
        yield from ((split, row) for row in maker.rows(selection, attempts))
        for task in tasks[contest]:
            if reason := barred or (None if runs.qualifications[task].verifiable else "unverifiable"):
                tally.dropped["rl"][reason] += 1
            else:
                yield split, maker.rl(task, max((each.speedup for each in attempts if each.verified), default=None))


def _check_authors(runs: Runs, settings: ExportSettings) -> None:
    known = {word for attempt in runs.attempts.values() for word in (attempt.author.kind, attempt.author.name)}
    if unknown := sorted(set(settings.authors) - known):
        raise InputError(f"no kernel here is by {', '.join(unknown)}; the authors are: {', '.join(sorted(known))}")


def _publish(staging: Path, out: Path, summary: ExportSummary) -> None:
    """The card names the shards, so it moves after them, and the old ones go only then."""
    for name in (SUMMARY_FILE, *summary.shards, CARD_FILE):
        (out / name).parent.mkdir(exist_ok=True)
        (staging / name).replace(out / name)
    current = set(summary.shards)
    for path in list(out.glob("*/*.parquet")):
        if is_shard(name := path.relative_to(out).as_posix()) and name not in current:
            path.unlink()
            if not any(path.parent.iterdir()):
                path.parent.rmdir()
