"""Run a rule-written candidate in this process, CUDA ones under emulation, and compare it with a float64 reference."""

import copy
import os
import re
import subprocess
import types
from pathlib import Path
from unittest import mock

import torch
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

    with mock.patch("torch.empty", empty):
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
    """With random weights, and the problem's inputs after each change, be about as exact as PyTorch."""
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
    for change in changes:
        inputs = _floats(change, problem["get_inputs"]())
        before = copy.deepcopy(inputs)
        truth, theirs = exact(*_floats(torch.Tensor.double, inputs)), reference(*copy.deepcopy(inputs))
        ours = call_fenced(model, inputs)
        assert [leaf.dtype for leaf in tree_leaves(ours)] == [leaf.dtype for leaf in tree_leaves(theirs)]
        assert error(ours, truth) <= 1e-5 + 4 * error(theirs, truth), (error(ours, truth), error(theirs, truth))
        torch.testing.assert_close(inputs, before, rtol=0, atol=0, equal_nan=True)
        assert error(model.state_dict(), reference.state_dict()) < 1e-3


def _floats(change, inputs):
    return tree_map_only(torch.Tensor, lambda x: change(x) if x.is_floating_point() else x, inputs)
