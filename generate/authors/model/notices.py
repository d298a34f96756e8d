"""Tells the user, once for each model, of replies that are in order but will not make a good run."""

from collections import Counter
from collections.abc import Callable

from ....schemas import Reply, Request
from .ideas import parse_ideas
from .replies import prompt_chars

MANY_CUT = 0.1
CUT_CHARS_PER_TOKEN = 6.0  # No tokenizer packs our prompts this tightly.
FULL_CHARS_PER_TOKEN = 4.2  # Nor this tightly, but it takes a count that just fills a usual context to be sure.
USUAL_CONTEXTS = (2048, 4096, 8192)


class Notices:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._said: set[tuple[str, str]] = set()
        self._replies, self._cut = Counter[str](), Counter[str]()

    def once(self, model: str, topic: str, message: str) -> None:
        if (model, topic) not in self._said:
            self._said.add((model, topic))
            self._say(message)

    def check(self, request: Request, reply: Reply) -> None:
        model, is_cut = request.model, reply.finish_reason == "length"
        self._replies[model] += 1
        self._cut[model] += is_cut
        if self._cut[model] >= max(2, MANY_CUT * self._replies[model]):
            counts = f"{self._cut[model]} of {self._replies[model]}"
            self.once(model, "cut", f"{counts} replies of {model} were cut off at the limit. Raise --reply-tokens.")
        if _was_prompt_cut(request, reply):
            self.once(
                model,
                "prompt",
                f"The server counted only {reply.prompt_tokens:,} tokens in a prompt of {prompt_chars(request):,}"
                f" characters, so it seems to cut prompts short. Give {model} a longer context (in Ollama, set"
                " OLLAMA_CONTEXT_LENGTH).",
            )
        if request.purpose == "ideas" and not parse_ideas(reply.text, is_cut):
            self.once(
                model,
                "ideas",
                f"No idea could be read from a reply of {model}, so its kernel is not improved in that round."
                f" A numbered list is wanted; the reply begins {reply.text[:100]!r}.",
            )


def _was_prompt_cut(request: Request, reply: Reply) -> bool:
    if reply.tokens_estimated or not reply.prompt_tokens:
        return False
    fills_a_context = any(abs(reply.prompt_tokens - size) <= 8 for size in USUAL_CONTEXTS)
    most = FULL_CHARS_PER_TOKEN if fills_a_context else CUT_CHARS_PER_TOKEN
    return prompt_chars(request) > most * reply.prompt_tokens
