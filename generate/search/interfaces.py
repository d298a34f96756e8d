"""The two interfaces of a search, `KernelAuthor` and `Effects`, and the values that cross them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ...schemas import (
    Author,
    Candidate,
    Category,
    Hardware,
    Idea,
    Problem,
    Qualification,
    Reply,
    Request,
    Search,
    Verdict,
    VerifySettings,
)
from ...schemas.tree import Node, SearchTree
from .settings import SearchSettings


@dataclass(frozen=True)
class SearchJob:
    """All that one search needs to know, on whichever node it runs."""

    search: Search
    problem: Problem
    facts: Qualification
    hardware: Hardware
    settings: SearchSettings
    verify: VerifySettings
    starts: tuple[str, ...] = ()
    """The user's own starting kernels."""
    logged_ideas: tuple[Idea, ...] = ()
    rounds_done: int = 0
    """When it last ended."""
    has_lost_lines: bool = False
    """The log lacks some records, so even rounds that are over are planned again, from the logged replies."""

    @property
    def reached(self) -> int:
        """The last round that the log knows of."""
        return max([self.rounds_done, *(idea.round for idea in self.logged_ideas)])

    def is_past(self, round_: int) -> bool:
        """Later rounds have built on it, so it stays as it was logged."""
        return round_ < self.reached and not self.has_lost_lines


@dataclass(frozen=True)
class Proposal:
    text: str
    category: Category
    author: Author
    request_id: str | None = None
    has_kernel: bool = False


@dataclass(frozen=True)
class KernelDraft:
    code: str | None
    author: Author
    request_id: str | None = None
    edit_characters: int = 0
    edit_fault: str | None = None


@dataclass(frozen=True)
class Example:
    """A kernel from the bank."""

    candidate_id: str
    problem_name: str
    speedup: float
    code: str


class KernelAuthor(Protocol):
    """Proposes ideas and writes kernels. `slot` names a place in the search, so asking again finds the logged reply."""

    author: Author
    can_repair: bool

    async def propose(self, slot: str, parent: Node, tree: SearchTree) -> Sequence[Proposal]: ...

    async def write(self, slot: str, idea: Idea, branch: int, tree: SearchTree, failed: Node | None) -> KernelDraft: ...


class Effects(Protocol):
    """Every effect of a search. Each is looked up in the log before it is done, so each may be asked for twice."""

    async def keep(self, idea: Idea) -> Idea:
        """Logs the idea, and returns the first that was logged under its id."""

    async def judge(self, candidate: Candidate) -> tuple[Candidate, Verdict]: ...

    async def ask(self, request: Request) -> Reply:
        """Raises `Waiting` or `PromptTooLong` when this request has no reply for now, but others may."""

    async def begin_round(self, search_id: str, round_: int, promise: float) -> None:
        """Raises `Waiting` when the budget goes to searches with more promise first."""

    async def examples(self, search: Search) -> list[Example]: ...

    async def counters(self, candidate: Candidate, request_id: str) -> dict[str, dict[str, float]]:
        """Nsight Compute's counters by kernel, unless the request that they are for has been written."""
