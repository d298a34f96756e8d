import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernelgrove.generate.authors.model.ideas import parse_ideas
from kernelgrove.generate.authors.model.replies import read_completion, why_no_code
from kernelgrove.generate.authors.model.settings import ModelSettings
from kernelgrove.generate.driver.effects import without_paths
from kernelgrove.generate.search.ideas import repeated
from kernelgrove.schemas import Author, Idea, Message, Request
from model_server import completion

REQUEST = Request(
    id="1", search_id="s", purpose="ideas", model="m", messages=(Message(role="user", content="x" * 350),)
)
PRICED = ModelSettings(input_price=2, output_price=10)
QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    "reply",
    [
        "The kernel waits.\n\n1. [memory_access] Tile it.\n2. [control_flow] Unroll by 4.",
        "1) **Memory access**: Tile it.\n\n2) **Control flow and loops** - Unroll by 4.",
        "### Idea 1: [memory access]\nTile it.\n### Idea 2: [control_flow]\nUnroll\nby 4.",
        "1. [data reuse] Tile it.\n2. **[other]** Unroll by 4.",
        "- (memory_access) Tile it.\n- Unroll by 4.",
        "[memory_access] Tile it.\n[control_flow] Unroll by 4.",
        '```json\n[{"category": "memory_access", "idea": "Tile it."}, {"idea": "Unroll by 4."}]\n```',
        '{"ideas": [{"category": "memory", "text": "Tile it."}, {"category": "control flow", "text": "Unroll by 4."}]}',
        "1. [memory_access] Tile it.\n```cpp\n1. not an idea\n```\n2. [control_flow] Unroll by 4.",
    ],
)
def test_ideas_in_any_layout(reply):
    assert parse_ideas(reply) == [("Tile it.", "memory_access"), ("Unroll by 4.", "control_flow")]


def test_what_is_no_idea():
    assert parse_ideas("I cannot help with that.") == parse_ideas("") == parse_ideas("1. ---") == []
    assert parse_ideas("1. Tile it.\n2. Unroll b", cut_off=True) == [("Tile it.", "memory_access")]


def test_the_models_own_category_outranks_the_words():
    assert parse_ideas("1. [algorithm] Prefetch less.") == [("Prefetch less.", "algorithm")]


@QUICK
@given(
    st.lists(st.sampled_from(["1. ", "\n", "- ", "[compute]", '{"idea":', '"', "}", "```", "**"]) | st.text(max_size=6))
)
def test_any_reply_gives_ideas_that_can_be_logged(pieces):
    for text, category in parse_ideas("".join(pieces)):
        author = Author(kind="model", name="m")
        idea = Idea(id="i", search_id="s", round=1, parent_id="p", text=text, category=category, author=author)
        assert idea.category != "translation" and repeated(text, [text]) == text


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


def test_paths_go_and_code_stays():
    assert without_paths("/home/me/.cache/x/cuda.cu(3): error, -I/usr/include/torch") == "cuda.cu(3): error, -Itorch"
    code = "x = a/b/c; y = (a)/b/c // half /* so */ #include <ATen/core/Tensor.h>"
    assert without_paths(code) == code
