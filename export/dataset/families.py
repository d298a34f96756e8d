"""Which family each problem of an export belongs to, and which problems a benchmark has too."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

from ...schemas import Frozen, Problem
from ...schemas.families import family
from ...schemas.graphs import kernelbench_graphs

Tracer = Callable[[Sequence[Problem]], Sequence[Problem]]
"""Returns the problems with their graphs. Tracing runs them, which is not this package's to do."""


class Overlap(Frozen):
    """What was compared with benchmarks, in problems."""

    problems: int
    """In the dataset."""
    traced: int
    """Those with a graph. The others were compared by their source text alone, and not with KernelBench."""
    like_kernelbench: int
    """Those with the graph of a problem in KernelBench's levels 1 to 3."""
    benchmark: int = 0
    """Given as `exclude`."""
    benchmark_traced: int = 0
    excluded: int = 0


class Families:
    def __init__(self, problems: Mapping[str, Problem], benchmark: Sequence[Problem], trace: Tracer | None) -> None:
        self._problems = problems
        self._by_text = cache(lambda problem_id: family(problems[problem_id].code))
        everything = [*problems.values(), *benchmark]
        # What is traced only now serves to compare. A stored problem without a graph keeps its split.
        traced = trace(everything) if benchmark and trace else everything
        self._graphs = {problem.id: problem.graph for problem in traced if problem.graph}
        self._benchmark = benchmark
        self._barred = {family(one.code) for one in benchmark} | {self._graphs.get(one.id) for one in benchmark} - {
            None
        }
        # A graph that has a member from before graphs were stored joins that member's family, and so its split.
        older = {self._by_text(one.id) for one in problems.values() if not one.graph}
        self._joined: dict[str, str] = {}
        for one in sorted(problems.values(), key=lambda one: one.id) if older else ():
            if one.graph and self._by_text(one.id) in older:
                self._joined.setdefault(one.graph, self._by_text(one.id))

    def of(self, problem_id: str) -> str:
        graph = self._problems[problem_id].graph
        return self._joined.get(graph, graph) if graph else self._by_text(problem_id)

    def is_excluded(self, problem_id: str) -> bool:
        return bool(self._barred) and not self._barred.isdisjoint(
            [self._graphs.get(problem_id), self._by_text(problem_id)]
        )

    def overlap(self, exported: Collection[str]) -> Overlap:
        graphs = [self._graphs[problem_id] for problem_id in exported if problem_id in self._graphs]
        return Overlap(
            problems=len(exported),
            traced=len(graphs),
            like_kernelbench=sum(graph in kernelbench_graphs() for graph in graphs),
            benchmark=len(self._benchmark),
            benchmark_traced=sum(one.id in self._graphs for one in self._benchmark),
            excluded=sum(map(self.is_excluded, self._problems)),
        )
