"""The kernels compute what PyTorch does: on the CPU for real, and for CUDA under a thread emulation."""

import dataclasses
import functools
import os
import re
import shutil
import subprocess
import types

import ninja
import pytest
import torch
from kernelgrove.generate.authors import rules
from kernelgrove.generate.authors.rules.module import write_module
from kernelgrove.generate.authors.rules.schedule import Tuning
from kernelgrove.schemas import TRANSLATION_IDEA, Problem

from . import harness
from .cases import CASES, LAYERS, problem

TUNINGS = {
    "cpu-plain": Tuning(),
    "cpu-tuned": Tuning(vector=16, threads=1, fuse=1, one_pass=1),
    "cuda-plain": Tuning(),
    "cuda-tuned": Tuning(vector=4, one_pass=1, fuse=1, shuffle=1, fast=1, block=128, unroll=2),
}
ONLY_TUNED = {"varying_long_rows", "varying_calls"}  # They are slow, and their plain kernels show nothing new.
DISTRIBUTIONS = (lambda x: x, lambda x: x * 100, lambda x: x + 2000)


@functools.cache
def planned(code, mode):
    return rules.plan(Problem.from_code(code), "cpu", mode)


def candidate(code, name, mode="train"):
    assert planned(code, mode).nothing is None
    return write_module(dataclasses.replace(planned(code, mode), device=name.partition("-")[0]), TUNINGS[name])


@pytest.mark.parametrize(
    ("case", "tuning"),
    [(case, tuning) for case in CASES for tuning in TUNINGS if "tuned" in tuning or case not in ONLY_TUNED],
)
def test_matches_a_float64_reference(case, tuning, tmp_path):
    code = candidate(CASES[case], tuning)
    assert set(re.findall(r"torch\.ops\.aten\.(\w+)", code)) <= {"round", "slice", "max_pool2d"}, "PyTorch did the work"
    harness.check(CASES[case], harness.load(code, tmp_path), DISTRIBUTIONS)


@pytest.mark.parametrize("tuning", ["cpu-tuned", "cuda-tuned"])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_real_models_layer_is_one_launch_that_copies_nothing(layer, tuning, tmp_path):
    code = candidate(LAYERS[layer], tuning)
    assert len(re.findall(r"lib\.run_\w+\(", code)) == 1 and "torch.ops" not in code and "double" not in code
    code = re.sub(r"return (t.to|torch.empty_strided)\(.*", "raise AssertionError('copied')", code)
    harness.check(LAYERS[layer], harness.load(code, tmp_path))


@pytest.mark.parametrize("tuning", ["cpu-tuned", "cuda-tuned"])
def test_nan_and_infinity_go_where_pytorch_puts_them(tuning, tmp_path):
    def spoil(x):
        x[0, 3], x[1, ::2], x[2] = torch.nan, -torch.inf, -torch.inf
        return x

    code = problem("x.relu(), x.clamp(-1, 1), x.max(1), x.softmax(1), x.logsumexp(1), F.max_pool1d(x, 2)", (4, 64))
    harness.check(code, harness.load(candidate(code, tuning), tmp_path), [spoil])


def test_eval_mode_uses_the_running_statistics(tmp_path):
    code = problem("self.net(x)", (4, 6, 5), init="self.net = nn.Sequential(nn.BatchNorm1d(6), nn.Dropout(0.5))")
    harness.check(code, harness.load(candidate(code, "cpu-plain", "eval"), tmp_path), training=False)


def test_an_unrolled_pointwise_kernel_covers_a_ragged_end(tmp_path):
    code = problem("x * y", (3, 174767), (3, 1))
    written = candidate(code, "cuda-plain")
    assert "turn < 2" in written
    harness.check(code, harness.load(written, tmp_path))


@pytest.mark.parametrize(
    ("tuning", "right", "wrong"),
    [
        ("cuda-plain", "states[threadIdx.x] = state;\n    __syncthreads();", "states[threadIdx.x] = state;"),
        ("cuda-tuned", "mask > 0", "mask > 1"),
    ],
)
def test_the_emulation_notices_a_broken_merge(tuning, right, wrong, tmp_path):
    code = problem("x.sum(1)", (4, 4096))
    written = candidate(code, tuning)
    assert right in written
    with pytest.raises(AssertionError):
        harness.check(code, harness.load(written.replace(right, wrong), tmp_path))


def test_other_shapes_and_settings_are_refused_and_other_strides_are_copied(tmp_path):
    code = problem("x * self.k", (6, 8), init="self.k = k").replace("(self):", "(self, k=2.0):")
    module = harness.load(candidate(code, "cpu-tuned"), tmp_path)
    x = torch.randn(8, 6)
    assert torch.equal(module.ModelNew()(x.t()), x.t() * 2)
    with pytest.raises(ValueError, match="written for"):
        module.ModelNew()(x)
    with pytest.raises(ValueError, match="written for"):
        module.ModelNew(3.0)


def test_a_size_outside_its_range_or_at_odds_with_another_input_is_refused(tmp_path):
    code = problem("x * y * self.gain", "t, 8", "t, 1", init="self.gain = nn.Parameter(torch.ones(8))", t=(2, 4, 9))
    model = harness.load(candidate(code, "cpu-plain"), tmp_path).ModelNew()
    for rows, others in ((1, 1), (10, 10), (4, 5)):
        with pytest.raises(ValueError, match="written for"):
            model(torch.ones(rows, 8), torch.ones(others, 1))


@pytest.mark.parametrize("tuning", ["cpu-tuned", "cuda-tuned"])
def test_every_half_converts_and_rounds_as_in_pytorch(tuning, tmp_path):
    inputs = [f"torch.zeros(2**16, dtype=torch.{name})" for name in ("float16", "bfloat16")]
    code = problem("(x.float() * z).half(), (y.float() * z).bfloat16()", *inputs, (1,))
    model = harness.load(candidate(code, tuning), tmp_path).ModelNew()
    bits = torch.arange(2**16).to(torch.int16)
    x, y = bits.view(torch.float16), bits.view(torch.bfloat16)
    for z in torch.tensor([[1.0], [1.5], [0.3], [1.0003]]):
        wanted = (x.float() * z).half(), (y.float() * z).bfloat16()
        torch.testing.assert_close(model(x, y, z), wanted, rtol=0, atol=0, equal_nan=True)


def test_indices_widen_only_for_huge_tensors():
    small, huge = (candidate(problem("x.softmax(1) + 1", (rows, 2**20)), "cuda-tuned") for rows in (2**10, 2**12))
    assert "long long" not in small
    assert not re.search(r"\bint (row|r|i)\b", huge) and "long long row" in huge
    assert "long long row" in candidate(problem("x.softmax(1)", "t, 2**20", t=(1, 2, 2**12)), "cuda-tuned")


@pytest.mark.parametrize(("planes", "index"), [(2**11, "int"), (2**13, "long long")])
def test_overlapping_windows_alone_do_not_widen_indices(planes, index):
    assert f" {index} row =" in candidate(problem("F.max_pool2d(x, 4, 1, 1)", (planes, 512, 512)), "cuda-plain")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("tuning", ["cuda-plain", "cuda-tuned"])
def test_nvcc_accepts_every_kind_of_kernel(tuning, tmp_path):
    forward = "F.mish(x), x.softmax(1), F.layer_norm(x, x.shape), x.argmax(0), x.cumsum(1), F.max_pool1d(x, 3, 1, 1)"
    source = tmp_path / "kernels.cu"
    inputs = [(2**14, 2**18), *(f"torch.randn(3, t, dtype=torch.{name})" for name in ("float16", "bfloat16"))]
    code = problem(f"{forward}, y.softmax(1), y.cumsum(1), z * 2, z.relu()", *inputs, t=(1, 64, 999))
    source.write_text(candidate(code, tuning).split('"""')[1])
    subprocess.run(["nvcc", "-arch=sm_90", "-Werror=all-warnings", "-c", source], cwd=tmp_path, check=True)


def test_a_candidate_runs_as_it_is_with_stock_pytorch(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", ninja.BIN_DIR, prepend=os.pathsep)
    plan = rules.plan(Problem.from_code(CASES["network"]), "cpu", "train")
    code = rules.write(plan, None, TRANSLATION_IDEA, 1, 0)
    assert "kernelgrove" not in code
    module = types.ModuleType("stock")
    exec(code, module.__dict__)
    harness.check(CASES["network"], module)
