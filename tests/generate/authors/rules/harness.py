"""Run a rule-written candidate in this process, CUDA ones under emulation, and compare it with a float64 reference."""

import copy
import os
import random
import re
import subprocess
import types
from pathlib import Path
from unittest import mock

import torch
from kernelgrove.schemas.varying import varying_sizes
from torch.utils._pytree import tree_leaves, tree_map_only

EMULATION = [f"-I{Path(__file__).parent / 'emulation'}", "-O1", "-U_FORTIFY_SOURCE", "-fno-strict-aliasing"]
EMULATION += ["-fsanitize=alignment,signed-integer-overflow,bounds", "-fsanitize-undefined-trap-on-error"]
MARGIN = 64


def load(code, folder):
    """The candidate's module. Its library is built by one compiler call, without ninja."""

    def load_inline(name, cpp_sources, cuda_sources="", extra_cflags=(), **_):
        launch = r"emulation::launch(\2, BLOCK, [=] { \1(\3); });"
        emulated = re.sub(r"(\w+)<<<(.*), BLOCK, 0, stream>>>\((.*)\);", launch, cuda_sources)
        library = Path(folder) / f"{name}.so"
        command = [os.environ.get("CXX", "c++"), "-std=c++17", "-shared", "-fPIC", "-x", "c++", "-", "-o", library]
        flags = EMULATION if cuda_sources else extra_cflags
        subprocess.run([*command, *flags], input=cpp_sources + emulated, text=True, check=True)
        return str(library)

    code = code.replace("from torch.utils.cpp_extension import load_inline\n", "")
    code = code.replace("torch.cuda.current_stream().cuda_stream", "0").replace(', "cuda"])', ', "cpu"])')
    code = re.sub(r"torch._C._cuda_getCurrentRawStream\(.*\)", "0", code).replace("t.is_cuda", "t.is_cpu")
    module = types.ModuleType("candidate")
    module.load_inline = load_inline
    exec(code, module.__dict__)
    return module


def call_fenced(model, inputs):
    """Every tensor that the model allocates starts as NaN, between margins that must stay untouched."""
    arenas = []

    def empty(shape, dtype, device):
        size = torch.Size(shape if isinstance(shape, tuple) else [shape]).numel() * dtype.itemsize
        arenas.append(torch.full((size + 2 * MARGIN,), 255, dtype=torch.uint8, device=device))
        return arenas[-1][MARGIN:-MARGIN].view(dtype).view(shape)

    def empty_strided(shape, strides, dtype, device):
        return empty(tuple(shape), dtype, device).as_strided(shape, strides)

    def empty_like(other):
        return empty_strided(other.shape, other.stride(), other.dtype, other.device)

    with mock.patch.multiple(torch, empty=empty, empty_strided=empty_strided, empty_like=empty_like):
        result = model(*inputs)
    assert all(arena[:MARGIN].eq(255).all() and arena[-MARGIN:].eq(255).all() for arena in arenas)
    return result


def error(found, truth):
    """The worst element's error, relative to its size plus the output's RMS."""
    worst = 0.0
    for ours, exact in zip(tree_leaves(found), tree_leaves(truth), strict=True):
        assert ours.shape == exact.shape
        ours, exact = ours.double(), exact.double()
        finite = exact.isfinite()
        torch.testing.assert_close(ours[~finite], exact[~finite], equal_nan=True)
        ours, exact = ours[finite], exact[finite]
        if exact.numel():
            errors = (ours - exact).abs() / (exact.abs() + exact.square().mean().sqrt() + 1e-30)
            worst = max(worst, errors.nan_to_num(torch.inf).max().item())
    return worst


@torch.no_grad()
def check(problem_code, candidate, changes=(lambda x: x,), training=True):
    """With random weights, and the problem's inputs after each change and at many sizes, be as exact as PyTorch."""
    problem = {}
    exec(problem_code, problem)
    torch.manual_seed(0)
    reference = problem["Model"](*problem["get_init_inputs"]()).train(training)
    for tensor in reference.state_dict().values():
        if tensor.is_floating_point():
            tensor.mul_(torch.rand_like(tensor) + 0.5).add_(torch.rand_like(tensor) * 0.02)
    model = candidate.ModelNew(*problem["get_init_inputs"]()).train(training)
    model.load_state_dict(reference.state_dict())
    exact = copy.deepcopy(reference).double()
    trials = [(change, {}) for change in changes] + [(changes[0], sizes) for sizes in _other_sizes(problem_code)]
    for change, sizes in trials:
        inputs = _floats(change, problem["get_inputs"](**sizes))
        before = copy.deepcopy(inputs)
        truth, theirs = exact(*_floats(torch.Tensor.double, inputs)), reference(*copy.deepcopy(inputs))
        ours = call_fenced(model, inputs)
        assert [leaf.dtype for leaf in tree_leaves(ours)] == [leaf.dtype for leaf in tree_leaves(theirs)]
        for one, their_one, true_one in zip(*map(tree_leaves, (ours, theirs, truth)), strict=True):
            rounding = torch.finfo(one.dtype).eps if one.dtype in (torch.float16, torch.bfloat16) else 1e-5
            allowed = rounding + 4 * error(*((their_one, true_one) if rounding > 1e-5 else (theirs, truth)))
            assert error(one, true_one) <= allowed, (sizes, error(one, true_one), allowed)
        torch.testing.assert_close(inputs, before, rtol=0, atol=0, equal_nan=True)
        assert error(model.state_dict(), reference.state_dict()) < (1e-2 if "float16" in problem_code else 1e-3)


def _other_sizes(code):
    """Both ends, and sizes in between that the rules did not trace: odd ones, and multiples of a vector's width."""
    ranges, dice = varying_sizes(code), random.Random(1)
    if ranges:
        yield from ({name: ends[end] for name, ends in ranges.items()} for end in (0, 1))
        for rounded in (lambda n: n | 1, lambda n: n | 1, lambda n: n // 8 * 8, lambda n: n):
            yield {
                name: min(high, max(low, rounded(dice.randint(low, high)))) for name, (low, high, _) in ranges.items()
            }


def _floats(change, inputs):
    return tree_map_only(torch.Tensor, lambda x: change(x) if x.is_floating_point() else x, inputs)
