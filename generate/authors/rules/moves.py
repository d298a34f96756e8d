"""The rules' ideas. Each is a change of tuning, and a candidate states its own tuning on its first line."""

import dataclasses
import random
import re
from collections.abc import Collection
from dataclasses import dataclass

from ....schemas import Category, Device, InputError
from .elementwise import write_elementwise
from .graph import Plan
from .module import write_module
from .schedule import Tuning

HEADER = "# Tuning: "
Change = dict[str, int]


@dataclass(frozen=True)
class Move:
    text: str
    category: Category
    branches: list[Change]
    """The likeliest to pay comes first."""


def _each(name: str, *values: int) -> list[Change]:
    return [{name: value} for value in values]


ONE_PASS = Move(
    "Gather the statistics in a single stable pass (double-precision moments for a norm, a running maximum with a "
    "rescaled sum for a softmax), so that the input is read once less.",
    "algorithm",
    _each("one_pass", 1),
)
FUSE = Move(
    "Finish each row in the kernel that reduces it, so that it is read again from cache and not from memory.",
    "memory_access",
    _each("fuse", 1),
)
STREAM = {"vector": 4, "one_pass": 1, "fuse": 1, "shuffle": 1}
ALL_CORES = {"threads": 1, "fuse": 1}

# In order of how much they usually gain.
MOVES: dict[Device, list[Move]] = {
    "cuda": [
        Move(
            "Cut memory traffic to what the operation needs: the widest aligned loads and stores, and no more passes "
            "over the data than its dependencies force.",
            "memory_access",
            [STREAM, STREAM | {"unroll": 1}, STREAM | {"block": 512}, STREAM | {"block": 128, "unroll": 2}],
        ),
        ONE_PASS,
        Move(
            "Load and store neighbouring elements as one aligned vector, so that each instruction moves more bytes "
            "and they share their index arithmetic.",
            "memory_access",
            [{"vector": 4}, {"vector": 4, "unroll": 1}, {"vector": 2}, {"vector": 4, "unroll": 2}],
        ),
        FUSE,
        Move(
            "Merge the threads' partial results with warp shuffles, leaving shared memory and barriers for the step "
            "between warps.",
            "compute",
            _each("shuffle", 1),
        ),
        Move(
            "Split long rows over more blocks and merge the pieces in a second kernel, so that no multiprocessor "
            "idles during the last wave.",
            "parallelism",
            _each("split", 8, 32, 4, 16),
        ),
        Move(
            "Use the hardware's fast exponential and reciprocal in place of the exactly rounded ones.",
            "precision",
            _each("fast", 1),
        ),
        Move(
            "Use larger blocks: more threads share a row, and fewer rows compete for the cache.",
            "parallelism",
            _each("block", 1024, 512),
        ),
        Move(
            "Unroll further, so that each thread has more independent loads in flight to hide memory latency.",
            "asynchrony",
            _each("unroll", 8, 16),
        ),
        Move(
            "Unroll less, so that threads need fewer registers and the work is spread over more of them.",
            "control_flow",
            _each("unroll", 1, 2),
        ),
        Move(
            "Give each row to fewer threads with longer loops, so that less time goes into merging their results.",
            "parallelism",
            _each("work", 64, 256, 32),
        ),
        Move(
            "Use smaller blocks, so that barriers hold up fewer warps and blocks spread more evenly over the card.",
            "parallelism",
            _each("block", 128, 64),
        ),
    ],
    "cpu": [
        Move(
            "Use the whole processor: share the rows among OpenMP threads, and run each as SIMD loops while it is in "
            "that core's cache.",
            "parallelism",
            [ALL_CORES | {"vector": vector} for vector in (16, 32, 8)],
        ),
        Move(
            "Vectorise the inner loops with SIMD, with an accumulator for each lane and vector versions of the math "
            "functions.",
            "compute",
            _each("vector", 16, 32, 8),
        ),
        ONE_PASS,
        Move("Share the outer loop among OpenMP threads.", "parallelism", _each("threads", 1)),
        FUSE,
        Move(
            "Unroll the SIMD loops over wider tiles, so that independent accumulators hide the arithmetic's latency "
            "and indices are computed less often.",
            "control_flow",
            _each("vector", 64, 128),
        ),
        Move(
            "Split long rows into more pieces and merge them afterwards, so that the threads' shares are even.",
            "parallelism",
            _each("split", 8, 32),
        ),
    ],
}
TRANSLATIONS: dict[Device, list[Change]] = {
    "cuda": [{}, {"block": 512, "unroll": 8}, {"block": 128, "fuse": 1}, {"block": 512, "fuse": 1}],
    "cpu": [{}, {"threads": 1}, {"vector": 8}, {"fuse": 1}],
}


def ideas(plan: Plan, parent_code: str, tried: Collection[str], count: int, seed: int) -> list[tuple[str, Category]]:
    """Up to `count` ideas that would change the parent's code: the likeliest first, and the rest as the seed has it."""
    if plan.nothing:
        return []
    parent = _tuning_of(parent_code)
    code = write_module(plan, parent)
    dice = random.Random(seed)
    ranks = {move.text: rank and rank + 4 * dice.random() for rank, move in enumerate(MOVES[plan.device])}
    offered: dict[str, Move] = {}
    for move in sorted(MOVES[plan.device], key=lambda move: ranks[move.text]):
        if len(offered) < count and move.text not in tried and not _is_applied(move, parent):
            changed = write_module(plan, dataclasses.replace(parent, **move.branches[0]))
            if changed != code:
                offered.setdefault(changed, move)
    return [(move.text, move.category) for move in offered.values()]


def write(plan: Plan, parent_code: str | None, idea: str, branch: int, seed: int) -> str:
    """The candidate for one branch of an idea. Branches beyond the idea's own choices repeat them."""
    if plan.nothing:
        raise InputError(f"the built-in rules have nothing for this problem: {plan.nothing}")
    if parent_code is None:
        parent, (first, *others) = Tuning(), TRANSLATIONS[plan.device]
    else:
        move = next((move for move in MOVES[plan.device] if move.text == idea), None)
        if move is None:
            raise InputError(f"the built-in rules can write only their own ideas, not {idea!r}: name a model for that")
        parent, (first, *others) = _tuning_of(parent_code), move.branches
    turn = seed % len(others) if others else 0
    changes = [first, *others[turn:], *others[:turn]]
    tuning = dataclasses.replace(parent, **changes[branch % len(changes)])
    stated = ", ".join(f"{name}={value}" for name, value in vars(tuning).items() if value != getattr(Tuning, name))
    short = None if stated else write_elementwise(plan)
    return f"{HEADER}{stated or 'plain'}\n{short or write_module(plan, tuning)}"


def _is_applied(move: Move, tuning: Tuning) -> bool:
    """Whether the parent is already one of the move's branches, or has gone further the same way."""

    def reached(name: str, value: int) -> bool:
        plain, now = getattr(Tuning, name), getattr(tuning, name)
        return now >= value if value >= plain else now <= value

    return any(all(reached(*setting) for setting in change.items()) for change in move.branches)


def _tuning_of(code: str) -> Tuning:
    """A parent that the rules did not write counts as their plain translation."""
    line = code.partition("\n")[0] if code.startswith(HEADER) else ""
    stated = {name: int(value) for name, value in re.findall(r"(\w+)=([1-9]\d{0,3})\b", line)}
    return Tuning(**{name: value for name, value in stated.items() if name in vars(Tuning())})
