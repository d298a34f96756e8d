"""Decides what each config holds of one problem on one kind of hardware, and counts what it drops, by reason."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TypeVar

from ...schemas import NEVER_A_LABEL
from ..attempts import Attempt
from ..scrub import Scrubber
from .dedup import find_duplicates
from .fingerprints import Fingerprints
from .lineage import Step, link_steps
from .settings import ExportSettings

CLEARLY_FASTER = 1.05
LEAST_OWN_SHARE = 0.1  # Below it, a kernel leaves nearly all the work to PyTorch.
# An early step may be slow or cover little: that is what a trajectory shows being mended.
_FINE_ON_THE_WAY = (None, "min_speedup", "min_own_share")

Item = TypeVar("Item")


class Selection:
    def __init__(
        self,
        attempts: Sequence[Attempt],
        fingerprints: Fingerprints,
        settings: ExportSettings,
        scrubber: Scrubber,
        barred: str | None,
        train_on_rules: bool,
        lacks_idea: Callable[[Attempt], bool] = lambda _: False,
    ) -> None:
        """`barred` is the reason, if any, for which the whole problem stays out."""
        self._all, self._settings, self._scrubber = attempts, settings, scrubber
        self._barred, self._train_on_rules, self._lacks_idea = barred, train_on_rules, cache(lacks_idea)
        self.dropped: dict[str, Counter[str]] = defaultdict(Counter)

        self._kept_variants = _variants_that_matter(attempts)
        self._filtered = {attempt: self._filter(attempt) for attempt in attempts}
        self._verified = sorted(
            (attempt for attempt in attempts if attempt.verified),
            key=lambda attempt: (bool(self._filtered[attempt]), -attempt.speedup, attempt.round, attempt.id),
        )
        # A kernel that passes the filters must not give way to a duplicate that does not.
        keepers_first = sorted(self._verified, key=lambda one: (not self._filtered[one], one.rank), reverse=True)
        self._duplicates = {} if barred else find_duplicates(keepers_first, fingerprints)
        self._steps = {step.attempt: step for step in link_steps(self._verified, self._duplicates)}

        self.attempts = self._keep("attempts", attempts, self._unwanted, capped=False)
        self.steps = [self._steps[attempt] for attempt in self._keep("steps", self._ranked(), self._no_step)]
        self.sft = [self._steps[attempt] for attempt in self._keep("sft", self._verified, self._no_example)]
        self.ideas = self._ideas()
        self.trajectories = self._trajectories()
        self.pairs = self._pairs()
        self.repairs = self._repairs()

    def _keep(
        self, config: str, items: Iterable[Item], objection: Callable[[Item], str | None], capped: bool = True
    ) -> list[Item]:
        kept: list[Item] = []
        for item in items:
            full = capped and len(kept) == self._settings.max_per_problem
            if reason := objection(item) or ("max_per_problem" if full else None):
                self.dropped[config][reason] += 1
            else:
                kept.append(item)
        return kept

    def _ranked(self) -> list[Attempt]:
        return [*self._verified, *(attempt for attempt in self._all if not attempt.verified)]

    def _unwanted(self, attempt: Attempt) -> str | None:
        is_wanted = self._settings.wants(attempt.author) or self._settings.wants(attempt.as_written.author)
        return self._barred or (None if is_wanted else "author")

    def _filter(self, attempt: Attempt) -> str | None:
        settings, outcome = self._settings, attempt.final
        if reason := self._unwanted(attempt):
            return reason
        if attempt.is_variant and attempt not in self._kept_variants:
            return "spare_variant"
        if not attempt.verified:
            is_refuted = attempt.first.status == "verified" and outcome.status != "suspect"
            return "failed_recheck" if is_refuted else outcome.status
        if settings.precisions and outcome.precision not in settings.precisions:
            return "precision"
        if self._scrubber.code(attempt.code or "") != attempt.code:
            return "private_text"  # once scrubbed, it would not be the text that was verified
        if attempt.speedup < settings.min_speedup:
            return "min_speedup"
        if (outcome.own_kernel_share or 0.0) < settings.min_own_share:
            return "min_own_share"
        return None

    def _no_step(self, attempt: Attempt) -> str | None:
        duplicate = self._duplicates.get(attempt)
        return self._filtered[attempt] or (duplicate.reason if duplicate else None)

    def _rule_written(self, attempt: Attempt) -> str | None:
        return "rule_written" if attempt.author.kind == "rules" and not self._train_on_rules else None

    def _bad_habit(self, attempt: Attempt) -> str | None:
        share = attempt.final.own_kernel_share
        if share is not None and share < LEAST_OWN_SHARE and not self._settings.include_mostly_pytorch:
            return "mostly_pytorch"
        return self._rule_written(attempt)

    def _bad_lesson(self, step: Step) -> str | None:
        reason = self._bad_habit(step.attempt) or _bad_parent(step.origin)
        return reason or ("no_idea" if self._lacks_idea(step.origin) else None)

    def _no_answer(self, attempt: Attempt) -> str | None:
        """Why a model should not learn to answer with this kernel."""
        return self._no_step(attempt) or self._bad_lesson(self._steps[attempt])

    def _no_example(self, attempt: Attempt) -> str | None:
        return self._no_answer(attempt) or ("no_gain" if self._steps[attempt].beats_parent is False else None)

    def _keeper(self, attempt: Attempt) -> Attempt:
        return self._duplicates[attempt].of if attempt in self._duplicates else attempt

    def _ideas(self) -> list[Step]:
        """Each idea that paid, once, with its best kernel."""
        seen: set[tuple[object, str]] = set()

        def objection(step: Step) -> str | None:
            if step.origin.is_variant:
                return "needs_no_idea"
            if (key := (_prompt_key(step.origin), step.origin.idea.text)) in seen:
                return "same_idea"
            seen.add(key)
            return None

        return self._keep("ideas", (step for step in self.sft if step.gain), objection)

    def _trajectories(self) -> list[list[Step]]:
        """Each ends in a kernel of its own, so no two are duplicates and none is the beginning of another."""
        kept = {step.attempt for step in self.steps}
        earlier = {step.attempt: [up.attempt for up in step.upwards()][1:] for step in self.steps}
        peaks = {end for end in kept if all(map(end.beats, earlier[end]))}
        built_on = {ancestor for end in peaks for ancestor in earlier[end]}

        def objection(end: Attempt) -> str | None:
            if end not in kept:
                return self._no_step(end) or "max_per_problem"
            if end in built_on:
                return "built_on"
            if end not in peaks:
                return "no_gain"
            for step in self._steps[end].upwards():
                if reason := self._bad_lesson(step):
                    return reason
                if self._filtered[step.attempt] not in _FINE_ON_THE_WAY:
                    return "ancestor_filtered"
            return None

        ends = self._keep("trajectories", self._verified, objection)
        return [list(self._steps[end].upwards())[::-1] for end in ends]

    def _pairs(self) -> list[tuple[Step, Attempt]]:
        """No kernel is chosen twice, or rejected twice, so a large family does not outweigh the others."""
        right = {attempt.code_id for attempt in self._verified}
        rivals: dict[object, dict[str | None, Attempt]] = defaultdict(dict)
        for attempt in self._all:
            if self._unwanted(attempt) or self._rule_written(attempt) or not _is_evidence(attempt):
                continue
            if attempt.verified or attempt.code_id not in right:
                rivals[_prompt_key(attempt)].setdefault(self._keeper(attempt).code_id, attempt)
        rejected: dict[Attempt, Attempt] = {}
        used: set[str | None] = set()

        def objection(chosen: Attempt) -> str | None:
            if reason := self._no_answer(chosen):
                return reason
            origin = self._steps[chosen].origin
            siblings = rivals[_prompt_key(origin)]
            worse = [
                (code_id, sibling)
                for code_id, sibling in siblings.items()
                if code_id not in used
                and code_id != chosen.code_id
                and (not sibling.verified or chosen.beats(sibling, by=CLEARLY_FASTER))
            ]
            if not worse:
                return "no_worse_sibling"
            # Two implementations of one idea differ in just what made one better.
            code_id, rejected[chosen] = max(worse, key=lambda pair: pair[1].idea is origin.idea)
            used.add(code_id)
            del siblings[code_id]
            return None

        return [(self._steps[chosen], rejected[chosen]) for chosen in self._keep("dpo", self._verified, objection)]

    def _repairs(self) -> list[Attempt]:
        seen: set[tuple[str | None, Attempt]] = set()

        def objection(fix: Attempt) -> str | None:
            assert fix.repairs
            if reason := self._filtered[fix] or self._bad_habit(fix) or _bad_parent(fix):
                return reason
            if fix.repairs.verified or not _is_evidence(fix.repairs) or fix.repairs.code_id == fix.code_id:
                return "nothing_to_repair"
            if (key := (fix.repairs.code_id, self._keeper(fix))) in seen:
                return "duplicate_repair"
            seen.add(key)
            return self._unwanted(fix.repairs)

        return self._keep("repair", (attempt for attempt in self._ranked() if attempt.repairs), objection)


def _variants_that_matter(attempts: Sequence[Attempt]) -> set[Attempt]:
    """Each sweep's best, if it beats the kernel as written or won in its place, and any that was built on."""
    best = {
        one.as_written: one for one in sorted(attempts, key=lambda one: one.rank) if one.is_variant and one.verified
    }
    paid = {
        one for written, one in best.items() if one.beats(written) or (one.final.rechecked and one.rank > written.rank)
    }
    return paid | {one.parent for one in attempts if one.parent}


def _bad_parent(attempt: Attempt) -> str | None:
    return "parent_failed_recheck" if attempt.parent and not attempt.parent.verified else None


def _is_evidence(attempt: Attempt) -> bool:
    return attempt.code_id is not None and attempt.final.status not in NEVER_A_LABEL


def _prompt_key(attempt: Attempt) -> object:
    """A variant is compared only with others of its sweep."""
    return attempt.target, attempt.parent and attempt.parent.code_id, attempt.is_variant
