"""Runs in, a Hugging Face dataset folder out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from ...schemas import InputError, KernelgroveError, Qualification
from ...schemas.families import split_of
from ...schemas.problem import EVALUATION_ONLY
from ...schemas.rows import CONFIGS, DatasetRow, SizedRow
from ..attempts import Attempt, Target
from ..folder import Digests, output_folder
from ..runs import Runs, load_runs
from ..scrub import Scrubber
from ..winners import best_of, older_checks_note
from .card import CARD_FILE, read_about, render_card, update_header
from .families import Families, Tracer
from .fingerprints import fingerprints_ahead
from .rows import RowMaker
from .selection import Selection
from .settings import ExportSettings
from .shards import ShardWriter, is_shard, read_ids
from .summary import SUMMARY_FILE, ExportSummary, SummaryBuilder, read_summary

_CONFIG_OF = {row_type: config for config, row_type in CONFIGS.items()}


def export_dataset(
    runs: Sequence[Path], out: Path, settings: ExportSettings | None = None, *, trace: Tracer | None = None
) -> ExportSummary:
    """Writes the dataset of the runs to `out`. The same runs give the same bytes.

    An earlier export there is replaced, but for what the user changed or added. With `settings.exclude`, pass
    `kernelgrove.generate.problems.with_graphs` as `trace`, or problems without a graph are compared only by their text.
    """
    settings, out = settings or ExportSettings(), Path(out)
    loaded = load_runs([Path(run) for run in runs])
    _check_authors(loaded, settings)
    families = Families(loaded.problems, settings.exclude, trace)
    try:
        with output_folder(out, SUMMARY_FILE, _infer_files) as folder:
            earlier = read_summary(out)
            if earlier and "license" not in settings.model_fields_set:
                settings = settings.model_copy(update={"license": earlier.license})
            summary = _write(loaded, settings, families, folder.staging, read_about(out))
            if not summary.configs["steps"].rows and earlier and _would_lose_steps(out, earlier, loaded):
                raise InputError(f"no verified step is left to export, and {out} has some; delete it to replace it")
            card_is_theirs = folder.is_theirs(CARD_FILE)
            notes = folder.publish()
            if card_is_theirs:
                notes += update_header(out / CARD_FILE, summary, earlier)
    except OSError as error:
        raise KernelgroveError(f"cannot write the dataset to {out}: {error.strerror or error}") from None
    if summary.overlap and (untraced := summary.overlap.benchmark - summary.overlap.benchmark_traced):
        notes.append(f"{untraced} of the problems to exclude have no graph, and were compared by their text alone")
    if older := summary.configs["steps"].older_checks:
        notes.append(older_checks_note(older, summary.configs["steps"].rows, "steps", str(out)))
    return summary.model_copy(update={"notes": tuple(notes)})


def earlier_settings(out: Path) -> ExportSettings:
    """Those of the export in a run's own folder, which at first holds nothing out."""
    earlier = read_summary(out)
    stored = earlier.settings if earlier else {}
    if "exclude" in stored:
        raise InputError(f"{out} was exported with --exclude; repeat that command to bring it up to date")
    return ExportSettings.model_validate({"test_share": 0.0, **stored})


def _would_lose_steps(out: Path, earlier: ExportSummary, runs: Runs) -> bool:
    """A step that these runs have since refuted is no loss."""
    refuted = {one.id for one in runs.attempts.values() if one.first.status == "verified" and not one.verified}
    shards = (out / name for names in earlier.configs["steps"].files.values() for name in names)
    return any(not refuted.issuperset(read_ids(shard)) for shard in shards if shard.is_file())


def _infer_files(out: Path) -> Digests:
    """A shard's name ends in its digest."""
    names = (path.relative_to(out).as_posix() for path in out.glob("*/*.parquet"))
    shards = {name: [Path(name).stem.rpartition("-")[2]] for name in names if is_shard(name)}
    return {SUMMARY_FILE: [], CARD_FILE: [], **shards}


def _write(runs: Runs, settings: ExportSettings, families: Families, folder: Path, about: str) -> ExportSummary:
    counts = SummaryBuilder()
    writers: dict[tuple[str, str], ShardWriter] = {}
    for split, row in _rows(runs, settings, families, counts):
        key = _CONFIG_OF[type(row)], split
        if settings.max_length and isinstance(row, SizedRow) and (row.length or 0) > settings.max_length:
            counts.dropped[key[0]]["max_length"] += 1
            continue
        if key not in writers:
            writers[key] = ShardWriter(folder, *key)
        writers[key].add(row)
        counts.see(row, split)
    for writer in writers.values():
        writer.close()
    summary = counts.summary(runs, settings, families, writers)
    (folder / SUMMARY_FILE).write_text(summary.model_dump_json(indent=2, exclude={"notes"}) + "\n", encoding="utf-8")
    (folder / CARD_FILE).write_text(render_card(summary, counts.sample, about), encoding="utf-8")
    return summary


def _rows(
    runs: Runs, settings: ExportSettings, families: Families, counts: SummaryBuilder
) -> Iterator[tuple[str, DatasetRow]]:
    """One problem on one kind of hardware at a time, so that memory holds the text of no more than that."""
    contests: dict[tuple[str, str, str], list[Attempt]] = defaultdict(list)
    targets: dict[tuple[str, str, str], list[Target]] = defaultdict(list)
    for attempt in runs.attempts.values():
        contests[attempt.target.contest].append(attempt)
    for target in sorted(runs.qualifications):
        targets[target.contest].append(target)
    scrubber = Scrubber()
    counts.dropped["attempts"]["not_judged"] = runs.unjudged

    order = sorted({*contests, *targets})

    def bar(contest: tuple[str, str, str]) -> str | None:
        problem = runs.problems[contest[0]]
        if settings.levels and problem.level not in settings.levels:
            return "level"
        if problem.license == EVALUATION_ONLY:
            return "evaluation_only"
        return "excluded" if families.is_excluded(problem.id) else None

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
        family_id, barred = families.of(problem.id), bar(contest)
        split = split_of(family_id, settings.test_share)
        unknown = Qualification(problem_id=problem.id, hardware=contest[1], verifiable=True)
        facts = next((runs.qualifications[target] for target in targets[contest]), unknown)
        maker = RowMaker(problem, facts, runs.hardware[contest[1]], family_id, scrubber, settings.reasoning)
        selection = Selection(attempts, fingerprints, settings, scrubber, barred, train_on_rules, maker.lacks_idea)
        for config, reasons in selection.dropped.items():
            counts.dropped[config] += reasons
        counts.see_best(best_of(step.attempt for step in selection.steps))
        yield from ((split, row) for row in maker.rows(selection, attempts))
        for target in targets[contest]:
            if reason := barred or (None if runs.qualifications[target].verifiable else "unverifiable"):
                counts.dropped["rl"][reason] += 1
            else:
                yield split, maker.rl(target, best_of(attempts))


def _check_authors(runs: Runs, settings: ExportSettings) -> None:
    known = {word for attempt in runs.attempts.values() for word in (attempt.author.kind, attempt.author.name)}
    if unknown := sorted(set(settings.authors) - known):
        raise InputError(f"no kernel here is by {', '.join(unknown)}; the authors are: {', '.join(sorted(known))}")
