"""A model behind the author seam."""

from typing import Any, Literal

from ...schemas import Author, Idea, Reply, Request, content_id
from ...verify import extract_code
from ..seams import Draft, Example, Job, Lab, Node, Proposal, Tree
from .prompts import Prompts
from .replies import parse_ideas


class ModelAuthor:
    can_repair = True

    def __init__(self, job: Job, lab: Lab, model: str, templates: dict[str, str]) -> None:
        self.author = Author(kind="model", name=model)
        self._thinker = Author(kind="model", name=job.settings.idea_model or model)
        self._job, self._lab = job, lab
        self._prompts = Prompts(job, templates)

    async def propose(self, slot: str, parent: Node, tree: Tree) -> list[Proposal]:
        request_id = content_id(slot, self._thinker.name)
        counters = await self._lab.counters(parent.candidate, request_id) if self._job.settings.counters else {}
        reply = await self._ask(request_id, "ideas", self._thinker, tree, parent=parent, counters=counters)
        ideas = parse_ideas(reply.text, cut_off=reply.finish_reason == "length")[: self._job.settings.ideas]
        return [Proposal(text, category, self._thinker, request_id) for text, category in ideas]

    async def write(self, slot: str, idea: Idea, branch: int, tree: Tree, failed: Node | None) -> Draft:
        parent = tree.nodes[idea.parent_id] if idea.parent_id else None
        purpose: Literal["repair", "implement", "translate"] = "implement" if parent else "translate"
        # With no code to mend, the first question is asked again, with a word on what went wrong.
        if failed and failed.candidate.code is not None:
            purpose = "repair"
        request_id = content_id(slot, self.author.name)
        context = {"parent": parent, "idea": idea, "branch": branch, "failed": failed}
        reply = await self._ask(request_id, purpose, self.author, tree, **context)
        return Draft(extract_code(reply.text), self.author, request_id)

    async def _ask(
        self,
        request_id: str,
        purpose: Literal["translate", "ideas", "implement", "repair"],
        author: Author,
        tree: Tree,
        **context: Any,
    ) -> Reply:
        examples: list[Example] = []
        if self._job.settings.examples and purpose != "repair":
            examples = await self._lab.examples(self._job.search)
        request = Request(
            id=request_id,
            search_id=self._job.search.id,
            purpose=purpose,
            model=author.name,
            messages=self._prompts.render(purpose, tree, examples=examples, **context),
            bank_ids=tuple(example.candidate_id for example in examples),
        )
        return await self._lab.ask(request)
