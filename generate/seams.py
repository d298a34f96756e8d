"""The two seams of a search, an author and a lab, and the values that cross them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ..schemas import (
    Author,
    Candidate,
    Category,
    Hardware,
    Idea,
    Paused,
    Problem,
    Qualification,
    Reply,
    Request,
    Search,
    Verdict,
)
from .settings import Settings


class Waiting(Paused):
    """One search cannot go on until batch replies or a device come. The others can."""


class BudgetSpent(Waiting):
    """The next request does not fit into the budget."""


@dataclass(frozen=True)
class Job:
    """All that one search needs to know, on whichever node it runs."""

    search: Search
    problem: Problem
    facts: Qualification
    hardware: Hardware
    settings: Settings
    starts: tuple[str, ...] = ()
    """The user's own starting kernels."""
    logged_ideas: tuple[Idea, ...] = ()
    rounds_done: int = 0
    """When it last ended."""

    @property
    def floor_ms(self) -> float | None:
        """The time to move the inputs, weights and outputs once."""
        return self.facts.floor_bytes / self.hardware.bandwidth_gb_s / 1e6 if self.facts.floor_bytes else None


@dataclass(frozen=True)
class Node:
    idea: Idea
    candidate: Candidate
    verdict: Verdict

    @property
    def id(self) -> str:
        return self.candidate.id

    @property
    def code(self) -> str:
        return self.candidate.code or ""

    @property
    def speedup(self) -> float:
        return self.verdict.speedup or 0.0


@dataclass
class Tree:
    """What a search has tried, in an order that does not depend on which verdict came first."""

    ideas: list[Idea] = field(default_factory=list)
    nodes: dict[str, Node] = field(default_factory=dict)

    def tried_on(self, parent: Node) -> list[Idea]:
        return [idea for idea in self.ideas if idea.parent_id == parent.id]

    def path_to(self, node: Node) -> list[Node]:
        parent = self.nodes.get(node.candidate.parent_id or "")
        return [*self.path_to(parent), node] if parent else [node]


@dataclass(frozen=True)
class Proposal:
    text: str
    category: Category
    author: Author
    request_id: str | None = None


@dataclass(frozen=True)
class Draft:
    code: str | None
    author: Author
    request_id: str | None = None


@dataclass(frozen=True)
class Example:
    """A kernel from the bank."""

    candidate_id: str
    problem_name: str
    speedup: float
    code: str


class Writer(Protocol):
    """An author. `slot` names a place in the search, so that asking again for it finds the logged reply."""

    author: Author
    can_repair: bool

    async def propose(self, slot: str, parent: Node, tree: Tree) -> Sequence[Proposal]: ...

    async def write(self, slot: str, idea: Idea, branch: int, tree: Tree, failed: Node | None) -> Draft: ...


class Lab(Protocol):
    """Every effect of a search. Each is looked up in the log before it is done, so each may be asked for twice."""

    async def keep(self, idea: Idea) -> Idea:
        """Logs the idea, and returns the first that was logged under its id."""

    async def judge(self, candidate: Candidate) -> tuple[Candidate, Verdict]: ...

    async def ask(self, request: Request) -> Reply: ...

    async def examples(self, search: Search) -> list[Example]: ...

    async def counters(self, candidate: Candidate, request_id: str) -> dict[str, dict[str, float]]:
        """Nsight Compute's counters by kernel, unless the request that they are for has been written."""
