"""Good kernels from other problems, of this run and of earlier ones, to show a model as examples."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from ...schemas import Candidate, Problem, Qualification, Record, Search
from ...schemas.families import family
from .ideas import jaccard
from .interfaces import Example
from .ranked import RankedKernel

R = TypeVar("R", bound=Record)
LONGEST_CODE = 24_000
LEAST_SPEEDUP = 0.5
LEAST_OWN_SHARE = 0.5
LEAST_LIKENESS = 0.3


class KernelSource(Protocol):
    """What the bank reads of a run."""

    @property
    def kernels(self) -> Mapping[str, Mapping[str, RankedKernel]]:
        """The verified candidates, by problem and id."""

    def find(self, kind: type[R], key: str) -> R | None: ...

    def owned(self, kind: type[R], owner: str) -> list[R]: ...


@dataclass(frozen=True, slots=True)
class Traits:
    family: str
    name: str
    operators: frozenset[str]
    has_products: bool
    dtypes: frozenset[str]
    log_shape: tuple[float, ...]
    """Of the first input."""

    def likeness(self, other: "Traits") -> float:
        """Operators count most. A matrix product and a convolution share none, but share their techniques."""
        distance = sum(abs(a - b) for a, b in zip(reversed(self.log_shape), reversed(other.log_shape), strict=False))
        shapes = 1 / (1 + abs(len(self.log_shape) - len(other.log_shape)) + distance / 4)
        products = self.has_products and other.has_products
        return (
            jaccard(self.operators, other.operators) + 0.4 * products + 0.1 * (shapes + (self.dtypes == other.dtypes))
        )


class Bank:
    def __init__(self, run: KernelSource, earlier: Sequence[KernelSource]) -> None:
        self._run, self._indexes = run, [run, *earlier]
        self._traits: dict[str, Traits | None] = {}

    def examples(self, search: Search, count: int) -> list[Example]:
        """Never a kernel for a problem of the same family or name, which would give the answer away."""
        wanted = self._traits_of(self._run, search.problem_id)
        ranked = []
        for index in self._indexes:
            for problem_id in index.kernels:
                traits = self._traits_of(index, problem_id)
                if wanted and traits and traits.family != wanted.family and traits.name != wanted.name:
                    ranked.append((wanted.likeness(traits), problem_id, traits.name, index))
        examples: dict[str, Example] = {}
        for likeness, problem_id, name, index in sorted(ranked, key=lambda entry: (-entry[0], entry[1])):
            if len(examples) == count or likeness < LEAST_LIKENESS:
                break
            if example := _best_example(index, problem_id, name, search.backend):
                examples.setdefault(problem_id, example)
        return list(examples.values())

    def _traits_of(self, index: KernelSource, problem_id: str) -> Traits | None:
        if problem_id not in self._traits:
            problem, found = index.find(Problem, problem_id), index.owned(Qualification, problem_id)
            self._traits[problem_id] = _traits(problem, found[-1]) if problem and found else None
        return self._traits[problem_id]


def _traits(problem: Problem, facts: Qualification) -> Traits:
    return Traits(
        family=family(problem.code),
        name=problem.name,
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
