"""The bytes that a reference reads, which set a search's floor."""

import pytest
import torch
from kernelgrove.schemas import Problem
from kernelgrove.verify.judge.modes import Survey
from standins import problem_code

ROWS = torch.tensor([3, 5, 5, 9])


@pytest.mark.parametrize(
    ("forward", "values"),
    [
        (lambda table: table.sum() + table.t().max(), 1000),
        (lambda table: torch.nn.functional.embedding(ROWS, table), 30),
        (lambda table: table[ROWS], 30),
        (lambda table: table[:, :2] * table[:, 5:7], 400),
        (lambda table: table[0].expand(50, 10) + 1, 10),
        (lambda table: table.index_copy_(0, ROWS, torch.ones(4, 10)), 0),
        (torch.zeros_like, 0),
        (lambda table: ROWS + 1, 0),
    ],
)
def test_only_what_is_read_counts(forward, values):
    table = torch.rand(100, 10)
    with Survey() as survey:
        forward(table)
    assert survey.reads.bytes_of([table, table]) == 4 * values


def test_a_qualification_counts_them(verifier):
    code = problem_code(1).replace("torch.relu(x)", "torch.relu(x[:, :16])")
    facts = verifier.qualify(Problem.from_code(code))
    assert (facts.floor_bytes, facts.unread_bytes, facts.output_bytes) == (5120, 3072, 1024)
