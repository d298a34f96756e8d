"""The short translation of purely elementwise problems."""

import re
import shutil
import subprocess

import pytest
import torch
from kernelgrove.generate.authors import rules
from kernelgrove.generate.authors.rules.elementwise import FORMULAS
from kernelgrove.generate.authors.rules.graph import nodes
from kernelgrove.schemas import TRANSLATION_IDEA, Problem

from . import harness
from .cases import problem

# Chains that keep a wrong step in sight: none ends flat, and NaN in x must come out as PyTorch has it.
CHAINS = [
    "x = F.gelu(x) + y; x = F.silu(x - 1); x = F.mish(x * y); x = F.softplus(x, 2.0); F.elu(x - 1) / y.cos()",
    "x = F.leaky_relu(x, 0.1) ** 3; x = F.gelu(x, approximate='tanh') + y.sign(); F.hardswish(x) + F.hardsigmoid(y)",
    "x = torch.maximum(x, y); x = torch.minimum(-x, y.sigmoid()); x = x.clamp(-1, 2) * y.relu(); F.logsigmoid(x)",
    "x = F.elu(x, 0.5) / 3; x = F.selu(x - y); F.softshrink(x, 0.25)",
    "x = torch.where(x > y, x, y.square()); x = x * (x * x + 1).rsqrt(); (x.abs() + 1).reciprocal() - (-y).sigmoid()",
]


def translation(code, device="cpu"):
    return rules.write(rules.plan(Problem.from_code(code), device), None, TRANSLATION_IDEA, 0, 0)


def is_short(code):
    return "float v = " in code


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("chain", CHAINS)
def test_it_is_right_at_any_shape(chain, device, tmp_path):
    def spoil(x):
        x[torch.rand_like(x) < 0.1] = torch.nan
        return x

    code = translation(problem(chain, (4, 8), (4, 8)), device)
    assert is_short(code)
    changes = (lambda x: x, lambda x: x * 100, spoil, lambda x: x.transpose(0, 2))
    harness.check(problem(chain, (3, 7, 37), (3, 7, 37)), harness.load(code, tmp_path), changes)


def test_the_chains_use_every_formula():
    plans = [rules.plan(Problem.from_code(problem(chain, (4,), (4,))), "cpu") for chain in CHAINS]
    used = {getattr(node, "name", None) for plan in plans for node in nodes(plan.steps[0].expr)}
    assert set(FORMULAS) - used == {"eq", "ne", "lt", "le", "ge"}


def test_its_lines_follow_forward():
    code = translation(problem("x = x + y; x = x * torch.sigmoid(x); x.tanh()", (4,), (4,)))
    lines = ["in_x[i]", "v + in_y[i]", "v * (1 / (1 + expf(-v)))", "tanhf(v)"]
    assert re.findall(r"v = (.*);", code) == lines


def test_it_refuses_what_it_was_not_written_for(tmp_path):
    code = problem("x * y * self.k", (6,), (6,), init="self.k = k").replace("(self):", "(self, k=2.0):")
    model, x = harness.load(translation(code), tmp_path).ModelNew, torch.ones(5)
    assert model()(x, x).tolist() == [2.0] * 5
    for wrong in (lambda: model()(x, x[:1]), lambda: model()(x.double(), x.double()), lambda: model(3.0)):
        with pytest.raises(ValueError, match="written for"):
            wrong()


@pytest.mark.parametrize(
    "code",
    [
        problem("x / x.shape[0]", (4,)),
        problem("x * len(x)", (4,)),
        problem("x.sum(1, keepdim=True).tanh()", (4, 1)),
        problem("x[:4].tanh()", (4,)),
        problem("x * y", (4, 4), (4,)),
        problem("x.tanh()", (4,), (4,)),
        problem("x.tanh(), x.sin()", (4,)),
        problem("x.tanh() > 0", (4,)),
        problem("x.clamp(2, 1)", (4,)),
        problem("x * self.gain", (4,), init="self.gain = nn.Parameter(torch.ones(4))"),
    ],
    ids=lambda code: re.findall("return (.*)", code)[0],
)
def test_other_problems_get_the_general_form(code):
    assert not is_short(translation(code))


def test_ideas_go_on_from_it():
    plan = rules.plan(Problem.from_code(problem("x.tanh()", (256, 1024))), "cpu")
    root = rules.write(plan, None, TRANSLATION_IDEA, 0, 0)
    ((idea, _),) = rules.ideas(plan, root, [], 1, 0)
    assert is_short(root) and "omp parallel" in rules.write(plan, root, idea, 0, 0)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_accepts_it(tmp_path):
    (source := tmp_path / "kernel.cu").write_text(translation(problem(CHAINS[2], (4,), (4,)), "cuda").split('"""')[1])
    subprocess.run(["nvcc", "-arch=sm_90", "-Werror=all-warnings", "-c", source], cwd=tmp_path, check=True)
