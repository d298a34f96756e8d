"""One problem's candidates, as the report shows them."""

import difflib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ...schemas import Verdict
from ...schemas.ranking import Standing
from ..attempts import Attempt, Outcome
from ..scrub import Scrubber
from ..winners import trail

LONGEST_TEXT = 12_000
"""Characters of an idea, or of a verdict's detail."""
LONGEST_DIFF = 3000
"""Lines. `difflib` takes quadratic time, so a longer file is shown whole."""
MOST_KERNELS = 6
SWEEP_TEXT = "A sweep of the marked constants."


def idea_key(attempt: Attempt) -> tuple[str, str]:
    """All the variants of one kernel show as one idea."""
    return attempt.search_id, attempt.as_written.id if attempt.is_variant else attempt.idea.id


class ProblemView:
    def __init__(self, attempts: Sequence[Attempt], best: Attempt | None, scrubber: Scrubber, characters: int) -> None:
        """Code stops after `characters`: the winning path has it first, then faster kernels, then failures."""
        self._scrubber = scrubber
        self.ideas: list[dict[str, Any]] = []
        self.device_seconds = 0.0
        self._code = lru_cache(maxsize=256)(lambda attempt: scrubber.code(attempt.code or ""))
        self._verdicts: dict[object, Verdict] = {}
        self._idea_places: dict[tuple[str, str], int] = {}
        self._places = {attempt: place for place, attempt in enumerate(attempts)}
        self._searches = {search: place for place, search in enumerate(dict.fromkeys(a.search_id for a in attempts))}
        winning = set(trail(best)) if best else set()
        self.nodes = [self._node(one) | {"winning": one in winning, "best": one is best} for one in attempts]

        self.why_best = self._why_best(attempts, best) if best else None

        waiting = {attempt for attempt in attempts if attempt.code_id}
        for attempt in sorted(attempts, key=lambda one: (one not in winning, -one.speedup, one.round)):
            if characters > 0 or attempt in winning:
                for step in waiting.intersection(trail(attempt)):  # Its edits need its ancestors.
                    source, size = self._source(step)
                    self.nodes[self._places[step]] |= source
                    characters -= size
                    waiting.remove(step)
        for attempt in waiting:
            self.nodes[self._places[attempt]]["left_out"] = True
        self.left_out = len(waiting)

    def _node(self, attempt: Attempt) -> dict[str, Any]:
        first, verdict = self._verdict(attempt.first), self._verdict(attempt.final)
        is_suspect = verdict.status == "suspect"
        slowest = sorted(verdict.kernels, key=lambda kernel: -kernel.ms)[:MOST_KERNELS]
        return {
            **verdict.model_dump(include={"status", "precision", "timing", "own_kernel_share", "sanitizer"}),
            "id": attempt.id,
            "idea": self._idea(attempt),
            "tuned": _cut(self._scrubber.prose(attempt.idea.text)) if attempt.is_variant else None,
            "repairs": self._places.get(attempt.repairs) if attempt.repairs else None,
            "author": (attempt.author.kind, attempt.author.name),
            "detail": _cut(self._scrubber.message(verdict.detail)),
            "first_speedup": first.speedup if attempt.final is not attempt.first and not is_suspect else None,
            "older_checks": attempt.final.older_checks,
            "errors": verdict.errors and verdict.errors.model_dump(exclude={"trials"}),
            "stale_buffers": verdict.stale_buffers,
            "kernels": [kernel.model_dump(exclude={"counters", "shared_bytes"}) for kernel in slowest],
        }

    def _idea(self, attempt: Attempt) -> int:
        key = idea_key(attempt)
        if key not in self._idea_places:
            self._idea_places[key] = len(self.ideas)
            self.ideas.append(
                {
                    "search": self._searches[attempt.search_id],
                    "round": attempt.round,
                    "parent": self._places.get(attempt.parent) if attempt.parent else None,
                    "text": SWEEP_TEXT if attempt.is_variant else _cut(self._scrubber.prose(attempt.idea.text)),
                    "is_sweep": attempt.is_variant,
                    "category": attempt.idea.category,
                }
            )
        return self._idea_places[key]

    def _verdict(self, outcome: Outcome) -> Verdict:
        """Copies of a kernel share one recheck, whose time counts once."""
        if (key := (outcome.position, outcome.status)) not in self._verdicts:
            self._verdicts[key] = verdict = outcome.verdict
            self.device_seconds += verdict.device_seconds
        return self._verdicts[key]

    def _source(self, attempt: Attempt) -> tuple[dict[str, Any], int]:
        """With its size. From edits of the parent's lines, the page makes both the diff and the whole source."""
        code = self._code(attempt)
        scrubbed = {"scrubbed": code != attempt.code}
        lines = code.split("\n")
        before = self._code(attempt.parent).split("\n") if attempt.parent and attempt.parent.code_id else []
        if not before or max(len(lines), len(before)) > LONGEST_DIFF:
            return {"code": code, **scrubbed}, len(code)
        changes = difflib.SequenceMatcher(None, before, lines).get_opcodes()
        edits = [(start, end, lines[first:last]) for kind, start, end, first, last in changes if kind != "equal"]
        return {"edits": edits, **scrubbed}, sum(len(line) + 1 for _, _, added in edits for line in added)

    def _why_best(self, attempts: Sequence[Attempt], best: Attempt) -> dict[str, Any] | None:
        """What the fastest candidate lacks, if it is not the best."""
        fastest = max(attempts, key=lambda one: one.speedup)
        if fastest.speedup <= best.speedup:
            return None
        compared = zip(Standing._fields, fastest.final.standing, best.final.standing, strict=True)
        return {"fastest": self._places[fastest], "lacks": next(name for name, a, b in compared if a != b)}


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]} [{len(text) - LONGEST_TEXT} more characters]"
