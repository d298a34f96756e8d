"""Reading and rewriting `tune:` marks."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernelgrove.generate.search.marks import read_constants, unread_marks, with_values

quick = settings(max_examples=150, derandomize=True, deadline=None)


@pytest.mark.parametrize(
    ("line", "name", "choices"),
    [
        ("constexpr int TILE = 64;  // tune: 32, 128", "TILE", "32 64 128"),
        ("static const unsigned kRows=4u; //TUNE : 16u,2u (rows per warp)\r", "kRows", "2u 4u 16u"),
        ("#define THREADS 256 // threads per block // tune: [128, 256, 512]", "THREADS", "128 256 512"),
        ("  #pragma unroll 4  // tune: 1 2 8.", "unroll", "1 2 4 8"),
        ("constexpr bool STREAM = true; // tune: false", "STREAM", "false true"),
        ("using Pack = float4; // tune: float2 or float", "Pack", "float float2 float4"),
        ("BLOCK: tl.constexpr = 1024  # tune: 512 | 2048 - larger may spill", "BLOCK", "512 1024 2048"),
        ("        num_warps=4,  # tune: 8, maybe more", "num_warps", "4 8"),
    ],
)
def test_marks_as_models_write_them(line, name, choices):
    (constant,) = read_constants(f"x = 1\n{line}\n")
    assert (constant.name, constant.choices) == (name, tuple(choices.split()))


@pytest.mark.parametrize(
    "line",
    [
        "// tune: 32, 64",
        "int BM = 64, BN = 64;  // tune: 32",
        "int TILE = 2 * WARP;  // tune: 32",
        "int TILE = 64;  // tune: as needed",
        "int TILE = 64;  // tune: 64",
        "int TILE = 64;  // tune:",
        "int TILE = 64;  // tune: 32-128",
        "int TILE = 64;  // tune: 2 * 64",
        "int TILE = 64;  // tune: " + "32, " * 200,
    ],
)
def test_a_mark_that_cannot_be_read_is_only_a_comment(line):
    code = f"{line}\nN = 2  # tune: 4\n"
    assert [each.name for each in read_constants(code)] == ["N"] and unread_marks(code) == [line.strip()]


def test_marks_of_one_name_and_value_change_together():
    code = "int N = 2; // tune: 4\nN = 2  # tune: 8\nint N = 3; // tune: 5"
    assert [each.name for each in read_constants(code)] == ["N", "N in line 3"]
    assert with_values(code, {"N": "8"}) == "int N = 8; // tune: 2, 4\nN = 8  # tune: 2, 4\nint N = 3; // tune: 5"


PIECES = [
    "int ",
    "A",
    "B",
    " = ",
    "=",
    "4",
    "16",
    "-",
    ".",
    "e",
    "0x",
    "f",
    ";",
    ", ",
    " ",
    "// tune: ",
    "# tune:",
    "\n",
]
NOISE = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=12).map("".join)
MARK = st.builds("{}{} = {}; // tune: {}{}".format, NOISE, st.sampled_from("AB"), *[st.integers(-2, 9)] * 2, NOISE)


@quick
@given(st.lists(MARK | NOISE, max_size=12).map("\n".join), st.data())
def test_a_new_value_changes_only_its_lines_and_can_be_undone(code, data):
    assert with_values(code, {}) == code
    for constant in read_constants(code):
        value = data.draw(st.sampled_from(constant.choices))
        lines = with_values(code, {constant.name: value}).split("\n")
        assert all(old == lines[n] for n, old in enumerate(code.split("\n")) if n not in constant.lines)
        for number in constant.lines if value != constant.value else ():
            (after,) = read_constants(lines[number])
            assert (after.value, after.choices) == (value, constant.choices)
