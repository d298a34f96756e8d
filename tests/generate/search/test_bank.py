"""What the bank may show, and what it costs."""

from kernelgrove.generate.search import bank
from kernelgrove.generate.search.ranked import Origin, RankedKernel
from kernelgrove.schemas import Author, Candidate, Problem, Search
from kernelgrove.schemas.families import split_of
from standins import problem_code, qualification, verified


class Solved:
    """A run in memory, in which every problem has one good kernel."""

    def __init__(self):
        self.kernels, self.records, self.facts = {}, {}, {}

    def add(self, number, graph=None, operators="relu"):
        code = problem_code(1, f"operators: {operators}", f"number: {number}")
        problem = Problem.from_code(code, f"p{number}", graph=f"g1-{number if graph is None else graph:016x}")
        search = Search(id=f"s{number}", problem_id=problem.id, hardware="h", backend="cuda")
        fields = {"search_id": search.id, "code": "kernel", "author": Author(kind="model", name="m")}
        candidate = Candidate.model_construct(id=f"c{number}", **fields)
        self.records |= {record.id: record for record in (problem, search, candidate)}
        self.facts[problem.id] = [qualification(problem)]
        ranked = RankedKernel.of(Origin(candidate.id, problem.id, "h", ""), verified(2.0))
        self.kernels[problem.id] = {candidate.id: ranked}
        return search

    def find(self, kind, key):
        return self.records.get(key)

    def owned(self, kind, owner):
        return self.facts[owner]


def shown(examples):
    return {int(example.problem_name[1:]) for example in examples}


def test_no_training_problem_sees_a_test_problem_whatever_the_share():
    run = Solved()
    searches, seen = [run.add(number) for number in range(30)], 0
    for number, search in enumerate(searches):
        for other in shown(bank.Bank(run, []).examples(search, 99)):
            seen += 1
            for share in (0.02, 0.1, 0.25):
                splits = [split_of(f"g1-{one:016x}", share) for one in (number, other)]
                assert splits != ["train", "test"]
    assert seen > 30 * 15 and any(split_of(f"g1-{number:016x}", 0.1) == "test" for number in range(30))


def test_the_same_graph_is_never_shown():
    run = Solved()
    graphs = [graph for graph in range(9) if split_of(f"g1-{graph:016x}", 0.25) == "train"]
    asking = run.add(0, graphs[0])
    run.add(1, graphs[0])
    run.add(2, graphs[1])
    assert shown(bank.Bank(run, []).examples(asking, 9)) == {2}


def test_a_request_compares_few_problems_and_still_finds_an_old_match(monkeypatch):
    run, compared = Solved(), []
    graphs = [graph for graph in range(9) if split_of(f"g1-{graph:016x}", 0.25) == "train"]
    ours = bank.Bank(run, [])
    asking = run.add(0, graphs[0], "relu,cumsum")
    assert ours.examples(asking, 1) == []
    run.add(1, graphs[1], "relu,cumsum")
    for number in range(10, 1000):
        run.add(number)
    monkeypatch.setattr(bank, "jaccard", lambda a, b: compared.append(1) or len(a & b) / len(a | b))
    assert shown(ours.examples(asking, 1)) == {1} and len(compared) <= 3 * bank.SHELF
