"""`--max-bytes` makes labelled variants that still run."""

import pytest
import torch
from kernelgrove.generate.problems import load_problems
from kernelgrove.generate.problems.meta import measure, trace
from kernelgrove.generate.problems.resizing import grow, shrink
from kernelgrove.schemas import InputError
from kernelgrove.schemas.varying import varying_sizes

LIMIT = 2**20
TEMPLATE = """import torch
print("problems may print")
class Model(torch.nn.Module):
    def __init__(self, channels, kernel_size):
        super().__init__()
        self.conv = torch.nn.Conv2d({channels}, 8, kernel_size)
    def forward(self, x):
        return self.conv(x)
batch_size, channels, kernel_size = {batch}, 64, 9
height = width = {side}
def get_inputs():
    return [torch.rand(batch_size, channels, height, width)]
def get_init_inputs():
    return [channels, kernel_size]
"""
FILES = {
    "1_small": TEMPLATE.format(channels="channels", batch=1, side=16),
    "2_terabytes": TEMPLATE.format(channels="channels", batch=4096, side="1024 * 4"),
    "3_tied": TEMPLATE.format(channels=64, batch=64, side=64),
    "4_stubborn": TEMPLATE.format(channels="channels", batch=1, side=16).replace(", 8,", ", 2**20,"),
    "5_exits": TEMPLATE.format(channels=1, batch=1, side=16) + "import os\nos._exit(1)\n",
    "6_raises": TEMPLATE.format(channels=1, batch=1, side=16),
}


@pytest.fixture(scope="module")
def shrunk(tmp_path_factory):
    folder, warnings = tmp_path_factory.mktemp("problems"), []
    for name, code in FILES.items():
        (folder / f"{name}.py").write_text(code)
    return load_problems([str(folder)]), load_problems([str(folder)], max_bytes=LIMIT, warn=warnings.append), warnings


def test_a_problem_that_fits_is_untouched(shrunk):
    full, small, _ = shrunk
    assert small[0] == full[0]


@pytest.mark.parametrize("number", [2, 3])
def test_a_variant_is_labelled_runs_and_fits(shrunk, number):
    full, variant = shrunk[0][number - 1], shrunk[1][number - 1]
    assert (variant.variant_of, variant.number, variant.name) == (full.id, number, f"{full.name}_shrunk")
    assert variant.graph == trace(full.code)["graph"]
    assert variant.id != full.id and "batch_size" in variant.variant_note and "kernel" not in variant.variant_note
    problem = {}
    exec(variant.code, problem)
    model, (x,) = problem["Model"](*problem["get_init_inputs"]()), problem["get_inputs"]()
    with torch.no_grad():
        assert LIMIT / 16 < sum(tensor.nbytes for tensor in (x, model(x), *model.parameters())) <= LIMIT


def test_what_cannot_shrink_or_run_is_skipped_with_the_reason(shrunk):
    _, small, warnings = shrunk
    assert len(small) == 3
    assert "4_stubborn: it shrinks to" in warnings[0]
    assert "5_exits" in warnings[1] and "ended the process" in warnings[1]
    assert "6_raises" in warnings[2] and "RuntimeError" in warnings[2]


def test_groups_shrink_with_their_channels():
    code = (
        "import torch\nModel = torch.nn.GroupNorm\nchannels, num_groups = 4096, 512\n"
        "def get_inputs(): return [torch.rand(4, channels)]\ndef get_init_inputs(): return [num_groups, channels]\n"
    )
    assert shrink(code, 4096)["changes"] == ["channels 4096 -> 64", "num_groups 512 -> 16"]


VARIES = """import torch
LONGEST = 8 * 1024
width = 64
VARYING = {"tokens": (3, LONGEST)}
class Model(torch.nn.Module):
    def __init__(self, longest):
        super().__init__()
        self.places = torch.nn.Parameter(torch.randn(longest, 1))
    def forward(self, x):
        return (x + self.places[: len(x)]).unfold(0, 3, 1).amax(2)
def get_inputs(tokens=1024):
    return [torch.rand(tokens, width)]
def get_init_inputs():
    return [LONGEST]
"""


def test_a_range_shrinks_at_its_upper_end_along_with_what_is_tied_to_it():
    answer = shrink(VARIES, LIMIT)
    assert varying_sizes(answer["code"]) == {"tokens": (3, 1024, 128)} and "LONGEST = 1024" in answer["code"]
    assert answer["bytes"] == measure(answer["code"]).peak > 2 * 1022 * 64 * 4
    assert trace(answer["code"])["graph"] == trace(VARIES.replace("VARYING", "UNUSED"))["graph"]


def test_a_range_grows_at_its_upper_end():
    small = TEMPLATE.format(channels=64, batch=1, side=32).replace("rand(batch_size", "rand(batch")
    small = small.replace("def get_inputs()", 'VARYING = {"batch": (1, 4)}\ndef get_inputs(batch=2)')
    answer = grow(small, 2**30, 2**31)
    low, high, usual = varying_sizes(answer["code"])["batch"]
    assert low == 1 and high == 2 * usual > 4 and answer["bytes"] >= 2**30


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [("(3, LONGEST)", "(9, 2)", "the least and the greatest size"), ("tokens=1024", "", "needs a parameter `tokens`")],
)
def test_a_wrong_declaration_is_refused_when_it_is_loaded(right, wrong, message, tmp_path):
    (tmp_path / "wrong.py").write_text(VARIES.replace(right, wrong))
    with pytest.raises(InputError, match=f"wrong.py: .*{message}"):
        load_problems([str(tmp_path / "wrong.py")])
