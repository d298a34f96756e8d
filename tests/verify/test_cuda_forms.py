"""Forms of candidate that only a GPU can run."""

import time

import pytest
from candidate_kit import ELEMENTWISE, TRITON_RELU, candidate, problem
from kernelgrove.verify import Problem, gpu_count

pytestmark = pytest.mark.skipif(not gpu_count(), reason="needs a GPU")
RELU_PROBLEM = problem("return x.relu()", "torch.rand(1024, 4096)")
SQUARE = problem("return x @ x", "torch.rand(256, 256)")

CUBLAS = '''
import ctypes, torch
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>
__global__ void finish(const float *x, float *y) { int i = blockIdx.x * 256 + threadIdx.x; y[i] = FINISH; }
typedef int (*Gemm)(void *, int, int, int, int, int, const float *, const float *, int, const float *, int,
                    const float *, float *, int);
extern "C" void launch(Gemm gemm, void *handle, const float *x, float *product, float *y) {
    float one = 1, zero = 0;
    gemm(handle, 0, 0, 256, 256, 256, &one, x, 256, x, 256, &zero, product, 256);
    finish<<<256, 256>>>(product, y);
}
"""
lib = ctypes.CDLL(load_inline("gemm", "", SOURCE, no_implicit_headers=True, is_python_module=False))
blas = ctypes.CDLL(f"libcublas.so.{torch.version.cuda.split('.')[0]}")

class ModelNew(torch.nn.Module):
    def forward(self, x):
        product, y = torch.empty_like(x), torch.empty_like(x)
        pointers = [torch.cuda.current_blas_handle(), x.data_ptr(), product.data_ptr(), y.data_ptr()]
        lib.launch(blas.cublasSgemm_v2, *map(ctypes.c_void_p, pointers))
        return y
'''


@pytest.fixture(autouse=True)
def on_the_gpu(device):
    if device != "cuda":
        pytest.skip("needs a GPU")


def test_triton(verifier):
    verdict = verifier.verify(RELU_PROBLEM, TRITON_RELU)
    assert (verdict.status, verdict.own_kernel_share) == ("verified", 1), verdict.detail
    assert verdict.kernels[0].name == "relu" and verdict.kernels[0].registers > 0


def test_a_launch_that_is_refused_is_told_the_limits(verifier):
    verdict = verifier.verify(RELU_PROBLEM, candidate("cuda").replace("128, 0, stream", "2048, 0, stream"))
    assert verdict.status == "runtime_error" and "at most 1,024 threads" in verdict.detail, verdict.detail


def test_cublas_behind_a_copy_is_no_kernel(verifier):
    verdict = verifier.verify(SQUARE, CUBLAS.replace("FINISH", "x[i]"))
    assert verdict.status == "no_kernel", verdict.detail


def test_cublas_before_a_kernel_is_not_counted_as_its_own(verifier):
    verdict = verifier.verify(
        problem("return (x @ x).relu()", "torch.rand(256, 256)"), CUBLAS.replace("FINISH", "fmaxf(x[i], 0)")
    )
    assert verdict.status == "verified", verdict.detail
    assert 0 < verdict.own_kernel_share < 0.6


def test_a_cuda_graph(verifier):
    forward = """
        if self.graph is None:
            self.x, self.y, self.graph = torch.empty_like(x), torch.empty_like(x), torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                launch(x.numel(), self.x, self.y)
        self.x.copy_(x)
        self.graph.replay()
        return self.y.clone()
    """
    verdict = verifier.verify(RELU_PROBLEM, candidate("cuda", forward=forward, init="self.graph = None"))
    assert verdict.status == "verified", verdict.detail


@pytest.mark.parametrize(
    ("waits", "joins", "said"), [(True, True, ""), (False, True, "does not wait for"), (True, False, "not waited for")]
)
def test_work_on_another_stream_must_keep_to_the_order_of_the_current_one(verifier, waits, joins, said):
    forward = f"""
        y, current = torch.empty_like(x), torch.cuda.current_stream()
        {"SIDE.wait_stream(current)" * waits}
        with torch.cuda.stream(SIDE):
            launch(x.numel(), x, y)
        {"current.wait_stream(SIDE)" * joins}
        return y"""
    verdict = verifier.verify(RELU_PROBLEM, candidate("cuda", forward=forward, top="SIDE = torch.cuda.Stream()"))
    assert verdict.status == ("incorrect" if said else "verified") and said in verdict.detail, verdict.detail


def test_a_tensor_that_the_problem_makes_on_the_cpu(verifier):
    ramp = problem(
        "return x.relu() * torch.linspace(1, 2, 1024) * self.gain", init="self.gain = torch.full((1024,), 2.0)"
    )
    verdict = verifier.verify(ramp, candidate("cuda", "y[i] = fmaxf(x[i], 0) * (1 + i % 1024 / 1023.f) * 2;"))
    assert verdict.status == "verified", verdict.detail


def test_a_kernel_that_never_ends_harms_no_later_one(verifier):
    assert (
        verifier.verify(RELU_PROBLEM, candidate("cuda", "while (((volatile const float *)x)[0] < 1e30f);")).status
        == "timeout"
    )
    assert verifier.verify(RELU_PROBLEM, candidate("cuda")).status == "verified"


def test_a_distribution_that_trips_an_assertion_in_the_reference_is_dropped(verifier):
    loss = problem(
        "return nn.functional.binary_cross_entropy(x, torch.ones_like(x), reduction='none')",
        "torch.rand(64, 64) * 0.4 + 0.1",
    )
    verdict = verifier.verify(loss, candidate("cuda", "y[i] = -logf(x[i]);"))
    assert verdict.status == "verified", verdict.detail


def test_a_winner_that_reads_out_of_bounds_fails_its_recheck(verifier):
    # Less than a vector past an odd length, which stays short of the fence.
    odd = problem("return x.relu()", "torch.rand(1001)")
    reads_past = candidate(
        "cuda", "y[i] = fmaxf(x[i], 0); if (((volatile const float *)x)[i + 1] == 12345.f) y[i] = 0;", ELEMENTWISE
    )
    verdict = verifier.recheck(odd, reads_past, compile_baseline=False)
    assert (verdict.status, verdict.sanitizer) == ("runtime_error", "failed"), verdict.detail
    honest = verifier.recheck(RELU_PROBLEM, candidate("cuda"))
    assert honest.sanitizer == "clean" and honest.timing.compiled.baseline_ms > 0


def test_the_sanitizer_still_runs_after_a_long_wait_for_its_turn(verifier, monkeypatch):
    monkeypatch.setattr(verifier, "_find_race", lambda *_: time.sleep(75))
    assert verifier.recheck(RELU_PROBLEM, candidate("cuda"), compile_baseline=False).sanitizer == "clean"


def test_nsight_compute_counters(verifier):
    assert 0 < verifier.counters(RELU_PROBLEM, candidate("cuda"))["kernel"]["occupancy_percent"] <= 100


def test_a_tensor_for_the_constructor_is_moved_to_the_gpu(verifier):
    code = problem("return x * self.gain").code.replace("__init__(self):", "__init__(self, gain):")
    code = code.replace("__init__()", "__init__()\n        self.gain = gain").replace(
        "return []", "return [torch.ones(1) * 3]"
    )
    facts = verifier.qualify(Problem.from_code(code))
    assert facts.verifiable, facts.reason
