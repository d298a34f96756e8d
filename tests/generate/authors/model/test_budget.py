"""The server's own bill stays within the budget."""

import threading
import time

import pytest
from kernelgrove.generate import load_settings, status
from kernelgrove.generate.errors import BudgetSpent
from kernelgrove.schemas import Claim, InputError, Reply, RunLog
from model_server import Raw, completion, error
from run_checks import logged

from .asking import ask, in_turn


def billing(server, usage_for):
    """The list that gets the total of each reply."""
    bill = []

    def script(body):
        usage = {"prompt_tokens": 100} | usage_for(body)
        bill.append(usage.get("total_tokens") or 100 + usage["completion_tokens"])
        return Raw(200, completion("x") | {"usage": usage})

    server.script = script
    return bill


@pytest.mark.parametrize("limit", [{"max_tokens": 20_000}, {"max_cost": 0.02}])
def test_the_budget_holds_with_requests_in_flight_and_across_commands(tmp_path, server, limit):
    def longest(body):
        time.sleep(0.05)
        return Raw(200, completion("x") | {"usage": {"prompt_tokens": 100, "completion_tokens": body["max_tokens"]}})

    server.script = longest
    settings = {"reply_tokens": 4096, "models": {"m": {"input_price": 1, "output_price": 1}}, **limit}
    outcomes = ask(tmp_path, server.url, 30, **settings) + ask(tmp_path, server.url, 5, 30, **settings)
    assert 18_000 < sum(reply.prompt_tokens + reply.completion_tokens for reply in logged(tmp_path, Reply)) <= 20_000
    assert sum(isinstance(each, BudgetSpent) for each in outcomes) == 35 - len(server.bodies) == 30


@pytest.mark.parametrize("reasoning", [lambda limit: limit - 10, lambda limit: 20_000], ids=["limited", "unlimited"])
def test_reasoning_that_only_the_total_holds_is_counted(tmp_path, server, reasoning):
    bill = billing(server, lambda body: {"completion_tokens": 10, "total_tokens": 110 + reasoning(body["max_tokens"])})
    for first in (0, 100):
        ask(tmp_path, server.url, 60, first, max_tokens=100_000)
    assert 60_000 < sum(bill) == status(tmp_path).tokens <= 100_000


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens", "n_predict"])
def test_a_limit_in_extra_body_is_what_is_claimed(tmp_path, server, field):
    bill = billing(server, lambda body: {"completion_tokens": body[field]})
    ask(tmp_path, server.url, 20, max_tokens=200_000, reply_tokens=2000, models={"m": {"extra_body": {field: 65_000}}})
    assert server.bodies[0][field] == 65_000 and 190_000 < sum(bill) <= 200_000


@pytest.mark.parametrize("extra", [{"n": 4}, {"max_tokens": -1}, {"messages": []}])
def test_an_extra_body_that_no_claim_covers_is_refused(extra):
    with pytest.raises(InputError, match=next(iter(extra))):
        load_settings(model="m", models={"m": {"extra_body": extra}})


@pytest.mark.parametrize("loss", ["timeout", Raw(0), error(504, "gateway timeout")])
def test_lost_requests_count_at_their_worst_case(tmp_path, server, loss):
    released = threading.Event()
    server.script = lambda body: released.wait(60) and "late" if loss == "timeout" else loss
    for _ in range(2):
        (outcome,) = ask(tmp_path, server.url, max_tokens=16_000, reply_tokens=4000, request_timeout=0.2)
        assert isinstance(outcome, BudgetSpent)
    released.set()
    assert 0 < sum(100 + body["max_tokens"] for body in server.bodies) <= status(tmp_path).unanswered_tokens <= 16_000


def test_refusals_cost_nothing(tmp_path, server):
    server.script = in_turn(error(429, "slow down"), error(503, "overloaded"), "fine")
    ask(tmp_path, server.url)
    assert (status(tmp_path).unanswered_tokens, status(tmp_path).tokens) == (0, 102)


def test_a_claim_is_on_disk_before_its_request_leaves_and_outlives_a_killed_driver(tmp_path, server):
    seen = []
    server.script = lambda body: seen.extend(logged(tmp_path / "first", Claim)) or "fine"
    ask(tmp_path / "first", server.url, reply_tokens=4000)
    with RunLog(tmp_path / "killed") as log:
        log.append(*seen)
    (outcome,) = ask(tmp_path / "killed", server.url, max_tokens=5000)
    assert isinstance(outcome, BudgetSpent) and len(server.bodies) == 1
