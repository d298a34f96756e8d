"""Find the candidate in a model's reply."""

import ast
import re
import textwrap
from collections.abc import Iterator

from ..schemas.python_source import NOT_PYTHON, bound_names, parse_python

_FENCE = re.compile(
    r"^[ \t>]*+(?:.*?[:.] ?)?(?:`{3,}+|~{3,}+(?=[ \t]*\w*[ \t]*$))[ \t]*[\w+#.-]*[ \t]*$|(?<=[^\s`])`{3,}+$", re.M
)
_LONG_FENCE = re.compile(r"`{4,}")
_TAGGED = re.compile(r"<(code|answer|kernel|python|solution)>((?:(?!<\1>).)*?)</\1>", re.S)
_MENTION = re.compile(r"^\s*(class\s+ModelNew\b|ModelNew\s*=)", re.M)
_THINKING_ENDS = re.compile(r"</(?:think|thinking|reasoning)>")
_THINKING_BEGINS = re.compile(r"\s*<(?:think|thinking|reasoning)>")


def extract_code(reply: str) -> str | None:
    """The last complete Python file outside the reasoning that defines `ModelNew`, or None.

    A final block with a syntax error is still returned, so that its author gets to hear of the error.
    """
    reply = reply.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if defines_model_new(reply):
        return reply
    answer = without_reasoning(reply)
    # A longer fence may hold shorter ones: in a string of the code, or around the code.
    longest = max((len(run) for run in _LONG_FENCE.findall(answer)), default=0)
    within_long = _last_candidate(list(_blocks(answer, longest))) if longest else None
    if within_long and defines_model_new(within_long) and not _MENTION.search(answer.rpartition("`" * longest)[2]):
        return within_long
    return _last_candidate(list(_blocks(answer, 0)))


def without_reasoning(reply: str) -> str:
    """Empty if it was cut off while thinking: whatever is there is a draft."""
    answer = _THINKING_ENDS.split(reply)[-1]
    return "" if _THINKING_BEGINS.match(answer) else answer


def defines_model_new(code: str) -> bool:
    tree = _parse(code)
    return tree is not None and "ModelNew" in bound_names(tree)


def _last_candidate(blocks: list[tuple[str, bool]]) -> str | None:
    for index, (block, closed) in reversed(list(enumerate(blocks))):
        if defines_model_new(block):
            return _with_its_preamble(block, [earlier for earlier, _ in blocks[:index]])
        if closed and _MENTION.search(block) and "import " in block and _parse(block) is None:
            return block
    return None


def _blocks(text: str, least_backticks: int) -> Iterator[tuple[str, bool]]:
    """Every stretch between fences, and whether one closed it. Fences are too often unpaired to tell in from out."""
    text = _TAGGED.sub(r"\n```\n\2\n```\n", text)
    start = 0
    for fence in (fence for fence in _FENCE.finditer(text) if "`" * least_backticks in fence[0]):
        yield _tidy(text[start : fence.start()]), start > 0
        start = fence.end()
    yield _tidy(text[start:]), False


def _tidy(block: str) -> str:
    block = block.strip("\n").rstrip() + "\n"
    return textwrap.dedent(block) if block[0] in " \t" else block


def _with_its_preamble(block: str, earlier: list[str]) -> str:
    """Some replies put the imports and the kernel in one block, and the module in the next."""
    for previous in reversed(earlier):
        tree, before = _parse(block), _parse(previous)
        if tree is None or before is None or "ModelNew" in bound_names(before):
            continue
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        if (used - bound_names(tree)) & bound_names(before):
            block = f"{previous}\n{block}"
    return block


def _parse(code: str) -> ast.Module | None:
    try:
        return parse_python(code)
    except NOT_PYTHON:
        return None
