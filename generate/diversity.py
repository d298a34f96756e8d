"""Keeps a search from spending itself on one idea or one kernel."""

import re
from collections.abc import Iterable, Set

from .seams import Node, Tree

SAME_IDEA = 0.75
SAME_CODE = 0.9
FILLER = re.compile(r"a|an|and|at|by|each|for|from|in|instead|into|is|it|its|of|on|so|that|the|to|use|using|with")


def jaccard(one: Set[object], other: Set[object]) -> float:
    return len(one & other) / len(one | other) if one or other else 1.0


def repeated(text: str, earlier: Iterable[str]) -> str | None:
    """The earlier idea that this one only rewords. Other numbers, a tile size say, make another idea."""
    numbers, words = _terms(text)
    for other in earlier:
        other_numbers, other_words = _terms(other)
        if numbers == other_numbers and jaccard(words, other_words) >= SAME_IDEA:
            return other
    return None


def choose_beam(tree: Tree, width: int) -> list[Node]:
    """The fastest verified kernels that are not copies of each other."""
    beam: list[Node] = []
    verified = [node for node in tree.nodes.values() if node.verdict.status == "verified"]
    for node in sorted(verified, key=lambda node: -node.speedup):
        # A gain within the noise is no gain: the earliest ancestor that is as fast goes first.
        elders = [old for old in tree.path_to(node)[:-1] if old.speedup and not node.verdict.beats(old.verdict)]
        for contender in [*elders[:1], node]:
            if len(beam) == width:
                return beam
            if not any(_copies(contender, chosen) for chosen in beam):
                beam.append(contender)
    return beam


def _copies(one: Node, other: Node) -> bool:
    if one.code == other.code or (one.idea.id == other.idea.id and one.idea.parent_id):
        return True
    if one.verdict.beats(other.verdict) or other.verdict.beats(one.verdict):
        return False
    return jaccard(_shingles(one.code), _shingles(other.code)) >= SAME_CODE


def _terms(text: str) -> tuple[list[str], set[str]]:
    words = (word for word in re.findall(r"[^\W\d_]+", text.lower()) if not FILLER.fullmatch(word))
    return re.findall(r"\d+", text), {re.sub(r"(?<=...)(ing|ed|es|s|e)$", "", word) for word in words}


def _shingles(code: str) -> set[tuple[str, ...]]:
    tokens = re.findall(r"\w+|\S", code)
    return {tuple(tokens[start : start + 4]) for start in range(len(tokens))}
