"""Good kernels from other problems, of this run and of earlier ones, to show a model as examples."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeVar

from ...schemas import Candidate, Problem, Qualification, Record, Search
from ...schemas.families import family, split_rank
from .ideas import jaccard
from .interfaces import Example
from .ranked import RankedKernel

R = TypeVar("R", bound=Record)
LONGEST_CODE = 24_000
LEAST_SPEEDUP = 0.5
LEAST_OWN_SHARE = 0.5
LEAST_LIKENESS = 0.3
LARGEST_TEST_SHARE = 0.25
"""The splits are kept apart for every share up to this."""
SHELF = 32
"""How many of the latest solved problems are remembered for each operator."""


class KernelSource(Protocol):
    """What the bank reads of a run."""

    @property
    def kernels(self) -> dict[str, dict[str, RankedKernel]]:
        """The verified candidates, by problem and id. Problems are only ever added, at the end."""

    def find(self, kind: type[R], key: str) -> R | None: ...

    def owned(self, kind: type[R], owner: str) -> list[R]: ...


@dataclass(frozen=True, slots=True)
class Traits:
    operators: frozenset[str]
    has_products: bool
    dtypes: frozenset[str]
    log_shape: tuple[float, ...]
    """Of the first input."""

    @property
    def labels(self) -> list[Hashable]:
        """The shelves on which like problems stand."""
        return [self.operators, *self.operators, *[("products",)] * self.has_products]

    def likeness(self, other: "Traits") -> float:
        """Operators count most. A matrix product and a convolution share none, but share their techniques."""
        distance = sum(abs(a - b) for a, b in zip(reversed(self.log_shape), reversed(other.log_shape), strict=False))
        shapes = 1 / (1 + abs(len(self.log_shape) - len(other.log_shape)) + distance / 4)
        products = self.has_products and other.has_products
        return (
            jaccard(self.operators, other.operators) + 0.4 * products + 0.1 * (shapes + (self.dtypes == other.dtypes))
        )


@dataclass(frozen=True)
class BankProblem:
    problem: Problem
    traits: Traits

    @cached_property
    def text_family(self) -> str:
        return family(self.problem.code)

    @cached_property
    def rank(self) -> float:
        return split_rank(self.problem.graph or self.text_family)

    def may_be_shown_to(self, other: "BankProblem") -> bool:
        """Never the same problem, which would give the answer away, and never a test problem to a training problem."""
        graphs = self.problem.graph, other.problem.graph
        is_same = graphs[0] == graphs[1] if all(graphs) else self.text_family == other.text_family
        is_same |= self.problem.name == other.problem.name
        # The test share is chosen only at export. Any share that holds this one out holds out all of a lower rank.
        return not is_same and self.rank >= min(other.rank, LARGEST_TEST_SHARE)


class Bank:
    """A request looks at a shortlist of solved problems, so its cost does not grow with the run."""

    def __init__(self, run: KernelSource, earlier: Sequence[KernelSource]) -> None:
        self._run, self._sources = run, [run, *earlier]
        self._shelved = [0] * len(self._sources)
        self._shelves: dict[Hashable, deque[BankProblem]] = defaultdict(lambda: deque(maxlen=SHELF))

    def examples(self, search: Search, count: int) -> list[Example]:
        if not count or not (wanted := _entry(self._run, search.problem_id)):
            return []
        self._shelve_new()
        shortlist = {one.problem.id: one for label in wanted.traits.labels for one in self._shelves.get(label, ())}
        ranked = sorted((-wanted.traits.likeness(one.traits), one.problem.id) for one in shortlist.values())
        examples: list[Example] = []
        for unlikeness, problem_id in ranked:
            if len(examples) == count or -unlikeness < LEAST_LIKENESS:
                break
            entry = shortlist[problem_id]
            if entry.may_be_shown_to(wanted):
                sources = (source for source in self._sources if problem_id in source.kernels)
                found = (_best_example(source, problem_id, entry.problem.name, search.backend) for source in sources)
                examples += itertools.islice(filter(None, found), 1)
        return examples

    def _shelve_new(self) -> None:
        for place, source in enumerate(self._sources):
            new = list(itertools.islice(reversed(source.kernels.keys()), len(source.kernels) - self._shelved[place]))
            self._shelved[place] += len(new)
            for entry in filter(None, (_entry(source, problem_id) for problem_id in reversed(new))):
                for label in entry.traits.labels:
                    self._shelves[label].append(entry)


def _entry(source: KernelSource, problem_id: str) -> BankProblem | None:
    problem, found = source.find(Problem, problem_id), source.owned(Qualification, problem_id)
    return BankProblem(problem, _traits(found[-1])) if problem and found else None


def _traits(facts: Qualification) -> Traits:
    return Traits(
        operators=frozenset(facts.operators),
        has_products=facts.has_products,
        dtypes=frozenset(spec.dtype for spec in facts.inputs),
        log_shape=tuple(math.log2(max(1, size)) for spec in facts.inputs[:1] for size in spec.shape),
    )


def _best_example(index: KernelSource, problem_id: str, name: str, backend: str) -> Example | None:
    kernels = index.kernels[problem_id].values()
    for kernel in sorted(kernels, key=lambda kernel: kernel.standing, reverse=True):
        mostly_own = kernel.own_share is None or kernel.own_share >= LEAST_OWN_SHARE
        if kernel.standing.speedup < LEAST_SPEEDUP or not mostly_own:
            continue
        candidate = index.find(Candidate, kernel.origin.id)
        search = candidate and index.find(Search, candidate.search_id)
        if (
            candidate
            and candidate.code
            and len(candidate.code) <= LONGEST_CODE
            and search
            and search.backend == backend
        ):
            return Example(candidate.id, name, kernel.standing.speedup, candidate.code)
    return None
