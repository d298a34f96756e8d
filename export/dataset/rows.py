"""Turns what was selected of one problem into the rows of each config. All text passes the scrubber here."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

from ...prompts import answer
from ...schemas import NEVER_A_LABEL, Author, Environment, Hardware, Problem, Qualification, content_id
from ...schemas.problem import license_of
from ...schemas.rows import (
    AttemptRow,
    DatasetRow,
    DpoRow,
    IdeaRow,
    RepairRow,
    RlRow,
    SftRow,
    Siblings,
    StepRow,
    TrajectoryRow,
    TrajectoryStep,
    VaryingSize,
)
from ..attempts import Attempt, Target
from ..scrub import Scrubber
from .conversations import Conversations, Messages
from .lineage import Step
from .selection import Selection


class RowMaker:
    def __init__(
        self,
        problem: Problem,
        facts: Qualification,
        hardware: Hardware,
        family: str,
        scrubber: Scrubber,
        reasoning: bool,
    ) -> None:
        self._problem, self._family = problem, family
        self._varying = tuple(VaryingSize(name=name, **each._asdict()) for name, each in facts.varying.items())
        self._scrubber, self._with_reasoning = scrubber, reasoning
        self._problem_code = scrubber.code(problem.code)
        self._prose = cache(scrubber.prose)
        self._code = lru_cache(maxsize=4096)(lambda attempt: scrubber.code(attempt.code or ""))
        shown = problem.model_copy(update={"code": self._problem_code})
        self._talk = Conversations(shown, facts, hardware, scrubber, self._code)

    def lacks_idea(self, origin: Attempt) -> bool:
        """Whether it is an improvement whose answer could state no idea."""
        return origin.parent is not None and not self._talk.idea(origin)

    def rows(self, selection: Selection, judged: Sequence[Attempt]) -> Iterator[DatasetRow]:
        yield from self._steps(selection.steps, judged)
        yield from map(self._trajectory, selection.trajectories)
        yield from map(self._sft, selection.sft)
        yield from map(self._idea, selection.ideas)
        yield from (self._dpo(chosen, rejected) for chosen, rejected in selection.pairs)
        yield from map(self._repair, selection.repairs)
        yield from self._attempts(selection.attempts)

    def rl(self, target: Target, best: Attempt | None) -> RlRow:
        return RlRow(
            **self._common(content_id(*target), target, best),
            **_measured(prompt=self._talk.question(target, None)),
            problem=self._problem_code,
            accepted_precision=target.accepted_precision,
            best_speedup=best.speedup if best else None,
        )

    def _steps(self, steps: Sequence[Step], judged: Sequence[Attempt]) -> Iterator[StepRow]:
        kept = set(steps)
        broods: dict[object, list[float]] = defaultdict(list)
        for attempt in sorted(judged, key=lambda attempt: attempt.speedup):
            if attempt.final.status not in NEVER_A_LABEL:
                broods[attempt.search_id, attempt.parent, attempt.is_variant].append(attempt.speedup)
        for step in steps:
            attempt, origin, verdict = step.attempt, step.origin, step.attempt.final.verdict
            assert verdict.timing and verdict.precision
            brood = broods[origin.search_id, origin.parent, origin.is_variant]
            yield StepRow(
                **self._common(attempt.id, attempt.target, attempt),
                problem=self._problem_code,
                parent_id=next((up.attempt.id for up in step.upwards() if up is not step and up in kept), None),
                parent_kernel=self._code(origin.parent) if origin.parent else None,
                round=origin.round,
                idea=self._prose(origin.idea.text),
                category=origin.idea.category,
                kernel=self._code(attempt),
                speedup=attempt.speedup,
                own_draw_speedup=attempt.final.own_draw_speedup,
                worst_size_speedup=attempt.final.worst_size_speedup,
                timed_on=verdict.timing.timed_on,
                kernel_ms=verdict.timing.candidate_ms,
                vs_eager=verdict.timing.eager,
                vs_same_precision=verdict.timing.same_precision,
                vs_compiled=verdict.timing.compiled,
                gain=step.gain,
                beats_parent=step.beats_parent,
                siblings=Siblings(
                    judged=len(brood) - 1,
                    verified=len(brood) - bisect_right(brood, 0.0) - 1,
                    faster=len(brood) - bisect_right(brood, attempt.speedup),
                ),
                precision=verdict.precision,
                errors=verdict.errors,
                own_kernel_share=verdict.own_kernel_share,
                below_floor=verdict.timing.below_floor,
                stale_buffers=verdict.stale_buffers,
                rechecked=attempt.final.rechecked,
                author=self._author(attempt.author),
                idea_author=self._author(origin.idea.author),
                environment=verdict.environment and self._environment(verdict.environment),
            )

    def _trajectory(self, path: Sequence[Step]) -> TrajectoryRow:
        end = path[-1].attempt
        return TrajectoryRow(
            **self._common(end.id, end.target, *(step.attempt for step in path)),
            problem=self._problem_code,
            steps=tuple(
                TrajectoryStep(
                    id=step.attempt.id,
                    idea=self._prose(step.origin.idea.text),
                    category=step.origin.idea.category,
                    kernel=self._code(step.attempt),
                    speedup=step.attempt.speedup,
                    own_draw_speedup=step.attempt.final.own_draw_speedup,
                    author=self._author(step.attempt.author),
                )
                for step in path
            ),
            speedup=end.speedup,
            own_draw_speedup=end.final.own_draw_speedup,
            worst_size_speedup=end.final.worst_size_speedup,
            **_measured(messages=self._talk.trajectory(path)),
        )

    def _sft(self, step: Step) -> SftRow:
        attempt, origin = step.attempt, step.origin
        # The reasoning behind a repair, or behind a step that replaced its ancestor, answers another prompt.
        reasoning = self._reasoning(attempt) if origin is attempt and not attempt.repairs else None
        return SftRow(
            **self._common(attempt.id, attempt.target, attempt),
            **_measured(
                prompt=self._talk.question(attempt.target, origin.parent),
                completion=self._talk.answer(origin, attempt, reasoning),
            ),
            own_kernel_share=attempt.final.own_kernel_share,
            category=origin.idea.category,
            speedup=attempt.speedup,
            own_draw_speedup=attempt.final.own_draw_speedup,
            worst_size_speedup=attempt.final.worst_size_speedup,
            gain=step.gain,
            author=self._author(attempt.author),
        )

    def _idea(self, step: Step) -> IdeaRow:
        attempt, origin = step.attempt, step.origin
        assert step.gain
        return IdeaRow(
            **self._common(attempt.id, attempt.target, attempt),
            **_measured(
                prompt=self._talk.question(attempt.target, origin.parent, "ideas"),
                completion=(answer(self._talk.idea(origin), None),),
            ),
            category=origin.idea.category,
            speedup=attempt.speedup,
            gain=step.gain,
            author=self._author(origin.idea.author),
        )

    def _dpo(self, step: Step, rejected: Attempt) -> DpoRow:
        chosen = step.attempt
        return DpoRow(
            **self._common(content_id(chosen.id, rejected.id), chosen.target, chosen, rejected),
            **_measured(
                prompt=self._talk.question(chosen.target, step.origin.parent),
                chosen=self._talk.answer(step.origin, chosen),
                rejected=self._talk.answer(rejected, rejected),
            ),
            chosen_id=chosen.id,
            rejected_id=rejected.id,
            chosen_speedup=chosen.speedup,
            rejected_speedup=rejected.speedup if rejected.verified else None,
            chosen_own_draw_speedup=chosen.final.own_draw_speedup,
            rejected_own_draw_speedup=rejected.final.own_draw_speedup,
            rejected_status=rejected.final.status,
        )

    def _repair(self, fix: Attempt) -> RepairRow:
        failed = fix.repairs
        assert failed
        return RepairRow(
            **self._common(fix.id, fix.target, fix),
            **_measured(
                prompt=self._talk.repair(failed), completion=(answer("", self._code(fix), self._reasoning(fix)),)
            ),
            failed_id=failed.id,
            failed_status=failed.final.status,
            feedback=self._detail(failed),
            speedup=fix.speedup,
            own_draw_speedup=fix.final.own_draw_speedup,
            worst_size_speedup=fix.final.worst_size_speedup,
            author=self._author(fix.author),
        )

    def _attempts(self, attempts: Sequence[Attempt]) -> Iterator[AttemptRow]:
        kept = set(attempts)
        for attempt in attempts:
            parent = attempt.parent
            while parent and parent not in kept:
                parent = parent.parent
            yield AttemptRow(
                **self._common(attempt.id, attempt.target, attempt),
                problem=self._problem_code,
                search_id=attempt.search_id,
                round=attempt.round,
                parent_id=parent.id if parent else None,
                repairs_id=attempt.repairs.id if attempt.repairs and attempt.repairs in kept else None,
                idea=self._prose(attempt.idea.text),
                category=attempt.idea.category,
                kernel=self._code(attempt) if attempt.code_id else None,
                status=attempt.final.status,
                label=None if attempt.final.status in NEVER_A_LABEL else attempt.verified,
                detail=self._detail(attempt),
                speedup=attempt.speedup if attempt.verified else None,
                own_draw_speedup=attempt.final.own_draw_speedup,
                worst_size_speedup=attempt.final.worst_size_speedup,
                precision=attempt.final.precision,
                author=self._author(attempt.author),
            )

    def _common(self, row_id: str, target: Target, *judged: Attempt | None) -> dict[str, Any]:
        problem = self._problem
        return {
            "id": row_id,
            "problem_id": problem.id,
            "problem_name": self._prose(problem.name),
            "level": problem.level,
            "origin": problem.origin and self._prose(problem.origin),
            "problem_license": (stated := license_of(problem)) and self._prose(stated),
            "family": self._family,
            "hardware": target.hardware,
            "device": target.device,
            "backend": target.backend,
            "mode": target.mode,
            "varying": self._varying,
            "older_checks": any(attempt.final.older_checks for attempt in judged if attempt),
        }

    def _reasoning(self, attempt: Attempt) -> str | None:
        """Reasoning that leads up to edits does not fit an answer that is a whole file."""
        reply = attempt.reply if self._with_reasoning and not attempt.edit_characters else None
        return self._scrubber.prose(reply.reasoning) if reply and reply.reasoning else None

    def _detail(self, attempt: Attempt) -> str:
        return self._scrubber.message(attempt.final.verdict.detail) if attempt.final.has_detail else ""

    def _author(self, author: Author) -> Author:
        """A local server names its model by the folder that holds it."""
        name = self._prose(author.name)
        return author if name == author.name else Author(kind=author.kind, name=name)

    def _environment(self, environment: Environment) -> Environment:
        compiler = environment.compiler
        return environment.model_copy(update={"compiler": self._prose(compiler)}) if "/" in compiler else environment


def _measured(**columns: Messages) -> dict[str, Any]:
    """The columns with their `length`. A trainer reads the first, with one of the others at a time."""
    first, *others = (sum(len(message.content) for message in messages) for messages in columns.values())
    return {**columns, "length": first + max(others, default=0)}
