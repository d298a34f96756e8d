import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernelgrove.generate.authors.model.ideas import parse_ideas
from kernelgrove.generate.search.ideas import repeated
from kernelgrove.schemas import Author, Idea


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


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from(["1. ", "\n", "- ", "[compute]", '{"idea":', '"', "}", "```", "**"]) | st.text(max_size=6))
)
def test_any_reply_gives_ideas_that_can_be_logged(pieces):
    for text, category in parse_ideas("".join(pieces)):
        author = Author(kind="model", name="m")
        idea = Idea(id="i", search_id="s", round=1, parent_id="p", text=text, category=category, author=author)
        assert idea.category != "translation" and repeated(text, [text]) == text
