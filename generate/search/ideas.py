"""What a search can tell from an idea's text: its category, and whether it repeats another."""

import re
from collections.abc import Iterable, Set

from ...schemas import Category

SAME_IDEA = 0.75
FILLER = re.compile(r"a|an|and|at|by|each|for|from|in|instead|into|is|it|its|of|on|so|that|the|to|use|using|with")
# The first that matches wins, so the specific come before the general.
CATEGORY_WORDS: dict[Category, str] = {
    "asynchrony": r"async|latency|prefetch|pipelin|double.buffer|overlap|\btma\b",
    "precision": r"precision|data.type|fp16|bf16|tf32|\bhalf",
    "control_flow": r"control|unroll|branch|\bloops?\b",
    "parallelism": r"parallel|occupancy|block size|openmp|threads per",
    "memory_access": r"memory|coalesc|cache|\btil(e|ing)|\bloads?\b|layout",
    "compute": r"compute|instruction|intrinsic|simd|\bfma\b|tensor core|shuffle",
}


def guess_category(text: str) -> Category:
    return next((name for name, words in CATEGORY_WORDS.items() if re.search(words, text, re.I)), "algorithm")


def repeated(text: str, earlier: Iterable[str]) -> str | None:
    """The earlier idea that this one only rewords. Other numbers, a tile size say, make another idea."""
    numbers, words = _terms(text)
    for other in earlier:
        other_numbers, other_words = _terms(other)
        if numbers == other_numbers and jaccard(words, other_words) >= SAME_IDEA:
            return other
    return None


def jaccard(one: Set[object], other: Set[object]) -> float:
    return len(one & other) / len(one | other) if one or other else 1.0


def _terms(text: str) -> tuple[list[str], set[str]]:
    words = (word for word in re.findall(r"[^\W\d_]+", text.lower()) if not FILLER.fullmatch(word))
    return re.findall(r"\d+", text), {re.sub(r"(?<=...)(ing|ed|es|s|e)$", "", word) for word in words}
