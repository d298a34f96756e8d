"""Reads the samples of a run's log, each with the verdict that counts."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self, cast

from ...schemas import (
    NEVER_A_LABEL,
    Candidate,
    Judged,
    Problem,
    Qualification,
    Rechecked,
    Reply,
    Request,
    Started,
    Status,
    Verdict,
    content_id,
)
from ...schemas.runlog import locate_records


class Sample(NamedTuple):
    status: Status
    eager: float | None
    """Its speedup over eager PyTorch."""
    compiled: float | None

    @classmethod
    def of(cls, verdict: Verdict) -> Self:
        compiled = verdict.timing and verdict.timing.compiled
        return cls(verdict.status, verdict.speedup, compiled.median if compiled else None)

    @property
    def is_right(self) -> bool:
        return self.status == "verified"


@dataclass
class ModelSamples:
    by_problem: dict[str, list[Sample]] = field(default_factory=lambda: defaultdict(list))
    """Those with a verdict that is about the kernel."""
    drawn: Counter[str] = field(default_factory=Counter)
    """By problem, with or without such a verdict."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cut_off: int = 0
    cost: float | None = None

    def add_reply(self, reply: Reply) -> None:
        self.prompt_tokens += reply.prompt_tokens
        self.completion_tokens += reply.completion_tokens
        self.cut_off += reply.finish_reason == "length"
        if reply.cost is not None:
            self.cost = (self.cost or 0.0) + reply.cost


@dataclass
class RunSamples:
    models: dict[str, ModelSamples] = field(default_factory=lambda: defaultdict(ModelSamples))
    problems: dict[str, Problem] = field(default_factory=dict)
    qualifications: dict[str, Qualification] = field(default_factory=dict)
    evals: list[Started] = field(default_factory=list)


def read_samples(run: Path) -> RunSamples:
    found = RunSamples()
    asked: dict[str, str] = {}
    texts: dict[str, str] = {}
    drawn: dict[str, tuple[str, str]] = {}
    judged: dict[str, Sample] = {}
    rechecked: dict[str, Sample] = {}
    for _, record in locate_records(run):
        match record:
            case Started(command="eval"):
                found.evals.append(record)
            case Problem():
                found.problems[record.id] = record
            case Qualification():
                found.qualifications[record.problem_id] = record
            case Request() if found.evals:
                asked[record.id] = record.model
            case Reply() if record.request_id in asked:
                found.models[asked[record.request_id]].add_reply(record)
            case Candidate():
                texts[record.id] = content_id(record.problem_id, record.code)
                if record.sample is not None:
                    drawn[record.id] = record.author.name, record.problem_id
            case Judged():
                judged[record.candidate_id] = Sample.of(record.verdict)
            case Rechecked() if record.verdict.status not in NEVER_A_LABEL:
                # It judges a text, so it counts for every copy.
                rechecked[texts[record.candidate_id]] = Sample.of(record.verdict)
    for candidate_id, (model, problem_id) in drawn.items():
        found.models[model].drawn[problem_id] += 1
        sample = judged.get(candidate_id)
        if sample and sample.status not in NEVER_A_LABEL:
            final = rechecked.get(texts[candidate_id], sample) if sample.is_right else sample
            found.models[model].by_problem[problem_id].append(final)
    # Imported ones first, as baselines. Then as the user named them, whichever replied first.
    named = [name for each in found.evals for name in cast(list[str], each.settings["model"])]
    found.models = dict(sorted(found.models.items(), key=lambda item: named.index(item[0]) if item[0] in named else -1))
    return found
