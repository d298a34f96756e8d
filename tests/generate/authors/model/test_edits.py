"""Replies that edit a file."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernelgrove.generate.authors.model.edits import read_kernel

FILE = """\
import torch
BN = 16


class ModelNew:
    def forward(self, x):
        y = x
        y = x
        return y
"""
OTHER = "import torch\n\n\nclass ModelNew:\n    size = 1\n"
quick = settings(max_examples=150, derandomize=True, deadline=None)


def edit(old, new):
    return f"<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n"


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (edit("BN = 16", "BN = 32") + edit("BN = 32", "BN = 64"), FILE.replace("16", "64")),
        (
            f"So:\r\n```cpp\r\nkernel.py\n{edit('BN = 16  ', 'BN = 8')}```\nDone.".replace("=\n", "=\r\n"),
            FILE.replace("16", "8"),
        ),
        ("<<<<<<< SEARCH\nBN = 16\n=======\n>>>>>>> REPLACE", FILE.replace("BN = 16\n", "")),
        (edit("return y", "z = y\nreturn z"), FILE.replace("return y", "z = y\n        return z")),
        (edit("self, x", "self, x, w"), FILE.replace("self, x", "self, x, w")),
        (f"<think>{edit('BN = 16', 'BN = 1')}</think>{edit('BN = 16', 'BN = 2')}", FILE.replace("16", "2")),
        (f"{edit('BN = 16', 'BN = 1')}No, better anew:\n```python\n{OTHER}```", OTHER),
        (f"```python\n{OTHER}```\nOne slip:\n{edit('    size = 1', '    size = 2')}", OTHER.replace("1", "2")),
        (
            f"```python\n{edit('class ModelNew:', 'import os' + chr(10) + 'class ModelNew:')}```",
            FILE.replace("class", "import os\nclass"),
        ),
    ],
)
def test_edits_as_models_write_them(reply, code):
    assert read_kernel(reply, FILE).code == code


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        (edit("BN = 16", "BN = 8") + edit("        y = x", ""), "Edit 2 of 2: its SEARCH part matches at lines 7, 8."),
        (edit("N = 1", "N = 2"), "not in the file"),
        (
            edit("class ModelNew:\n    def forward(x):", ""),
            "differs at `def forward(x):`. From line 5, the file has:\nclass",
        ),
        (edit("", "import os"), "SEARCH part is empty"),
        (edit("BN = 16", "BN = 16"), "change nothing"),
        (edit("BN = 16", "BN = 8") + "<<<<<<< SEARCH\nimport torch\n=======\nimp", "must end with"),
    ],
)
def test_a_fault_says_what_to_mend(reply, fault):
    written = read_kernel(reply, FILE)
    assert written.code is None and fault in written.fault


def test_edits_need_a_file_and_a_whole_reply():
    assert "no file to edit" in read_kernel(edit("a", "b"), None).fault
    assert read_kernel(edit("BN = 16", "BN = 8"), FILE, cut_off=True).code is None


LINES = st.lists(st.text(" ab=(.*\\", max_size=5).filter(lambda line: "=====" not in line), max_size=6)


@quick
@given(LINES, LINES, LINES, LINES)
def test_an_edit_that_matches_once_changes_just_its_lines(before, old, after, new):
    old, new = ["here", *old], ["there", *new]
    written = read_kernel(edit("\n".join(old), "\n".join(new)), "\n".join(before + old + after))
    assert written.code == "\n".join(before + new + after)
    assert "matches at lines" in read_kernel(edit("\n".join(old), "x"), "\n".join(old + before + old)).fault


@quick
@given(st.lists(st.sampled_from([*edit("BN = 16", "```").split("\n"), *FILE.split("\n")]) | st.text(max_size=4)))
def test_any_reply_gives_code_or_a_fault_but_never_both(lines):
    written = read_kernel("\n".join(["<<<<<<< SEARCH", *lines, ""]), FILE)
    assert (written.code is None) != (written.fault is None)
