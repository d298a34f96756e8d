"""One search: translate, then rounds of ideas x branches. Each ends in a sweep, and its fastest kernels seed the next.

Every id comes from a position in the tree, and each effect is looked up in the log before it is done. So to resume
a search, extend it, or restart it on another node, is to call `grow` again.
"""

import contextlib

from ...schemas import NEVER_A_LABEL, TRANSLATION_IDEA, Author, Candidate, Idea, SearchEnded, content_id
from ...schemas.tree import Node, SearchTree
from ..errors import PromptTooLong
from .beam import choose_beam
from .ideas import guess_category, repeated
from .interfaces import Effects, KernelAuthor, KernelDraft, Proposal, SearchJob
from .outlook import Outlook
from .settings import SearchSettings
from .sweep import sweep_round
from .together import as_far_as_possible, together

USER = Author(kind="user", name="user")


async def grow(job: SearchJob, author: KernelAuthor, effects: Effects) -> SearchEnded:
    settings, tree, outlook = job.settings, SearchTree(), Outlook(job)
    too_long: list[PromptTooLong] = []

    async def keep(round_: int, parent_id: str | None, proposal: Proposal, dropped: str | None = None) -> Idea:
        # Two replies may give one idea with different kernels.
        what = proposal.request_id if proposal.has_kernel else proposal.text
        idea = Idea(
            id=content_id(job.search.id, round_, parent_id, proposal.author.kind, proposal.author.name, what),
            search_id=job.search.id,
            round=round_,
            parent_id=parent_id,
            dropped=dropped,
            **vars(proposal),
        )
        return await effects.keep(idea)

    async def ideas_for(round_: int, parent: Node, is_best: bool) -> list[Idea]:
        proposals: list[Proposal] = []
        with contextlib.suppress(PromptTooLong):
            proposals += await author.propose(content_id(job.search.id, round_, parent.id), parent, tree)
        if is_best:
            tried = {idea.text for idea in tree.ideas}
            proposals += [Proposal(text, guess_category(text), USER) for text in settings.suggest if text not in tried]
        earlier, ideas = [idea.text for idea in tree.tried_on(parent)], []
        for proposal in proposals:
            twin = None if proposal.has_kernel else repeated(proposal.text, earlier)
            ideas.append(await keep(round_, parent.id, proposal, twin and f"repeats: {twin}"))
            earlier.append(proposal.text)
        return ideas

    async def plan(round_: int) -> list[Idea]:
        logged = [idea for idea in job.logged_ideas if idea.round == round_ and not idea.tuned]
        logged_parents = [tree.nodes[idea.parent_id] for idea in logged if idea.parent_id in tree.nodes]
        is_over = job.is_past(round_) or (round_ <= job.rounds_done and not job.has_lost_lines)
        if round_ and (is_over or (logged and not logged_parents)):
            return logged  # A round that is over stays as it was logged, whatever the beam would be now.
        if not round_ and job.starts and settings.attempts == 0:
            return []
        beam = choose_beam(tree, settings.beam)
        if not beam:
            return [await keep(round_, None, Proposal(TRANSLATION_IDEA, "translation", author.author))]
        begun = {node.id for node in logged_parents}
        wanted = [node for node in beam if node.id not in begun][: max(0, settings.beam - len(begun))]
        parents = sorted({node.id: node for node in logged_parents + wanted}.values(), key=lambda node: -node.speedup)
        fresh = await together(ideas_for(round_, parent, parent is parents[0]) for parent in parents)
        return list({idea.id: idea for idea in logged + fresh}.values())

    async def judge(slot: str, idea: Idea, draft: KernelDraft, failed: Node | None = None) -> Node:
        candidate = Candidate(
            id=slot,
            search_id=job.search.id,
            problem_id=job.problem.id,
            round=idea.round,
            idea_id=idea.id,
            parent_id=idea.parent_id,
            repairs_id=failed.id if failed else None,
            **vars(draft),
        )
        return Node(idea, *await effects.judge(candidate))

    async def branch(idea: Idea, number: int) -> list[Node]:
        """One implementation, and its repairs."""
        nodes: list[Node] = []
        for repair in range(1 + settings.repairs * author.can_repair):
            slot, failed = content_id(idea.id, number, repair), nodes[-1] if nodes else None
            try:
                draft = await author.write(slot, idea, number, tree, failed)
            except PromptTooLong as error:
                too_long.append(error)
                break
            nodes.append(await judge(slot, idea, draft, failed))
            if nodes[-1].verdict.status in {"verified", *NEVER_A_LABEL}:
                break
        return nodes

    async def start(code: str) -> list[Node]:
        idea = await keep(0, None, Proposal(TRANSLATION_IDEA, "translation", USER))
        return [await judge(content_id(idea.id, code), idea, KernelDraft(code, USER))]

    reason = "all rounds done"
    for round_ in range(settings.rounds + 1):
        if round_ > job.reached:
            await effects.begin_round(job.search.id, round_, outlook.promise())
        ideas = sorted(await plan(round_), key=lambda idea: idea.id)
        work = [start(code) for code in job.starts if round_ == 0] + [
            branch(idea, number)
            for idea in ideas
            if not idea.dropped and idea.parent_id in {None, *tree.nodes}
            for number in range(_branches(idea, settings))
        ]
        nodes, waiting = await as_far_as_possible(work)
        tree.nodes |= {node.id: node for node in nodes}
        tree.ideas += ideas
        # It sweeps before it waits, since the command that gets the replies may have no GPU.
        tree.nodes |= {node.id: node for node in await sweep_round(job, effects, tree, round_, is_whole=not waiting)}
        if waiting:
            raise waiting
        if too_long and not tree.nodes:
            raise too_long[0]  # Not even the problem fits.

        outlook.see_round(next(iter(choose_beam(tree, 1)), None))
        if settings.patience and job.reached <= round_ < settings.rounds and (why := outlook.why_stop()):
            reason = why if ideas else f"{why}; the last had no ideas to try"
            break
    return SearchEnded(search_id=job.search.id, rounds=round_, reason=reason)


def _branches(idea: Idea, settings: SearchSettings) -> int:
    if idea.has_kernel:
        return 1
    return settings.branches if idea.parent_id else settings.translations
