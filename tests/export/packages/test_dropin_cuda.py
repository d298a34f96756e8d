"""What only a GPU shows of the packages: streams, devices and Triton."""

import json
import warnings

import pytest
import torch
from candidate_kit import TRITON_RELU, candidate, problem
from command_line import kernelgrove
from kernelgrove.export import package_kernels
from kernelgrove.verify import gpu_count
from kernels import get_local_kernel

pytestmark = pytest.mark.skipif(not gpu_count(), reason="needs a GPU")

KERNELS = {
    "any_stream": candidate("cuda"),
    "default_stream": candidate("cuda").replace("torch.cuda.current_stream().cuda_stream", "0"),
    "triton": TRITON_RELU,
}


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("harvest")
    rows = [
        {"name": name, "problem": problem(f"return x.relu()  # {name}", "torch.rand(1024, 4096)").code, "kernel": code}
        for name, code in KERNELS.items()
    ]
    (folder / "rows.json").write_text(json.dumps(rows))
    done = kernelgrove("import", folder / "rows.json", "--out", folder / "run", "--device=cuda", "--no-recheck")
    assert done.returncode == 0, done.stderr
    summary = package_kernels([folder / "run"], folder / "best", everything=True)
    return {best.problem: folder / "best" / best.path for best in summary.kernels}


@pytest.mark.parametrize("name", KERNELS)
def test_the_kernel_runs_where_it_was_verified_and_the_reference_elsewhere(packages, name):
    kernel = get_local_kernel(packages[name])
    model, x = kernel.ModelNew().cuda(), torch.randn(1024, 4096, device="cuda")

    def why_not(value):
        assert torch.equal(model(value), value.relu())
        return model.fallback_reason

    with torch.no_grad(), warnings.catch_warnings(action="ignore", category=kernel.KernelWarning):
        assert [why_not(x), why_not(-x)] == [None, None]
        assert why_not(x[:5]) and why_not(x.cpu())
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            reason = why_not(x)
        assert "default CUDA stream" in reason if name == "default_stream" else reason is None
        assert why_not(x) is None
