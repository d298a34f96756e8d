"""Finding the candidate in a reply."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernelgrove.verify import extract_code

CODE = 'import torch\n\nSOURCE = """\n  x[i] = 1;\n"""\n\n\nclass ModelNew(torch.nn.Module):\n    answer = 42\n'
DRAFT = CODE.replace("42", "0")
PROSE = st.sampled_from(["", "Here it is:\n", "Use `ModelNew` like so.\n", "```cpp\nint x;\n```\n", "```\nls\n```\n"])
DRAFTS = st.sampled_from(
    ["", f"```python\n{DRAFT}```\n", f"<think>\n```python\n{DRAFT}```\n</think>\n", "hm ```\n</think>"]
)
FENCES = st.sampled_from(
    [("```python", "```"), ("```", "```"), ("````py", "````"), ("~~~python", "~~~"), ("<code>", "</code>")]
)


@given(DRAFTS, PROSE, FENCES, PROSE, st.sampled_from(["\n", "\r\n"]))
def test_the_final_candidate_is_found_whatever_surrounds_it(draft, before, fence, after, newline):
    reply = f"{draft}\n{before}{fence[0]}\n{CODE}{fence[1]}\n{after}"
    assert extract_code(reply.replace("\n", newline)) == CODE


@given(st.text(st.sampled_from([*"`~<>/ \n\0x=(", "\ud800"]) | st.characters()))
def test_text_without_a_candidate_gives_none(text):
    assert extract_code(text) is None


def test_a_kernel_in_one_block_and_its_module_in_the_next_are_joined():
    reply = (
        "```python\nimport torch\nlib = 1\n```\nThen:\n```python\nclass ModelNew(torch.nn.Module):\n    x = lib\n```"
    )
    assert extract_code(reply) == "import torch\nlib = 1\n\nclass ModelNew(torch.nn.Module):\n    x = lib\n"


@pytest.mark.parametrize("outer", ["````", "``````"])
def test_a_long_fence_may_hold_a_shorter_one(outer):
    code = CODE.replace("  x[i] = 1;", "```cpp\nx[i] = 1;\n```")
    assert extract_code(f"Here:\n{outer}python\n{code}{outer}\nDone.") == code
    assert extract_code(f"{outer}markdown\nHere:\n```python\n{CODE}```\n{outer}") == CODE


def test_a_final_block_with_a_syntax_error_is_not_replaced_by_a_draft():
    broken = CODE.replace("42", "(42")
    assert extract_code(f"```python\n{DRAFT}```\nBetter:\n```python\n{broken}```") == broken


@pytest.mark.parametrize("reply", [f"<think>\n```python\n{DRAFT}```\nWait", "```python\nfrom x import ModelNew\n```"])
def test_a_draft_in_unfinished_thinking_or_a_mere_use_is_no_candidate(reply):
    assert extract_code(reply) is None


@pytest.mark.parametrize("noise", [" " * 500_000, "<code>" * 100_000, "`" * 500_000 + "!"], ids=len)
def test_a_model_that_repeats_itself_does_not_stall_the_parser(noise):
    assert extract_code(f"{noise}\n```python\n{CODE}```") == CODE  # In quadratic time, this would take an hour.
