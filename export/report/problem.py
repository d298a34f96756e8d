"""One problem's candidates, as the report shows them."""

import difflib
from collections.abc import Sequence
from typing import Any

from ...schemas import Verdict
from ..attempts import Attempt, Outcome
from ..scrub import Scrubber
from ..winners import trail

LONGEST_TEXT = 4000
"""Characters of an idea, or of a verdict's detail."""
LONGEST_DIFF = 3000
"""Lines. `difflib` takes quadratic time, so a longer file is shown whole."""
MOST_KERNELS = 6


class ProblemView:
    def __init__(self, attempts: Sequence[Attempt], best: Attempt | None, scrubber: Scrubber, characters: int) -> None:
        """Diffs stop after `characters`: the winning path has them first, then faster kernels, then failures."""
        self._scrubber = scrubber
        self.ideas: list[dict[str, Any]] = []
        self.device_seconds = 0.0
        self.left_out = 0
        self._verdicts: dict[object, Verdict] = {}
        self._idea_places: dict[tuple[str, str], int] = {}
        self._places = {attempt: place for place, attempt in enumerate(attempts)}
        self._searches = {search: place for place, search in enumerate(dict.fromkeys(a.search_id for a in attempts))}
        winning = set(trail(best)) if best else set()
        self.nodes = [self._node(one) | {"winning": one in winning, "best": one is best} for one in attempts]

        for attempt in sorted(attempts, key=lambda one: (one not in winning, -one.speedup, one.round)):
            if attempt.code_id is None:
                continue
            if characters <= 0 and attempt not in winning:
                self.nodes[self._places[attempt]]["left_out"] = True
                self.left_out += 1
                continue
            texts = self._texts(attempt, whole=attempt in winning)
            self.nodes[self._places[attempt]] |= texts
            characters -= sum(map(len, texts.values()))

    def _node(self, attempt: Attempt) -> dict[str, Any]:
        first, verdict = self._verdict(attempt.first), self._verdict(attempt.final)
        slowest = sorted(verdict.kernels, key=lambda kernel: -kernel.ms)[:MOST_KERNELS]
        return {
            **verdict.model_dump(include={"status", "precision", "timing", "own_kernel_share", "sanitizer"}),
            "id": attempt.id,
            "idea": self._idea(attempt),
            "repairs": self._places.get(attempt.repairs) if attempt.repairs else None,
            "author": (attempt.author.kind, attempt.author.name),
            "detail": _cut(self._scrubber.message(verdict.detail)),
            "first_speedup": first.speedup if attempt.final.rechecked else None,
            "errors": verdict.errors and verdict.errors.model_dump(exclude={"trials"}),
            "stale_buffers": verdict.stale_buffers,
            "kernels": [kernel.model_dump(exclude={"counters", "shared_bytes"}) for kernel in slowest],
        }

    def _idea(self, attempt: Attempt) -> int:
        key = attempt.search_id, attempt.idea.id
        if key not in self._idea_places:
            self._idea_places[key] = len(self.ideas)
            self.ideas.append(
                {
                    "search": self._searches[attempt.search_id],
                    "round": attempt.round,
                    "parent": self._places.get(attempt.parent) if attempt.parent else None,
                    "text": _cut(self._scrubber.prose(attempt.idea.text)),
                    "category": attempt.idea.category,
                }
            )
        return self._idea_places[key]

    def _verdict(self, outcome: Outcome) -> Verdict:
        """Copies of a kernel share one recheck, whose time counts once."""
        if outcome.position not in self._verdicts:
            self._verdicts[outcome.position] = verdict = outcome.verdict
            self.device_seconds += verdict.device_seconds
        return self._verdicts[outcome.position]

    def _texts(self, attempt: Attempt, whole: bool) -> dict[str, str]:
        code, before = attempt.code or "", attempt.parent and attempt.parent.code
        texts = {}
        if before and max(code.count("\n"), before.count("\n")) <= LONGEST_DIFF:
            lines = list(difflib.unified_diff(before.split("\n"), code.split("\n"), lineterm=""))
            texts["diff"] = "\n".join(lines[2:])
        if whole or not texts:
            texts["code"] = code
        return {name: self._scrubber.code(text) for name, text in texts.items()}


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]} [{len(text) - LONGEST_TEXT} more characters]"
