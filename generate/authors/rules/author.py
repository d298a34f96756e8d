"""The built-in rules as the author of a search."""

from ....schemas import Author, Idea
from ....schemas.tree import Node, SearchTree
from ...search.interfaces import KernelDraft, Proposal, SearchJob
from .graph import Plan
from .moves import ideas, write


class RulesAuthor:
    author = Author(kind="rules", name="rules")
    can_repair = False

    def __init__(self, job: SearchJob, plan: Plan) -> None:
        self._job, self._plan = job, plan

    async def propose(self, slot: str, parent: Node, tree: SearchTree) -> list[Proposal]:
        tried = [idea.text for idea in tree.tried_on(parent)]
        moves = ideas(self._plan, parent.code, tried, self._job.settings.ideas, self._job.search.seed)
        return [Proposal(text, category, self.author) for text, category in moves]

    async def write(self, slot: str, idea: Idea, branch: int, tree: SearchTree, failed: Node | None) -> KernelDraft:
        if idea.parent_id is None:
            # When every translation failed, the next round must not write the same ones again.
            parent_code, branch = None, branch + idea.round * self._job.settings.translations
        else:
            parent_code = tree.nodes[idea.parent_id].code
        return KernelDraft(write(self._plan, parent_code, idea.text, branch, self._job.search.seed), self.author)
