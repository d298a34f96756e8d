"""When a budget cannot pay for every round, the searches with the most promise get them."""

from typing import NamedTuple

from ..authors.model.spending import Spending
from ..errors import BudgetSpent, Deferred
from .settings import Settings

ALLOWANCE = 1.5
"""For repairs, and for prompts that grow."""


class _Wish(NamedTuple):
    promise: float
    round: int


class Rationing:
    """While the budget is ample, a search never waits. Otherwise each stops before a round, and they go on in passes.

    It only orders the spending, from estimates. `Budget` enforces the limit.
    """

    def __init__(self, settings: Settings, spending: Spending) -> None:
        self._settings, self._spending = settings, spending
        self.searches_left = 0
        """Those that this command may still grow, begun or not."""
        self.waiting = 0
        """Those that it has left in the middle of a round, for batch replies or a device."""
        self.spent: BudgetSpent | None = None
        self._wishes: dict[str, _Wish] = {}
        self._granted: dict[str, int] = {}
        """The last round that each search may begin."""

    def begin_round(self, search_id: str, round_: int, promise: float) -> None:
        if round_ <= self._granted.get(search_id, 0):
            return
        if self.spent:
            raise BudgetSpent(str(self.spent))
        if self._affordable_rounds() < (self.searches_left + self.waiting) * self._settings.rounds:
            self._wishes[search_id] = _Wish(promise, round_)
            raise Deferred("the budget goes to other searches first")
        self._granted[search_id] = round_

    def next_pass(self) -> list[str]:
        """The deferred searches that get a round now: half of the rounds that are left, so that the rest can follow
        the results. Searches that wait for batch replies hold one each. Once the budget is spent, all are told so."""
        ranked = sorted(self._wishes, key=lambda search_id: (-self._wishes[search_id].promise, search_id))
        wanted = self.waiting + sum(self._settings.rounds + 1 - wish.round for wish in self._wishes.values())
        if not self.spent and (rounds := self._affordable_rounds()) < wanted:
            ranked = ranked[: max(0, max(1, int(rounds / 2)) - self.waiting)]
        rounds_of = {search_id: self._wishes.pop(search_id).round for search_id in ranked}
        self._granted |= {} if self.spent else rounds_of
        return ranked

    def _affordable_rounds(self) -> float:
        """At the mean cost of the replies so far."""
        settings, spent = self._settings, self._spending
        limits = (spent.tokens, settings.max_tokens), (spent.cost or 0.0, settings.max_cost)
        used = max(amount / limit if limit else 0.0 for amount, limit in limits)
        if not used:
            return float("inf")
        requests = ALLOWANCE * settings.beam * (1 + settings.ideas * settings.branches)
        return max(0.0, 1 - used) / (requests * used / spent.replies)
