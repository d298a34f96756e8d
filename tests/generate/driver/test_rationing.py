"""Which searches get a round of a scarce budget."""

import pytest
from kernelgrove.generate import Settings
from kernelgrove.generate.authors.model.spending import Spending
from kernelgrove.generate.driver.rationing import Rationing
from kernelgrove.generate.errors import BudgetSpent, Deferred
from kernelgrove.schemas import Reply


def rationing_of(rounds):
    """Of ten searches of three rounds, with tokens left for so many rounds."""
    spending = Spending()
    spending.add(Reply(request_id="r", time=0, text="", prompt_tokens=1000, completion_tokens=0))
    settings = Settings(model="m", rounds=3, beam=1, ideas=1, branches=1, max_tokens=1001 + 3000 * rounds)
    rationing = Rationing(settings, spending)
    rationing.searches_left = 10
    return rationing


def test_nobody_waits_for_an_ample_budget():
    rationing = rationing_of(30)
    rationing.begin_round("a", 1, promise=0.1)
    assert rationing.next_pass() == []


@pytest.mark.parametrize(("rounds", "waiting", "chosen"), [(12, 0, "dcba"), (6, 0, "dcb"), (6, 2, "d"), (0, 0, "d")])
def test_a_pass_gives_half_of_what_is_left_to_the_most_promising(rounds, waiting, chosen):
    rationing = rationing_of(rounds)
    rationing.waiting = waiting
    for promise, search in enumerate("abcd"):
        with pytest.raises(Deferred):
            rationing.begin_round(search, 1, promise)
    assert rationing.next_pass() == list(chosen)
    for _ in "asked", "and replayed":
        rationing.begin_round("d", 1, 3)
    rationing.spent = BudgetSpent("it is spent")
    assert {*rationing.next_pass()} == {*"abcd"} - {*chosen}
    with pytest.raises(BudgetSpent):
        rationing.begin_round("d", 2, 3)
