"""The real client against a loopback server that behaves as real ones do."""

import itertools
import socket
import threading
import time

import pytest
from kernelgrove.schemas import InputError, Paused, Reply
from model_server import Events, Raw, chunks_of, completion, error
from run_checks import logged

from .asking import KEY, ask, in_turn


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


def test_a_limit_in_extra_body_is_renamed_and_lowered_like_ours(tmp_path, server):
    def fussy(body):
        if "max_tokens" in body:
            return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        too_large = error(400, "max_tokens is too large: 9000. This model supports at most 6000 completion tokens")
        return too_large if body["max_completion_tokens"] > 6000 else "fine"

    server.script = fussy
    replies = ask(tmp_path, server.url, 2, concurrency=1, models={"m": {"extra_body": {"max_tokens": 9000}}})
    assert [reply.text for reply in replies] == ["fine"] * 2
    assert [body.get("max_completion_tokens") for body in server.bodies] == [None, 9000, 6000, 6000]


def test_a_long_reply_is_streamed_and_outlasts_the_timeout(tmp_path, server):
    whole = completion("a\u2028é" * 20, reasoning_content="thought")
    server.script = in_turn(Events(chunks_of(whole, size=2), gap_s=0.05))
    (reply,) = ask(tmp_path, server.url, request_timeout=1.5)
    assert (reply.text, reply.reasoning, reply.prompt_tokens) == ("a\u2028é" * 20, "thought", 100)
    assert reply.seconds > 1.5 and server.bodies[0]["stream_options"] == {"include_usage": True}


@pytest.mark.parametrize("field", ["stream", "stream_options"])
def test_a_server_may_refuse_to_stream(tmp_path, server, field):
    server.script = lambda body: error(400, f"'{field}' is not allowed") if field in body else "fine"
    assert ask(tmp_path, server.url)[0].text == "fine" and "stream_options" not in server.bodies[-1]


def test_a_slow_first_reply_is_not_taken_for_a_wrong_address(tmp_path, server):
    released, said = threading.Event(), []
    server.script = lambda body: released.wait(60) and "late"
    (outcome,) = ask(tmp_path, server.url, said=said, request_timeout=0.1)
    released.set()
    assert type(outcome) is Paused and "request_timeout" in str(outcome) and "request_timeout" in said[0]


@pytest.mark.parametrize(
    ("body", "more", "words"),
    [
        (completion("1. Tile it.", finish_reason="length"), {}, "2 of 2 replies of m were cut off"),
        (completion("fine") | {"usage": {"prompt_tokens": 4096, "completion_tokens": 1}}, {"chars": 20_000}, "4,096"),
        (completion("I would tile it."), {"purpose": "ideas"}, "No idea could be read from a reply of m"),
        (completion("1. Tile it."), {"purpose": "ideas"}, None),
    ],
)
def test_replies_that_will_spoil_a_run_are_pointed_out_once(tmp_path, server, body, more, words):
    server.script, said = in_turn(Raw(200, body)), []
    ask(tmp_path, server.url, 4, said=said, **more)
    assert [words in message for message in said] == [True] * bool(words)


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
