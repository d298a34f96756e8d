"""Failures as providers word them. Each is sorted alike, whether it comes over HTTP or in a batch file."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernelgrove.generate.authors.model.faults import fault_in
from kernelgrove.generate.errors import PromptTooLong, Waiting
from kernelgrove.schemas import Failure, Reply
from model_server import PASSING_FAULTS, Raw, completion, error
from run_checks import logged

from .asking import answer_batch, ask, in_turn, requests_in

FINE = Raw(200, completion("fine"))
VLLM = (
    "This model's maximum context length is 8192 tokens. However, you requested {} output tokens and your prompt"
    " contains at least 1 input tokens. Please reduce the length of the input prompt or the number of output tokens."
)
HIGHER = "Could not finish the message because max_tokens or model output limit was reached. Please try again with higher max_tokens."  # noqa: E501


@pytest.fixture(params=["endpoint", "batch"])
def asked(request, tmp_path, server):
    """Asks once, of a server that gives these answers in turn. Returns the outcome, and the limit of each sending."""

    def through_endpoint(*answers, **settings):
        server.script = in_turn(*answers)
        (outcome,) = ask(tmp_path, server.url, **settings)
        return outcome, [body["max_tokens"] for body in server.bodies]

    def through_files(*answers, **settings):
        limits, script = [], in_turn(*answers)
        while isinstance(outcome := ask(tmp_path, batch=True, **settings)[0], Waiting) and len(limits) < 6:
            limits.append(requests_in(tmp_path)[0]["body"]["max_completion_tokens"])
            answer_batch(tmp_path, script(None))
        return outcome, limits

    return through_endpoint if request.param == "endpoint" else through_files


@pytest.mark.parametrize("name", [name for name, each in PASSING_FAULTS.items() if isinstance(each, Raw)])
def test_a_passing_fault_is_asked_again_and_is_no_reply(tmp_path, asked, name):
    reply, limits = asked(PASSING_FAULTS[name], FINE)
    assert logged(tmp_path, Reply) == [reply] and (reply.text, limits) == ("fine", [32768, 32768])


@pytest.mark.parametrize("name", [name for name, each in PASSING_FAULTS.items() if not isinstance(each, Raw)])
def test_a_broken_stream_is_asked_again_and_is_paid_for(tmp_path, server, name):
    server.script = in_turn(PASSING_FAULTS[name], "fine")
    assert [reply.text for reply in ask(tmp_path, server.url)] == ["fine"]
    assert [failure.tokens > 0 for failure in logged(tmp_path, Failure)] == [True]


@pytest.mark.parametrize(
    ("answer", "limit"),
    [
        (error(400, VLLM.format(32768)), 8192 - 400 // 3),
        (Raw(400, {"object": "error", "message": VLLM.format(32768), "code": 400}), 8192 - 400 // 3),
        (error(400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"), 8192),
        (error(429, "Request too large on tokens per min (TPM): Limit 30000, Requested 32868."), 16384),
        (error(400, HIGHER), 65536),
    ],
)
def test_a_limit_that_does_not_suit_the_server_is_changed(asked, answer, limit):
    reply, limits = asked(answer, FINE)
    assert (reply.text, limits) == ("fine", [32768, limit])


def test_a_limit_that_the_user_chose_is_not_raised(asked):
    reply, limits = asked(error(400, HIGHER), reply_tokens=4000)
    assert (reply.finish_reason, reply.completion_tokens, limits) == ("length", 4000, [4000])


@pytest.mark.parametrize("answer", [error(403, "Your input was flagged"), error(400, "no", "content_policy_violation")])
def test_moderation_is_the_models_own_refusal(asked, answer):
    reply, limits = asked(answer)
    assert (reply.text, reply.finish_reason, len(limits)) == ("", "content_filter", 1)


@pytest.mark.parametrize("message", ["the request exceeds the available context size", VLLM.format(1024)])
def test_a_prompt_that_is_too_long_is_no_reply_and_a_later_command_asks_again(tmp_path, server, asked, message):
    outcome, limits = asked(error(400, message), chars=30_000)
    assert isinstance(outcome, PromptTooLong) and not logged(tmp_path, Reply) and len(limits) <= 2
    server.script = in_turn("fine")
    assert ask(tmp_path, server.url)[0].text == "fine"


FIELDS = st.sampled_from(["choices", "error", "message", "code", "usage", "finish_reason", "total_tokens"])
JSON = st.recursive(
    st.none() | st.integers() | st.text(), lambda v: st.lists(v) | st.dictionaries(FIELDS, v), max_leaves=8
)


@given(JSON, st.sampled_from([429, 500, 503, 504]))
def test_whatever_a_busy_server_says_is_a_passing_fault(body, status):
    assert fault_in(body, status).kind == "passing"
