"""Building ahead of the judge, and the shortcuts."""

import ctypes
import pickle
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from candidate_kit import H100, RELU, candidate, needs_nvcc, problem
from hypothesis import given
from hypothesis import strategies as st
from kernelgrove.verify import Builder, VerifySettings
from kernelgrove.verify.build.split import split, top_level_items
from kernelgrove.verify.toolchain import cuda_home

PROBLEM = problem("return x.relu()")


@pytest.fixture(scope="module")
def builder():
    with Builder() as shared:
        yield shared


def test_concurrent_builds_share_one_library_which_the_judge_uses(builder, verifier, device):
    code = candidate(device, f"{RELU} /* shared */ volatile const char *stamp = __TIME__; (void)stamp;")
    hardware = verifier.hardware()  # A Verifier takes one call at a time.
    with ThreadPoolExecutor() as pool:
        builds = list(pool.map(lambda _: builder.build(PROBLEM, code, hardware, verifier.settings), range(3)))
    assert len(builds[0].header_free) == 1 and builds[0].header_free == builds[1].header_free == builds[2].header_free
    assert verifier.verify(PROBLEM, code, pickle.loads(pickle.dumps(builds[0]))).status == "verified"


def test_a_compiler_error_that_the_candidate_catches_is_not_its_verdict(verifier, device):
    top = """
        try:
            load_inline("first_choice", "nonsense", no_implicit_headers=True, is_python_module=False)
        except RuntimeError:
            pass
    """
    assert verifier.verify(PROBLEM, candidate(device, top=top)).status == "verified"


def test_a_build_inside_forward_is_made_for_the_judge(verifier, device):
    code = (
        candidate(device, f"{RELU} /* late */")
        .replace("lib = ctypes", "get = lambda: ctypes")
        .replace("lib.", "get().")
    )
    verdict = verifier.verify(PROBLEM, code)
    assert verdict.status == "verified", verdict.detail


def test_a_binding_that_is_given_wrong_arguments_shows_their_kinds_and_not_their_values(verifier):
    code = """import torch
from torch.utils.cpp_extension import load_inline
module = load_inline(name="bound", cpp_sources="void f(at::Tensor x, int n) {}", functions=["f"])
class ModelNew(torch.nn.Module):
    def forward(self, x): return module.f(x, None)"""
    detail = verifier.verify(problem("return x.relu()"), code).detail
    assert re.search(r"Invoked with: <a float32 tensor of shape \(64, 1024\) on \w+>, None$", detail), detail


def test_a_slow_build_times_out(builder, verifier, device):
    hurried = VerifySettings(device=device, build_timeout_s=0.01)
    build = builder.build(PROBLEM, candidate(device, f"{RELU} /* slow */"), verifier.hardware(), hurried)
    assert build.verdict.status == "timeout"


@needs_nvcc
def test_cuda_is_compiled_with_no_gpu(builder):
    settings = VerifySettings(device="cuda")
    assert len(builder.build(PROBLEM, candidate("cuda"), H100, settings).header_free) == 1
    verdict = builder.build(PROBLEM, candidate("cuda", "y[i] = missing;"), H100, settings).verdict
    assert verdict.status == "build_error" and 'identifier "missing" is undefined' in verdict.detail
    assert builder.build(PROBLEM, candidate("cuda", "\n#include <elsewhere.h>\n"), H100, settings).verdict is None


CLASSIC = """
#include <torch/extension.h>
#define TWICE(x) \\
    (2 * (x))  // a brace in a comment: {
constexpr int BLOCK = 128;
struct Pair { float a, b; __device__ float sum() const { return a + b; } };
__device__ float scaled(float x) { return TWICE(x); }
__global__ void __launch_bounds__(BLOCK) plain(Pair pair, float* y) { *y = scaled(pair.sum()); }
template <typename T, int N> __global__ void generic(T* y) { *y = N; }
extern "C" void run(float* y) {
    plain<<<min(4, 8), BLOCK>>>(Pair{1, 2}, y);
    if (y) generic<float, 3><<<dim3(1, 2), BLOCK, 0, 0>>>(y);
}
"""


@needs_nvcc
def test_the_halves_of_a_split_source_compile_and_link_whole(tmp_path):
    halves, home = split(CLASSIC, ["-O3"]), cuda_home()
    assert "torch" not in halves.device and "scaled" not in halves.host
    (tmp_path / "host.cpp").write_text(halves.host)
    (tmp_path / "device.cu").write_text(halves.instantiating(["void generic<float, 3>(float*)", "void other<int>()"]))
    flags = ["-I.", "-shared", "-Xcompiler=-fPIC", "-static-global-template-stub=false", "-Xlinker=--no-undefined"]
    subprocess.run([home / "bin/nvcc", *flags, "host.cpp", "device.cu", "-o", "k.so"], cwd=tmp_path, check=True)
    assert ctypes.CDLL(tmp_path / "k.so").run


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        (CLASSIC.replace("<<<min(4, 8), BLOCK>>>", ""), []),
        (CLASSIC + "#ifdef __CUDACC__\n#endif", []),
        (CLASSIC.replace("torch/extension.h", "math.h"), []),
        (CLASSIC, ["-DBLOCK=3"]),
    ],
)
def test_a_source_that_would_mean_something_else_is_not_split(source, flags):
    assert split(source, flags) is None


def test_a_host_half_never_borrows_a_declaration_from_the_cpp_source():
    assert split(CLASSIC, [], '#include <vector>\nextern "C" void run(float* y);')
    assert split(CLASSIC + "void early() { late(); }\nvoid late() {}", [], "void late();") is None
    assert split(CLASSIC, [], "using namespace std;") is split(CLASSIC, [], "#define SIZE 4") is None


ITEMS = ["#pragma once", "int a[] = {1, 2};", "struct S { void f() {} } s;", "void f(int) { g(\"}\", '{'); }", "int b;"]


@given(st.lists(st.tuples(st.sampled_from(ITEMS), st.sampled_from(["\n", " // ; }\n", "\n/* { */\n"]))))
def test_top_level_items_are_found_between_comments(parts):
    assert list(top_level_items("".join(item + gap for item, gap in parts))) == [item for item, _ in parts]
