"""A search's records, joined into the tree that the search grows and that prompts describe."""

from dataclasses import dataclass, field

from .search import Candidate, Idea
from .verdict import Verdict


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
class SearchTree:
    """What a search has tried, in an order that does not depend on which verdict came first."""

    ideas: list[Idea] = field(default_factory=list)
    """Without those of sweeps."""
    nodes: dict[str, Node] = field(default_factory=dict)

    def tried_on(self, parent: Node) -> list[Idea]:
        return [idea for idea in self.ideas if idea.parent_id == parent.id]

    def path_to(self, node: Node) -> list[Node]:
        parent = self.nodes.get(node.candidate.parent_id or "")
        return [*self.path_to(parent), node] if parent else [node]

    def as_written(self, node: Node) -> Node:
        """The kernel that a sweep made this variant of, or else the node itself."""
        return self.nodes[node.idea.parent_id or ""] if node.idea.tuned else node

    def variants_of(self, node: Node) -> list[Node]:
        return [each for each in self.nodes.values() if each.idea.tuned and each.idea.parent_id == node.id]
