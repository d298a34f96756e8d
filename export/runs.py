"""Reads any number of run logs, and joins them into trees of attempts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from ..schemas import (
    NEVER_A_LABEL,
    Author,
    Candidate,
    Hardware,
    Idea,
    InputError,
    Judged,
    Problem,
    Qualification,
    Rechecked,
    Record,
    Reply,
    Search,
    SearchEnded,
    Started,
    VerifySettings,
    content_id,
)
from ..schemas.ranking import is_unsteady, standing
from ..schemas.runlog import Position, locate_records
from .attempts import Attempt, Outcome, Target


class Spend(NamedTuple):
    """What one reply cost."""

    tokens: int
    cost: float | None
    estimated: bool


@dataclass
class Runs:
    """What any number of runs hold. A run that is given twice, or with a copy of itself, counts once."""

    problems: dict[str, Problem] = field(default_factory=dict)
    hardware: dict[str, Hardware] = field(default_factory=dict)
    qualifications: dict[Target, Qualification] = field(default_factory=dict)
    searches: dict[str, Target] = field(default_factory=dict)
    endings: dict[str, str] = field(default_factory=dict)
    """Why a problem's last search ended, by problem id."""
    ideas: dict[tuple[str, str], Idea] = field(default_factory=dict)
    """By search and idea id, with those that were dropped before any code was written, and without those of sweeps."""
    attempts: dict[str, Attempt] = field(default_factory=dict)
    """Parents come before their children."""
    replies: dict[tuple[str, float], Spend] = field(default_factory=dict)
    """By request id and time."""
    unjudged: int = 0
    """Candidates that still wait for a verdict."""

    @property
    def written(self) -> list[Attempt]:
        """The attempts that count for or against their authors: all but the variants that sweeps made."""
        return [attempt for attempt in self.attempts.values() if not attempt.is_variant]

    @property
    def tokens_estimated(self) -> bool:
        return any(spend.estimated for spend in self.replies.values())


def load_runs(paths: Sequence[Path]) -> Runs:
    runs = Runs()
    search_starts: dict[str, float] = {}
    # Oldest first, so that neither the order of the arguments nor a newer run changes an id.
    for start, path in sorted((_start_time(path), path) for path in {path.resolve() for path in paths}):
        reader = _Reader(runs, path, start, search_starts)
        for position, record in locate_records(path):
            try:
                reader.add(position, record)
            except KeyError as missing:
                raise InputError(
                    f"{position.segment} is damaged: a {record.kind} record refers to {missing}, which the log lacks"
                ) from None
        reader.finish()
    _share_rechecks(runs)
    _replace_older_verdicts(runs)
    _mark_suspects(runs)
    return runs


class _Written(NamedTuple):
    candidate: Candidate
    """Without its code."""
    code_id: str | None
    position: Position


class _Reader:
    """Adds one run. Ids are unique only within a run, so they are joined here and renamed where they collide."""

    def __init__(self, runs: Runs, path: Path, start: float, search_starts: dict[str, float]) -> None:
        self.runs, self.path, self.start, self.search_starts = runs, path, start, search_starts
        self.settings = VerifySettings()
        self.search_ids: dict[str, str] = {}
        self.qualifications: list[Qualification] = []
        self.ideas: dict[str, Idea] = {}
        self.replies: dict[str, Position] = {}
        self.written: dict[str, _Written] = {}
        self.judged: dict[str, Outcome] = {}
        self.rechecked: dict[str, Outcome] = {}

    def add(self, position: Position, record: Record) -> None:
        match record:
            case Started():
                self.settings = record.verify
            case Hardware():
                self.runs.hardware.setdefault(record.name, record)
            case Problem():
                known = self.runs.problems.setdefault(record.id, record)
                if known.graph and not record.graph:  # It has the split of its text already, and keeps it.
                    self.runs.problems[record.id] = known.model_copy(update={"graph": None})
            case Qualification():
                self.qualifications.append(record)
            case Search():
                taken = self.search_starts.setdefault(record.id, self.start) != self.start
                self.search_ids[record.id] = search_id = content_id(record.id, self.start) if taken else record.id
                self.runs.searches[search_id] = self._target(record.problem_id, record.hardware, record.backend)
            case SearchEnded():
                self.runs.endings[self.runs.searches[self.search_ids[record.search_id]].problem_id] = record.reason
            case Reply():
                self.replies[record.request_id] = position
                spend = Spend(record.prompt_tokens + record.completion_tokens, record.cost, record.tokens_estimated)
                self.runs.replies[record.request_id, record.time] = spend
            case Idea():
                self.ideas[record.id] = record
                if not record.tuned:
                    self.runs.ideas[self.search_ids[record.search_id], record.id] = record
            case Candidate():
                code_id = None if record.code is None else content_id(record.code)
                lean = record.model_copy(update={"code": None, "author": _shared(record.author)})
                self.written[record.id] = _Written(lean, code_id, position)
            case Judged():
                self.judged[record.candidate_id] = self._outcome(position, record)
            case Rechecked() if record.verdict.status not in NEVER_A_LABEL:
                earlier = self.rechecked.get(record.candidate_id)
                if earlier is None or earlier.status == "verified":
                    self.rechecked[record.candidate_id] = self._outcome(position, record)

    def finish(self) -> None:
        targets = (self.runs.searches[search_id] for search_id in self.search_ids.values())
        searched = {(target.problem_id, target.hardware): target for target in targets}
        usual: Literal["cpp", "cuda"] = "cuda" if self.settings.device == "cuda" else "cpp"
        for qualification in self.qualifications:
            key = qualification.problem_id, qualification.hardware
            if qualification.problem_id in self.runs.problems:
                self.runs.qualifications[searched.get(key) or self._target(*key, usual)] = qualification
        attempts: dict[str | None, Attempt] = {}
        for candidate, code_id, position in self.written.values():
            if (first := self.judged.get(candidate.id)) is None:
                self.runs.unjudged += candidate.author.kind != "sweep"
                continue
            if candidate.idea_id not in self.ideas or candidate.search_id not in self.search_ids:
                raise InputError(f"{position.segment} is damaged: candidate {candidate.id} lacks its idea or search")
            search_id = self.search_ids[candidate.search_id]
            attempt = Attempt(
                id=candidate.id,
                search_id=search_id,
                target=self.runs.searches[search_id],
                round=candidate.round,
                idea=self.ideas[candidate.idea_id],
                author=candidate.author,
                parent=attempts.get(candidate.parent_id),
                repairs=attempts.get(candidate.repairs_id),
                code_id=code_id,
                position=position,
                reply_position=self.replies.get(candidate.request_id or ""),
                first=first,
                final=self.rechecked.get(candidate.id, first),
                edit_characters=candidate.edit_characters,
            )
            attempts[candidate.id] = self._merge(attempt)

    def _merge(self, attempt: Attempt) -> Attempt:
        known = self.runs.attempts.setdefault(attempt.id, attempt)
        if (known.code_id, known.first.time) != (attempt.code_id, attempt.first.time):
            attempt.id = content_id(attempt.id, attempt.code_id, attempt.first.time)
            known = self.runs.attempts.setdefault(attempt.id, attempt)
        if attempt.final.rechecked:
            known.final = attempt.final
        return known

    def _target(self, problem_id: str, hardware: str, backend: Literal["cpp", "cuda", "triton"]) -> Target:
        problem, settings = self.runs.problems[problem_id], self.settings
        return Target(problem.id, hardware, settings.mode, settings.device, backend, settings.precision)

    def _outcome(self, position: Position, record: Judged | Rechecked) -> Outcome:
        verdict = record.verdict
        worst = verdict.timing.worst_size if verdict.timing else None
        return Outcome(
            run=self.path,
            position=position,
            time=record.time,
            standing=standing(verdict, rechecked=isinstance(record, Rechecked)),
            status=verdict.status,
            precision=verdict.precision,
            eager=verdict.timing.eager if verdict.timing else None,
            own_draw_speedup=verdict.timing.on_own_draw.median if verdict.timing else None,
            worst_size_speedup=worst.eager.median if worst else None,
            own_kernel_share=verdict.own_kernel_share,
            has_detail=bool(verdict.detail),
            unsteady=is_unsteady(verdict, rechecked=isinstance(record, Rechecked)),
        )


def _share_rechecks(runs: Runs) -> None:
    """A recheck judges a text, so it also outranks the first verdict of each copy. A failed one outranks all."""
    rechecks = [attempt for attempt in runs.attempts.values() if attempt.final.rechecked]
    rechecks.sort(key=lambda attempt: (not attempt.final.older_checks, not attempt.verified, attempt.final.time))
    decisive = {(attempt.target, attempt.code_id): attempt.final for attempt in rechecks}
    for attempt in runs.attempts.values():
        recheck = decisive.get((attempt.target, attempt.code_id))
        if attempt.verified and recheck and recheck.older_checks <= attempt.final.older_checks:
            attempt.final = recheck


def _replace_older_verdicts(runs: Runs) -> None:
    """Where a text was verified again under today's checks, as by an import, its steps take that verdict."""

    def text(attempt: Attempt) -> object:
        return attempt.target.contest, attempt.target.accepted_precision, attempt.code_id

    fresh = (
        one for one in runs.attempts.values() if not one.final.older_checks and one.final.status != "harness_error"
    )
    newest = {text(one): one.final for one in sorted(fresh, key=lambda one: (not one.verified, one.final.time))}
    for attempt in runs.attempts.values():
        if attempt.verified and attempt.final.older_checks:
            attempt.final = newest.get(text(attempt), attempt.final)


def _mark_suspects(runs: Runs) -> None:
    """Where one kernel of a sweep is unsteady, those that passed lose their label, and so do their copies."""
    attempts = runs.attempts.values()
    sweeps = {(one.target, one.as_written.code_id) for one in attempts if one.final.unsteady}
    texts = {(one.target, one.code_id) for one in attempts if (one.target, one.as_written.code_id) in sweeps}
    for attempt in attempts:
        if attempt.verified and (attempt.target, attempt.code_id) in texts:
            attempt.final = attempt.final.as_suspect()


def _start_time(path: Path) -> float:
    _, first = next(locate_records(path), (None, None))
    return first.time if isinstance(first, Started) else 0.0


@lru_cache(maxsize=256)
def _shared(author: Author) -> Author:
    return author
