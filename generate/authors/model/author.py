"""A model as the author of a search: which question it is asked, and what is read from its reply."""

from typing import Any, NamedTuple

from ....prompts import PromptSettings, Renderer
from ....schemas import Author, Idea, Purpose, Reply, Request, content_id
from ....schemas.search import UNSTATED_IDEA
from ....schemas.tree import Node, SearchTree
from ...errors import PromptTooLong
from ...search.interfaces import Effects, Example, KernelDraft, Proposal, SearchJob
from ...search.marks import unread_marks
from ...search.together import together
from .edits import KernelReply, read_kernel
from .ideas import idea_before_code, parse_ideas


class ModelNames(NamedTuple):
    for_code: str
    for_ideas: str


class ModelAuthor:
    can_repair = True

    def __init__(self, job: SearchJob, effects: Effects, models: ModelNames, templates: dict[str, str]) -> None:
        self.author = Author(kind="model", name=models.for_code)
        self._thinker = Author(kind="model", name=models.for_ideas)
        self._job, self._effects = job, effects
        self._misfits: dict[str, tuple[Node | None, KernelReply]] = {}
        """By slot, the replies whose edits did not apply. Before each stands the failure that it was to mend."""
        settings = PromptSettings(
            backend=job.search.backend,
            mode=job.verify.mode,
            precision=job.verify.precision,
            timeout=job.verify.timeout_s,
            style=job.settings.style,
            ideas=job.settings.ideas,
            branches=job.settings.branches,
            translations=job.settings.translations,
            seed=job.search.seed,
            sweep=job.settings.sweep,
        )
        self._renderer = Renderer(templates, settings, job.problem, job.facts, job.hardware)

    async def propose(self, slot: str, parent: Node, tree: SearchTree) -> list[Proposal]:
        settings = self._job.settings
        if settings.style == "guided":
            return await self._ideas(slot, parent, tree, settings.ideas)
        if self._thinker != self.author:
            return await together(self._ideas(content_id(slot, n), parent, tree, 1) for n in range(settings.ideas))
        slots = (content_id(slot, n) for n in range(settings.ideas * settings.branches))
        return await together(self._idea_with_kernel(each, parent, tree) for each in slots)

    async def _ideas(self, slot: str, parent: Node, tree: SearchTree, most: int) -> list[Proposal]:
        request_id = content_id(slot, self._thinker.name)
        counters = await self._effects.counters(parent.candidate, request_id) if self._job.settings.counters else {}
        reply = await self._ask(request_id, "ideas", self._thinker, tree, parent=parent, counters=counters)
        ideas = parse_ideas(reply.text, cut_off=reply.finish_reason == "length")[:most]
        return [Proposal(text, category, self._thinker, request_id) for text, category in ideas]

    async def _idea_with_kernel(self, slot: str, parent: Node, tree: SearchTree) -> list[Proposal]:
        request_id = content_id(slot, "improve", self.author.name)
        try:
            reply = await self._ask(request_id, "improve", self.author, tree, parent=parent)
        except PromptTooLong:
            return []
        idea = idea_before_code(reply.text)
        if idea is None and not any(read_kernel(reply.text, parent.code)):
            return []
        text, category = idea or (UNSTATED_IDEA, "algorithm")
        return [Proposal(text, category, self.author, request_id, has_kernel=True)]

    async def write(self, slot: str, idea: Idea, branch: int, tree: SearchTree, failed: Node | None) -> KernelDraft:
        parent = tree.nodes[idea.parent_id] if idea.parent_id else None
        purpose: Purpose = "implement" if parent else "translate"
        misfit = None
        if failed and failed.id in self._misfits:
            failed, misfit = self._misfits[failed.id]  # The same question again, with the edits and their faults.
        # With no code to mend, the first question is asked again, with a word on what went wrong.
        if failed and failed.candidate.code is not None:
            purpose = "repair"
        request_id = content_id(slot, self.author.name)
        if idea.has_kernel and idea.request_id and not failed and not misfit:
            purpose, request_id = "improve", idea.request_id  # Its reply is in the log.
        context = {"parent": parent, "idea": idea, "branch": branch, "failed": failed, "misfit": misfit}
        reply = await self._ask(request_id, purpose, self.author, tree, **context)
        shown = failed if purpose == "repair" else parent
        written = read_kernel(reply.text, shown.code if shown else None, cut_off=reply.finish_reason == "length")
        if written.edits and written.fault:
            self._misfits[slot] = failed if purpose == "repair" else None, written
        return KernelDraft(written.code, self.author, request_id, len(written.edits), written.fault)

    async def _ask(
        self,
        request_id: str,
        purpose: Purpose,
        author: Author,
        tree: SearchTree,
        **context: Any,
    ) -> Reply:
        examples: list[Example] = []
        if self._job.settings.examples and self._job.settings.style == "guided" and purpose != "repair":
            examples = await self._effects.examples(self._job.search)
        context["unread_marks"] = unread_marks(parent.code) if (parent := context["parent"]) else []
        request = Request(
            id=request_id,
            search_id=self._job.search.id,
            purpose=purpose,
            model=author.name,
            messages=self._renderer.render(purpose, tree, examples=examples, **context),
            bank_ids=tuple(example.candidate_id for example in examples),
        )
        return await self._effects.ask(request)
