"""`--max-bytes` makes labelled variants that still run."""

import pytest
import torch
from kernelgrove.generate.problems import load_problems
from kernelgrove.generate.problems.meta import trace
from kernelgrove.generate.problems.resizing import shrink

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
