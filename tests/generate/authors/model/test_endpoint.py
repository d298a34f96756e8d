"""The real client against a loopback server that behaves as real ones do."""

import asyncio
import contextlib
import itertools
import socket
import time

import pytest
from kernelgrove.generate import Settings
from kernelgrove.generate.authors.model import endpoint
from kernelgrove.generate.driver.indexed_log import IndexedLog
from kernelgrove.generate.errors import BudgetSpent
from kernelgrove.schemas import InputError, Message, Paused, Reply, Request, content_id
from model_server import Raw, completion, error
from run_checks import logged

KEY = "sk-made-up-for-this-test"


@pytest.fixture(autouse=True)
def _quick_backoff(monkeypatch):
    monkeypatch.setattr(endpoint, "FIRST_DELAY_S", 0.01)
    monkeypatch.setattr(endpoint, "TRIES", 6)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def ask(run, url, count=1, first=0, **settings):
    """Each request's reply, or its error."""

    async def main():
        with contextlib.closing(IndexedLog(run)) as log:
            model = endpoint.Endpoint(Settings(model="m", base_url=url, **settings), log)
            messages = (Message(role="user", content="x" * 400),)
            ids = map(content_id, range(first, first + count))
            requests = [Request(id=id_, search_id="s", purpose="ideas", model="m", messages=messages) for id_ in ids]
            outcomes = await asyncio.gather(*map(model.answer, requests), return_exceptions=True)
            await model.close()
            return outcomes

    return asyncio.run(main())


def in_turn(*answers):
    remaining = iter(answers)
    return lambda body: next(remaining, answers[-1])


def slowly(answer):
    return lambda body: time.sleep(0.1) or answer


def test_passing_faults_are_waited_out(tmp_path, server):
    faults = (
        error(500, "oops"),
        error(429, "slow down", retry_after=0.4),
        Raw(0),
        Raw(200, "<html>"),
        Raw(502, "gateway"),
    )
    server.script = in_turn(*faults, "at last")
    (reply,) = ask(tmp_path, server.url)
    assert reply.text == "at last" and logged(tmp_path, Reply) == [reply]
    assert server.times[2] - server.times[1] >= 0.4
    assert "n" not in server.bodies[0] and server.keys == {f"Bearer {KEY}"}


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (error(401, f"Incorrect API key provided: {KEY}"), InputError, "refuses the key in OPENAI_API_KEY"),
        (error(404, "The model `m` does not exist"), InputError, "does not know the model m"),
        (error(400, "Model Not Exist"), InputError, "does not know the model m"),
        (error(429, "You exceeded your quota", "insufficient_quota"), Paused, "quota"),
        (error(400, "Unknown parameter: effort"), InputError, "refuses our requests (400): Unknown parameter"),
    ],
)
def test_a_lasting_fault_stops_every_request_at_once(tmp_path, server, answer, kind, words):
    server.script = in_turn(answer)
    outcomes = ask(tmp_path, server.url, 20, concurrency=2)
    assert all(type(each) is kind and words in str(each) and KEY not in str(each) for each in outcomes)
    assert len(server.bodies) <= 2 and not logged(tmp_path, Reply)


def test_a_reply_on_its_way_is_logged_though_the_quota_runs_out(tmp_path, server):
    turns = itertools.count()
    server.script = lambda body: error(402, "no money") if next(turns) else time.sleep(0.3) or "paid for"
    ask(tmp_path, server.url, 2)
    assert [reply.text for reply in logged(tmp_path, Reply)] == ["paid for"]


def test_a_server_that_stays_down_pauses_the_run(tmp_path, server):
    server.script = in_turn(error(503, "down"))
    (outcome,) = ask(tmp_path, server.url)
    assert type(outcome) is Paused and len(server.bodies) == 6


def test_an_unreachable_endpoint_is_named(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        (outcome,) = ask(tmp_path, url)
    assert isinstance(outcome, InputError) and f"cannot reach a model at {url}" in str(outcome)


def test_with_neither_key_nor_endpoint_nothing_is_sent(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(InputError, match="needs a key in OPENAI_API_KEY"):
        ask(tmp_path, None, count=0)


def test_fields_that_a_server_refuses_are_renamed_or_dropped(tmp_path, server):
    def fussy(body):
        if "max_tokens" in body:
            return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if body["max_completion_tokens"] > 5000:
            return error(400, "max_completion_tokens is too large")
        return error(400, "Unknown name seed") if "seed" in body else "fine"

    server.script = fussy
    assert [reply.text for reply in ask(tmp_path, server.url, 2, models={"m": {"extra_body": {"top_k": 5}}})] == [
        "fine"
    ] * 2
    assert server.bodies[-1]["top_k"] == 5


def test_a_prompt_that_is_too_long_is_a_failure_of_that_request_alone(tmp_path, server):
    server.script = in_turn(error(400, "the request exceeds the available context size"), "fine")
    first, second = ask(tmp_path, server.url, 2, concurrency=1)
    assert first.finish_reason.startswith("rejected") and (first.text, second.text) == ("", "fine")


def test_a_key_that_the_server_echoes_is_not_logged(tmp_path, server):
    server.script = in_turn(f"your key is {KEY}")
    assert ask(tmp_path, server.url)[0].text == "your key is [key]"


def test_concurrency_and_rate_are_limited(tmp_path, server):
    server.script = slowly("fine")
    ask(tmp_path, server.url, 9, concurrency=3)
    assert server.most_in_flight == 3
    for first, limit in [(10, {"requests_per_minute": 600}), (20, {"tokens_per_minute": 600_000, "reply_tokens": 800})]:
        started = time.time()
        ask(tmp_path, server.url, 5, first, **limit)
        assert server.times[-1] - started >= 0.4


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
