"""The built-in rules behind the author seam."""

from ..schemas import Author, Idea
from . import rules
from .seams import Draft, Job, Node, Proposal, Tree


class RulesAuthor:
    author = Author(kind="rules", name="rules")
    can_repair = False

    def __init__(self, job: Job, plan: rules.Plan) -> None:
        self._job, self._plan = job, plan

    async def propose(self, slot: str, parent: Node, tree: Tree) -> list[Proposal]:
        tried = [idea.text for idea in tree.tried_on(parent)]
        moves = rules.ideas(self._plan, parent.code, tried, self._job.settings.ideas, self._job.search.seed)
        return [Proposal(text, category, self.author) for text, category in moves]

    async def write(self, slot: str, idea: Idea, branch: int, tree: Tree, failed: Node | None) -> Draft:
        if idea.parent_id is None:
            # When every translation failed, the next round must not write the same ones again.
            parent_code, branch = None, branch + idea.round * self._job.settings.translations
        else:
            parent_code = tree.nodes[idea.parent_id].code
        return Draft(rules.write(self._plan, parent_code, idea.text, branch, self._job.search.seed), self.author)
