"""Chooses the parents of a round, so that a search does not spend itself on one kernel."""

import re

from ...schemas.tree import Node, SearchTree
from .ideas import jaccard

SAME_CODE = 0.9


def choose_beam(tree: SearchTree, width: int) -> list[Node]:
    """The fastest verified kernels that are not copies of each other, and have no unsteady one in their sweep."""
    beam: list[Node] = []
    unsteady = {tree.as_written(node).code for node in tree.nodes.values() if node.verdict.unsteady}
    sound = {
        node.id: node for node in tree.nodes.values() if node.speedup and tree.as_written(node).code not in unsteady
    }
    for node in sorted(sound.values(), key=lambda node: -node.speedup):
        # A gain within the noise is no gain: the earliest ancestor that is as fast goes first.
        elders = [old for old in tree.path_to(node)[:-1] if old.id in sound and not node.verdict.beats(old.verdict)]
        for contender in [*elders[:1], node]:
            if len(beam) == width:
                return beam
            if not any(_copies(tree, contender, chosen) for chosen in beam):
                beam.append(contender)
    return beam


def _copies(tree: SearchTree, one: Node, other: Node) -> bool:
    first, second = tree.as_written(one), tree.as_written(other)
    if (
        first.code == second.code
        or one.code == other.code
        or (first.idea.id == second.idea.id and first.idea.parent_id)
    ):
        return True
    if one.verdict.beats(other.verdict) or other.verdict.beats(one.verdict):
        return False
    return jaccard(_shingles(one.code), _shingles(other.code)) >= SAME_CODE


def _shingles(code: str) -> set[tuple[str, ...]]:
    tokens = re.findall(r"\w+|\S", code)
    return {tuple(tokens[start : start + 4]) for start in range(len(tokens))}
