import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernelgrove.generate.authors.model.replies import read_completion, why_no_code
from kernelgrove.generate.authors.model.settings import ModelSettings
from kernelgrove.schemas import Message, Request
from model_server import completion

REQUEST = Request(
    id="1", search_id="s", purpose="ideas", model="m", messages=(Message(role="user", content="x" * 350),)
)
PRICED = ModelSettings(input_price=2, output_price=10)
QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    "body",
    [
        completion("answer", reasoning="thought"),
        completion("answer", reasoning_content="thought"),
        completion("<think>thought</think>\nanswer"),
        completion("thought</think>answer"),
        completion([{"type": "text", "text": "answer"}], reasoning="thought"),
    ],
)
def test_reasoning_is_kept_apart(body):
    reply = read_completion(body, REQUEST, PRICED)
    assert (reply.text, reply.reasoning) == ("answer", "thought")


def test_usage_as_other_tools_write_it():
    reply = read_completion(
        completion("y") | {"usage": {"prompt_tokens": 5.0, "completion_tokens": "3"}}, REQUEST, PRICED
    )
    assert (reply.prompt_tokens, reply.completion_tokens, reply.tokens_estimated) == (5, 3, False)


def test_missing_usage_is_estimated_and_priced():
    reply = read_completion(completion("y" * 70) | {"usage": None}, REQUEST, PRICED)
    assert (reply.prompt_tokens, reply.completion_tokens, reply.tokens_estimated) == (100, 20, True)
    assert reply.cost == pytest.approx(400e-6)


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (completion("<think>class ModelNew", finish_reason="length"), "cut off"),
        (completion(None), "empty"),
        ({"choices": None}, "empty"),
        (completion(None, finish_reason="content_filter"), "content_filter"),
        (completion(None, refusal="No."), "no Python code"),
    ],
)
def test_a_useless_reply_says_why(body, why):
    assert why in why_no_code(read_completion(body, REQUEST, PRICED))


FIELDS = st.sampled_from(["choices", "message", "content", "usage", "prompt_tokens", "completion_tokens", "reasoning"])
JSON = st.recursive(
    st.none() | st.integers(-9, 9**9) | st.text(), lambda v: st.lists(v) | st.dictionaries(FIELDS, v), max_leaves=12
)


@QUICK
@given(JSON)
def test_any_json_reads_as_a_reply_that_spends_tokens(body):
    reply = read_completion(body, REQUEST, PRICED)
    assert reply.prompt_tokens > 0 and reply.cost == PRICED.cost(reply.prompt_tokens, reply.completion_tokens)


@pytest.mark.parametrize("count", [None, 0, -5, "many", [7]])
def test_text_is_paid_for_whatever_the_usage_says(count):
    body = completion("y" * 70) | {"usage": {"prompt_tokens": 90, "completion_tokens": count}}
    reply = read_completion(body, REQUEST, PRICED)
    assert (reply.prompt_tokens, reply.completion_tokens, reply.tokens_estimated) == (90, 20, True)
