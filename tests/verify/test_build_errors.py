"""Which compile errors are final at the first try, and the size of the cache."""

import os
import shutil
import subprocess
import time

import pytest
from candidate_kit import needs_nvcc, problem
from kernelgrove.schemas import InputError
from kernelgrove.verify.build.blame import is_own_error
from kernelgrove.verify.build.extension import Extension
from kernelgrove.verify.build.pruning import BUILDS, HEADERS, cache_limit_bytes, mark_used, prune
from kernelgrove.verify.toolchain import cuda_home


def is_final(folder, file, compiled, route, left_out="", its_flags=(), our_flags=()):
    """The real compiler reads `compiled`. The candidate wrote `left_out` too, and a header was left out as well."""
    (folder / "headers").mkdir()
    (folder / "headers/extra.h").write_text("#define FROM_A_HEADER 1\nint overloaded(int);\n")
    (folder / file).write_text(compiled)
    compiler = [cuda_home() / "bin/nvcc", "-c"] if file == "cuda.cu" else [shutil.which("c++"), "-fsyntax-only"]
    command = [*compiler, *its_flags, *our_flags, folder / file]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode
    sources = [left_out, compiled]
    extension = Extension(
        name="e", cpp_sources=sources, cuda_sources=sources, functions=["bound"], extra_cflags=its_flags
    )
    return is_own_error(f"FAILED: x.o\nthe command\n{done.stderr}", extension, route, [str(folder / "headers")])


@needs_nvcc
@pytest.mark.parametrize(
    ("body", "route", "left_out", "final"),
    [
        ("*y = invented(1);", "split", "", True),
        ("int *wrong = y;", "split", "", True),
        ("__shared__ float big[1 << 20]; big[n] = 1; __syncthreads(); *y = big[2];", "split", "", True),
        ("*y = FROM_A_HEADER; int *wrong = y;", "split", "", False),
        ("*y = table[0];", "split", "static float table[2] = {1, 2};", False),
        ("*y = blockIdx.w;", "split", "", True),
        ("*y = later(); }\n__device__ float later() { return 1;", "slim", "", True),
        ("*y = later(); }\n__device__ float later() { return 1;", "split", "", False),
        ("}\n__device__ int helper(int n) { return n; }\nint f() { return helper(1);", "slim", "", True),
        ("}\n__device__ int overloaded(long n) { return n; }\nint f() { return overloaded(1);", "slim", "", False),
        ("*y = 1 }", "slim", "", True),
        ("*y = 1 }", "split", "", False),
        ("*y = std::vector<int>::npos;", "slim", "", False),
    ],
)
def test_a_cuda_error_is_final_only_if_no_shortcut_can_have_caused_it(tmp_path, body, route, left_out, final):
    kernel = f"__global__ void k(float *y, int n) {{\n{body}\n}}\n"
    assert is_final(tmp_path, "cuda.cu", kernel, route, left_out) is final


@pytest.mark.parametrize(
    ("source", "final"),
    [
        ("void f() { (void)bound; }", True),
        ("void f() { { int row = 0; } row = 1; }", True),
        ("void f() {} void f() {}", True),
        ("namespace at { class Tensor {}; } void f(at::Tensor x) { x.contigous(); }", True),
        ("#define PYBIND11_MODULE void PyInit_e() {}\nPYBIND11_MODULE\nPYBIND11_MODULE", True),
        ("int f() { return FROM_A_HEADER; }", False),
        ("namespace torch {} void f() { torch::nn::functional::relu(); }", False),
        ("namespace torch {} using namespace torch; int f() { return kPasted; }", False),
    ],
)
def test_a_cpp_error_is_final_only_if_no_header_can_mend_it(tmp_path, source, final):
    assert is_final(tmp_path, "main.cpp", source, "precompiled") is final


@pytest.mark.parametrize("file", ["main.cpp", pytest.param("cuda.cu", marks=needs_nvcc)])
@pytest.mark.parametrize("whose", ["its_flags", "our_flags"])
def test_an_unknown_flag_is_final_if_the_candidate_gave_it(tmp_path, file, whose):
    assert is_final(tmp_path, file, "", "split", **{whose: ["--invented"]}) is (whose == "its_flags")


def test_a_standard_too_old_for_pytorch_is_named_as_the_cause(verifier, device):
    code = """import torch
from torch.utils.cpp_extension import load_inline
load_inline(name="old", cpp_sources="void f() {}", functions=["f"], extra_cflags=["-std=c++14"])
class ModelNew(torch.nn.Module): pass"""
    verdict = verifier.verify(problem("return x.relu()"), code)
    assert verdict.status == "build_error" and "or later compatible compiler" in verdict.detail, verdict.detail


def test_the_cache_loses_what_was_used_longest_ago_and_nothing_in_use(tmp_path):
    def entry(name, hours_ago):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes(10_000))
        for path in (tmp_path / name, (tmp_path / name).parent):
            os.utime(path, (time.time() - 3600 * hours_ago,) * 2)
        return tmp_path / name

    names = [f"{BUILDS}/aa/reused", f"{HEADERS}/flags/h.gch", f"{BUILDS}/aa/old", f"{BUILDS}/bb/recent"]
    files = [entry(name, 4 - index) for index, name in enumerate(names)]
    mark_used(files[0])
    prune(tmp_path, 25_000)
    assert [file.exists() for file in files] == [True, False, False, True]
    (tmp_path / "pruned").unlink()
    prune(tmp_path, 0)
    assert [file.exists() for file in files] == [True, False, False, False]


@pytest.mark.parametrize("written", ["ten", "-1", "nan"])
def test_a_cache_size_that_is_no_size_is_named(monkeypatch, written):
    monkeypatch.setenv("KERNELGROVE_CACHE_GB", written)
    with pytest.raises(InputError, match="KERNELGROVE_CACHE_GB"):
        cache_limit_bytes()
