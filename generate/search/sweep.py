"""Tries other values for the marked constants of a round's best kernels. It costs verdicts, and no tokens."""

import itertools
import re
from collections.abc import Sequence

from ...schemas import Author, Candidate, Category, Idea, content_id
from ...schemas.tree import Node, SearchTree
from .interfaces import Effects, SearchJob
from .marks import Constant, read_constants, with_values
from .together import together
from .tuning import Point, promising_points

SWEEP = Author(kind="sweep", name="sweep")
KERNELS_PER_ROUND = 2
WITHIN_REACH = 0.6
"""Of the search's best speedup. A new design is often slower than its parent only because the parent was tuned."""
AT_ONCE = 4
CATEGORY_WORDS: dict[Category, str] = {
    "asynchrony": r"stage|prefetch|buffer|depth",
    "control_flow": r"unroll",
    "parallelism": r"thread|warp|grid|split|cluster|blocks|^block(_size)?$",
}


async def sweep_round(job: SearchJob, effects: Effects, tree: SearchTree, round_: int, is_whole: bool) -> list[Node]:
    """The variants of the round's kernels. `is_whole` is false while some of those still wait for a reply."""
    logged = [idea for idea in job.logged_ideas if idea.round == round_ and idea.tuned]
    most = 0 if job.is_past(round_) else job.settings.sweep
    chosen = {idea.parent_id: tree.nodes[idea.parent_id] for idea in logged if idea.parent_id in tree.nodes}
    for place, node in enumerate(_worth_sweeping(tree, round_)[:KERNELS_PER_ROUND]):
        # A kernel that came late, from a repair say, is swept as one more if it is the round's best.
        if len(chosen) < KERNELS_PER_ROUND + (is_whole and place == 0):
            chosen[node.id] = node
    return await together(
        _sweep(effects, node, [idea for idea in logged if idea.parent_id == node.id], most)
        for node in sorted(chosen.values(), key=lambda node: node.id)
    )


def _worth_sweeping(tree: SearchTree, round_: int) -> list[Node]:
    """The fastest first, and no text twice."""
    least = WITHIN_REACH * max((node.speedup for node in tree.nodes.values()), default=0.0)
    earliest = {node.code: node for node in reversed(tree.nodes.values()) if node.speedup and node.speedup >= least}
    marked = [node for node in earliest.values() if node.idea.round == round_ and read_constants(node.code)]
    return sorted(marked, key=lambda node: (-node.speedup, node.id))


async def _sweep(effects: Effects, kernel: Node, logged: Sequence[Idea], most: int) -> list[Node]:
    """Logged variants are always replayed, and count towards `most`."""
    constants = read_constants(kernel.code)
    speedups = {_point(constants, {}): kernel.speedup}
    known = {_point(constants, idea.tuned): idea for idea in logged}
    variants: list[Node] = []

    async def judge(idea: Idea) -> list[Node]:
        candidate = Candidate(
            id=content_id(idea.id),
            problem_id=kernel.candidate.problem_id,
            idea_id=idea.id,
            code=with_values(kernel.code, idea.tuned),
            **idea.model_dump(include={"search_id", "round", "parent_id", "author"}),
        )
        return [Node(await effects.keep(idea), *await effects.judge(candidate))]

    while True:
        wave: dict[Point, Idea] = {}
        for point in itertools.chain(promising_points([len(each.choices) for each in constants], speedups), [*known]):
            if len(wave) < AT_ONCE and point not in speedups and (point in known or len(known) < most):
                wave[point] = known.setdefault(point, _idea(kernel, constants, point))
        if not wave:
            return variants
        judged = await together(map(judge, wave.values()))
        speedups |= {point: node.speedup for point, node in zip(wave, judged, strict=True)}
        variants += judged


def _point(constants: Sequence[Constant], values: dict[str, str]) -> Point:
    return tuple(each.choices.index(values.get(each.name, each.value)) for each in constants)


def _idea(kernel: Node, constants: Sequence[Constant], point: Point) -> Idea:
    values = ((each, each.choices[place]) for each, place in zip(constants, point, strict=True))
    changed = {each: value for each, value in values if value != each.value}
    *first, last = (f"{each.name} from {each.value} to {value}" for each, value in changed.items())
    tuned = {each.name: value for each, value in changed.items()}
    kinds = (kind for name in tuned for kind, words in CATEGORY_WORDS.items() if re.search(words, name, re.I))
    return Idea(
        id=content_id(kernel.id, SWEEP.kind, *itertools.chain(*tuned.items())),
        search_id=kernel.idea.search_id,
        round=kernel.idea.round,
        parent_id=kernel.id,
        text=f"Change {', '.join(first)}{' and ' * bool(first)}{last}.",
        category=next(kinds, "memory_access"),
        author=SWEEP,
        tuned=tuned,
    )
