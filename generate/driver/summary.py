"""Where a run stands, counted from its log."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Literal

from ...prompts import gist
from ...schemas import (
    NEVER_A_LABEL,
    Candidate,
    Frozen,
    Idea,
    Judged,
    Precision,
    Problem,
    Qualification,
    Rechecked,
    Record,
    Reply,
    Search,
    SearchEnded,
    Started,
    Status,
    Stopped,
    Verdict,
    content_id,
)
from ...schemas.ranking import SUSPECT, is_unsteady
from ...schemas.runlog import locate_records
from ..authors.model.spending import Spending
from ..errors import WAITS_FOR_REPLIES
from ..search.ranked import Origin, RankedKernel

Stage = Literal["model", "build", "gpu", "cpu"]
SATURATED = 0.75


class Best(Frozen):
    """A problem's best verified kernel on one kind of hardware, or why it has none."""

    problem_id: str
    problem: str
    hardware: str | None = None
    candidate_id: str | None = None
    speedup: float | None = None
    precision: Precision | None = None
    idea: str | None = None
    rechecked: bool = False
    note: str | None = None


class Summary(Frozen):
    finished: bool
    state: Literal["finished", "paused", "failed", "unfinished"]
    """`unfinished` is a run that is going on, or whose driver was killed."""
    reason: str
    problems: int
    unverifiable: int
    searches: int
    searches_ended: int
    candidates: int
    verified: int
    statuses: dict[Status, int]
    """Of the candidates that have a verdict."""
    requests: int
    """Those that were answered."""
    tokens: int
    cost: float | None
    device_seconds: float
    gpu_busy_share: float | None
    """The judges' time on verdicts over the time that the run held them. On a CPU run, the same for its judges."""
    bottleneck: Stage | None
    best: tuple[Best, ...]
    tokens_estimated: bool = False
    """Some replies came without a count, so `tokens` and `cost` rest on their length."""
    unanswered_tokens: int = 0
    """What also counts against the budget: the worst case of requests that failed, were lost or are on their way."""
    unanswered_cost: float = 0.0
    variants: dict[Status, int] = {}
    """The verdicts on what sweeps tried. `candidates`, `verified` and `statuses` leave these out."""


class RunTally:
    """Takes the records in order, and keeps little of each."""

    def __init__(self) -> None:
        self.candidates = 0
        self.spending = Spending()
        self.statuses, self._variant_statuses = Counter[Status](), Counter[Status]()
        self._variants: set[str] = set()
        self._sweep_of: dict[str, str] = {}
        """For each candidate, a hash of its problem, its hardware and its code as it was written."""
        self._unsteady_sweeps: set[str] = set()
        self.kernels: dict[str, dict[str, RankedKernel]] = defaultdict(dict)
        """The verified candidates with distinct code, by problem and id."""
        self.rounds: dict[str, int] = {}
        """The round that each search has reached."""
        self._names: dict[str, str] = {}
        self._notes: dict[str, str] = {}
        self._unverifiable: set[str] = set()
        self._searches: dict[str, tuple[str, str]] = {}
        self._ended: set[str] = set()
        self._ideas: dict[str, str] = {}
        self._unsettled: dict[str, Origin] = {}
        self._provisional: dict[str, Status] = {}
        self._problem_of: dict[str, str] = {}
        self._stopped: Stopped | None = None
        self._judge_stage: Stage = "cpu"
        self._spent = defaultdict[Stage, float](float)
        self._busy = self._held = self._clock = 0.0

    def add(self, record: Record) -> None:
        self.spending.add(record)
        match record:
            case Started():
                self._stopped, self._clock = None, 0.0
                self._judge_stage = "gpu" if record.verify.device == "cuda" else "cpu"
            case Stopped():
                self._stopped = record
            case Problem():
                self._names[record.id] = record.name
            case Qualification(verifiable=False):
                self._unverifiable.add(record.problem_id)
                self._notes[record.problem_id] = f"unverifiable: {record.reason}"
            case Qualification() if record.problem_id in self._unverifiable:
                self._unverifiable.remove(record.problem_id)
                del self._notes[record.problem_id]
            case Search():
                self._searches[record.id] = record.problem_id, record.hardware
            case SearchEnded():
                self._ended.add(record.search_id)
                self._notes.setdefault(self._searches[record.search_id][0], f"no verified kernel: {record.reason}")
            case Idea():
                # A variant owes most of its speed to the idea of the kernel that was swept.
                swept = self.kernels.get(self._searches[record.search_id][0], {}).get(record.parent_id or "")
                then = f"{swept.origin.idea} Then: " if swept and record.tuned else ""
                self._ideas[record.id] = then + record.text[:200]
                self.rounds[record.search_id] = max(record.round, self.rounds.get(record.search_id, 0))
            case Candidate():
                place = self._searches[record.search_id]
                if record.author.kind == "sweep":
                    self._variants.add(record.id)
                    self._sweep_of[record.id] = self._sweep_of.get(record.parent_id or "", record.id)
                else:
                    self.candidates += 1
                    self._sweep_of[record.id] = content_id(*place, record.code)
                self._unsettled[record.id] = Origin(record.id, *place, self._ideas.get(record.idea_id, ""))
            case Reply() if record.seconds:
                self._spent["model"] += record.seconds
                self._clock = self._clock or record.time - record.seconds
            case Judged():
                self._judged(record)
            case Rechecked():
                self._clocked(record.time, record.judges, record.verdict)
                if record.verdict.status not in NEVER_A_LABEL and record.candidate_id in self._problem_of:
                    kernels = self.kernels[self._problem_of[record.candidate_id]]
                    if (first := kernels[record.candidate_id]).standing.verified:
                        kernels[record.candidate_id] = RankedKernel.of(first.origin, record.verdict, first)
                    self._mark_suspects(first.origin, is_unsteady(record.verdict, rechecked=True))

    def best_of(self, problem_id: str) -> RankedKernel | None:
        verified = [kernel for kernel in self.kernels.get(problem_id, {}).values() if kernel.standing.verified]
        return max(verified, key=lambda kernel: kernel.standing, default=None)

    def summary(self) -> Summary:
        state, reason = (self._stopped.outcome, self._stopped.reason) if self._stopped else (None, "")
        share = min(1.0, self._busy / self._held) if self._held else None
        bottleneck = max(self._spent, key=self._spent.__getitem__) if any(self._spent.values()) else None
        if WAITS_FOR_REPLIES in reason:
            bottleneck = "model"
        elif share and share >= SATURATED:
            bottleneck = self._judge_stage  # Whatever queues before it is only held back by it.
        spent = self.spending
        return Summary(
            finished=state == "finished",
            state=state or "unfinished",
            reason=reason,
            problems=len(self._names),
            unverifiable=len(self._unverifiable),
            searches=len(self._searches),
            searches_ended=len(self._ended),
            candidates=self.candidates,
            verified=self.statuses["verified"],
            statuses=dict((+self.statuses).most_common()),
            variants=dict((+self._variant_statuses).most_common()),
            requests=spent.replies,
            tokens=spent.tokens,
            unanswered_tokens=spent.unanswered_tokens,
            unanswered_cost=round(spent.unanswered_cost, 6) + 0.0,
            tokens_estimated=spent.is_estimated,
            cost=spent.cost,
            device_seconds=round(self._busy, 3),
            gpu_busy_share=share and round(share, 3),
            bottleneck=bottleneck,
            best=tuple(map(self._best, self._names)),
        )

    def _judged(self, record: Judged) -> None:
        verdict, id_ = record.verdict, record.candidate_id
        statuses = self._variant_statuses if id_ in self._variants else self.statuses
        if id_ in self._provisional:
            statuses[self._provisional.pop(id_)] -= 1
        statuses[verdict.status] += 1
        if not record.reused:
            self._clocked(record.time, record.judges, verdict)
            self._spent["build"] += record.queued.get("build", 0.0) + verdict.seconds.get("build", 0.0)
            self._spent[self._judge_stage] += record.queued.get("device", 0.0) + verdict.device_seconds
        if verdict.status in NEVER_A_LABEL:
            self._provisional[id_] = verdict.status
            return
        origin = self._unsettled.pop(id_, None)
        if origin and verdict.status != "verified":
            note = f"no verified kernel; the last was {verdict.status}: {gist(verdict.detail)}"
            self._notes[origin.problem_id] = note
        elif origin and not record.reused:
            self.kernels[origin.problem_id][id_] = RankedKernel.of(origin, verdict)
            self._problem_of[id_] = origin.problem_id
        if origin:
            self._mark_suspects(origin, verdict.unsteady)

    def _mark_suspects(self, judged: Origin, unsteady: bool) -> None:
        """A sweep's verdicts come in any order, so this follows each of them."""
        sweep = self._sweep_of[judged.id]
        if unsteady:
            self._unsteady_sweeps.add(sweep)
        if sweep in self._unsteady_sweeps:
            kernels = self.kernels.get(judged.problem_id, {})
            for id_, kernel in kernels.items():
                if kernel.standing.verified and self._sweep_of[id_] == sweep:
                    kernels[id_] = replace(kernel, standing=SUSPECT)

    def _clocked(self, time: float, judges: int, verdict: Verdict) -> None:
        """Each command's clock runs from the start of its first request or verdict to the end of its last verdict."""
        if judges and verdict.device_seconds:
            self._held += judges * max(0.0, time - (self._clock or time - verdict.device_seconds))
            self._busy += verdict.device_seconds
            self._clock = time

    def _best(self, problem_id: str) -> Best:
        name, kernel = self._names[problem_id], self.best_of(problem_id)
        if kernel is None:
            note = "no kernel stayed verified" if self.kernels.get(problem_id) else self._notes.get(problem_id)
            return Best(problem_id=problem_id, problem=name, note=note or "no verified kernel")
        return Best(
            problem_id=problem_id,
            problem=name,
            hardware=kernel.origin.hardware,
            candidate_id=kernel.origin.id,
            speedup=kernel.standing.speedup,
            precision=kernel.precision,
            idea=kernel.origin.idea,
            rechecked=kernel.standing.rechecked,
        )


def status(run: str | Path) -> Summary:
    """Safe while the run goes on."""
    tally = RunTally()
    for _, record in locate_records(Path(run)):
        tally.add(record)
    return tally.summary()
