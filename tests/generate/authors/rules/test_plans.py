"""Tracing, the layouts that it rests on, and the ideas."""

import itertools
import pickle
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from kernelgrove.generate.authors import rules
from kernelgrove.generate.authors.rules.layout import Unaligned, compose, simplest
from kernelgrove.generate.authors.rules.sizes import Size, Symbol, greatest, least
from kernelgrove.generate.problems import load_problems
from kernelgrove.schemas import TRANSLATION_IDEA, InputError, Problem

from .cases import CASES, problem


def plan_of(code, device="cuda"):
    return rules.plan(Problem.from_code(code), device, "train")


def offsets(layout, start):
    return [start + sum(each) for each in itertools.product(*([i * step for i in range(n)] for n, step in layout))]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 6), st.integers(-9, 40)), min_size=1, max_size=3), st.data())
def test_a_composed_layout_finds_the_elements_that_the_view_does(digits, data):
    memory = torch.tensor(offsets(digits, 0))
    rows = data.draw(st.sampled_from([n for n in range(1, len(memory) + 1) if len(memory) % n == 0]))
    view = memory.view(rows, -1)
    for _ in range(2):
        view = view[data.draw(st.integers(0, len(view) - 1)) :: data.draw(st.integers(1, 3))].t()
    try:
        layout, start = compose(simplest(digits), zip(view.shape, view.stride(), strict=True), view.storage_offset())
    except Unaligned:
        assert len(simplest(digits)) > 1, "a dense tensor allows every view"
    else:
        assert offsets(layout, start) == view.flatten().tolist()


SIZES = [Size.of(Symbol("a", 1, 3, 2)), Size.of(Symbol("b", 2, 5, 3))]
axes = st.builds(lambda n, size: n * size, st.integers(1, 4), st.sampled_from([1, 1, *SIZES]))
ALL_VALUES = [{"a": a, "b": b} for a in (1, 2, 3) for b in (2, 3, 4, 5)]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(axes, axes, axes, st.integers(-5, 5))
def test_sizes_compute_as_their_values_do(x, y, z, n):
    size = x * y - z + n
    for values in ALL_VALUES:
        wanted = eval(f"{x} * {y} - {z} + {n}", values)
        assert eval(str(size), values) == eval(f"{size // z} * {z} + {size % z}", values) == wanted
        assert least(size) <= wanted <= greatest(size)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(axes, axes), min_size=3, max_size=3), st.permutations(range(3)), st.booleans())
def test_a_layout_composed_from_sizes_holds_for_all_their_values(digits, order, takes_the_last):
    shape = [size for size, _ in digits]
    strides = [shape[1] * shape[2], shape[2], 1]
    view = [(shape[dim], strides[dim]) for dim in order]
    size, stride = view.pop() if takes_the_last else (1, 0)
    try:
        layout, start = compose(simplest(digits), view, (size - 1) * stride)
    except Unaligned:
        assert takes_the_last, "every transpose can be composed"
        return
    for values in ALL_VALUES[::5]:
        memory = torch.tensor(offsets(eval(repr(digits), values), 0)).view(eval(repr(shape), values)).permute(order)
        wanted = memory[..., -1] if takes_the_last else memory
        assert offsets(*eval(repr((layout, start)), values)) == wanted.flatten().tolist()


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        ("sum(row.relu() for row in x)", "other operators at other sizes"),
        ("(x if len(x) > 1 else y).relu()", "other operators at other sizes"),
        ("x.squeeze().relu()", "other operators at other sizes"),
        ("x * min(len(x), 5)", "computes a number from its sizes"),
    ],
)
def test_what_changes_with_the_sizes_in_other_ways_is_refused(forward, reason):
    assert reason in plan_of(problem(forward, "t, 4", "t, 4", t=(1, 4, 30))).nothing


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        ("x @ x", "no floating-point pointwise operation or reduction"),
        ("x.double().relu()", "no floating-point pointwise operation or reduction"),
        ("x.relu() if x.sum() > 0 else x", "reads a tensor's value"),
        ("h = x * 2; h[0] += 1; h", "changed through a view"),
        ("self.seen.add_(x); x * self.seen", "changes its own weights or buffers"),
        ("self.seen = self.seen + x; self.seen", "keeps state"),
        ("x.no_such_method()", "cannot be traced (AttributeError"),
    ],
)
def test_says_why_it_has_nothing(forward, reason):
    plan = plan_of(problem(forward, (4, 4), init="self.register_buffer('seen', torch.zeros(4, 4))"))
    assert reason in plan.nothing
    assert rules.ideas(plan, "", [], 3, 0) == []
    with pytest.raises(InputError, match="have nothing"):
        rules.write(plan, None, TRANSLATION_IDEA, 0, 0)


def test_a_convolutions_bias_and_what_follows_become_one_kernel():
    code = problem("self.conv(x).relu().mul(2).tanh()", (2, 3, 8, 8), init="self.conv = nn.Conv2d(3, 4, 3)")
    written = rules.write(plan_of(code), None, TRANSLATION_IDEA, 0, 0)
    assert "torch.conv2d(x, self.conv.weight, None" in written
    assert written.count("__global__") == 1


def test_repeated_layers_share_a_kernel():
    written = rules.write(plan_of(CASES["network"]), None, TRANSLATION_IDEA, 0, 0)
    assert written.count('extern "C"') < written.count("check_launch(lib.")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_starter_has_ideas_that_change_its_code_until_they_run_out(device):
    for starter in load_problems([]):
        plan, tried = rules.plan(starter, device, "train"), []
        code = rules.write(plan, None, TRANSLATION_IDEA, 0, 0)
        while offered := rules.ideas(plan, code, tried, 1, 5):
            tried.append(offered[0][0])
            child = rules.write(plan, code, tried[-1], 0, 5)
            assert child.partition("\n")[2] != code.partition("\n")[2]
            code = child
        assert 1 <= len(tried) == len(set(tried)), starter.name


def test_branches_differ_and_seeds_matter():
    plan = plan_of(problem("x.softmax(1)", (4096, 65536)))
    roots = [rules.write(plan, None, TRANSLATION_IDEA, branch, 0) for branch in range(3)]
    idea = rules.ideas(plan, roots[0], [], 1, 0)[0][0]
    children = [rules.write(plan, roots[0], idea, branch, 0) for branch in range(3)]
    assert len({code.partition("\n")[2] for code in roots + children}) == 6
    assert len({tuple(rules.ideas(plan, roots[0], [], 4, seed)) for seed in range(5)}) > 1
    with pytest.raises(InputError, match="only their own ideas"):
        rules.write(plan, roots[0], "Use tensor cores.", 0, 0)


def test_writing_needs_no_torch_and_gives_the_same_text_in_another_process():
    plan = plan_of(CASES["norms"])
    script = (
        "import pickle, sys; from kernelgrove.generate.authors import rules; plan = pickle.load(sys.stdin.buffer); "
        "print(rules.write(plan, '', rules.ideas(plan, '', [], 2, 1)[1][0], 1, 1), end=''); "
        "assert 'torch' not in sys.modules"
    )
    other = subprocess.run(
        [sys.executable, "-P", "-c", script], input=pickle.dumps(plan), capture_output=True, check=True
    )
    assert other.stdout.decode() == rules.write(plan, "", rules.ideas(plan, "", [], 2, 1)[1][0], 1, 1)
