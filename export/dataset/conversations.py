"""The messages of the training rows, from the renderer that `run` and `eval` use. All text passes the scrubber here."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache

from ...prompts import PromptSettings, Renderer, answer, load_templates, stated
from ...schemas import Candidate, Hardware, Idea, Message, Problem, Purpose, Qualification
from ...schemas.search import Style
from ...schemas.tree import Node
from ..attempts import Attempt, Target
from ..scrub import Scrubber
from .lineage import Step

Messages = tuple[Message, ...]
_templates = cache(load_templates)


class Conversations:
    """About one problem on one kind of hardware."""

    def __init__(
        self,
        problem: Problem,
        facts: Qualification,
        hardware: Hardware,
        scrubber: Scrubber,
        code: Callable[[Attempt], str],
    ) -> None:
        """`problem` and what `code` gives are scrubbed already."""
        self._subject, self._scrubber, self._code = (problem, facts, hardware), scrubber, code
        self.question = lru_cache(maxsize=256)(self._question)
        # Many rows share a parent, and each config asks for the same ideas.
        self.idea, self._node = cache(self._stated_idea), lru_cache(maxsize=256)(self._read_node)
        self._renderer = cache(self._new_renderer)

    def answer(self, idea_of: Attempt, code_of: Attempt, reasoning: str | None = None) -> Messages:
        return (answer(self.idea(idea_of), self._code(code_of), reasoning),)

    def repair(self, failed: Attempt) -> Messages:
        path = [self._node(failed.parent)] if failed.parent else []
        return self._renderer(failed.target).question("repair", path, failed=self._node(failed))

    def trajectory(self, path: Sequence[Step]) -> Messages:
        *before, last = (self._node(step.attempt, step.origin) for step in path)
        return self._renderer(path[-1].attempt.target, "chat").exchange(before, last)

    def _question(self, target: Target, parent: Attempt | None, purpose: Purpose = "improve") -> Messages:
        return self._renderer(target).question(
            purpose if parent else "translate", [self._node(parent)] if parent else []
        )

    def _stated_idea(self, origin: Attempt) -> str:
        """What an answer says of the idea behind this attempt. Empty for a translation, or if nothing of it is left."""
        if origin.parent is None:
            return ""
        return stated(self._idea(origin), self.question(origin.target, origin.parent))

    def _new_renderer(self, target: Target, style: Style = "short") -> Renderer:
        settings = PromptSettings(target.backend, target.mode, target.accepted_precision, style=style)
        return Renderer(_templates(), settings, *self._subject)

    def _idea(self, attempt: Attempt) -> Idea:
        return attempt.idea.model_copy(update={"text": self._scrubber.prose(attempt.idea.text)})

    def _read_node(self, attempt: Attempt, origin: Attempt | None = None) -> Node:
        """With its first verdict: the search showed that one, so it is what the next idea refers to."""
        candidate, verdict, scrub = attempt.position.read(), attempt.first.verdict, self._scrubber.message
        assert isinstance(candidate, Candidate)
        scrubbed = {
            "detail": scrub(verdict.detail),
            "compiler_notes": tuple(map(scrub, verdict.compiler_notes)),
            "kernels": tuple(
                each.model_copy(update={"name": self._scrubber.code(each.name)}) for each in verdict.kernels
            ),
        }
        candidate = candidate.model_copy(update={"code": self._code(attempt)})
        return Node(self._idea(origin or attempt), candidate, verdict.model_copy(update=scrubbed))
