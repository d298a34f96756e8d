"""What only a GPU shows of the packages: streams, CUDA graphs, torch.compile, devices and Triton."""

import json

import pytest
import torch
from candidate_kit import TRITON_RELU, candidate, problem
from command_line import kernelgrove
from kernelgrove.export import package_kernels
from kernelgrove.verify import gpu_count

pytestmark = [
    pytest.mark.skipif(not gpu_count(), reason="needs a GPU"),
    pytest.mark.filterwarnings("ignore:.*running the PyTorch reference"),
]

ASKS = "torch.cuda.current_stream().cuda_stream"
GAIN = "self.gain = nn.Parameter(torch.randn(4096))"
KERNELS = {
    "any_stream": candidate("cuda"),
    "default_stream": candidate("cuda").replace(ASKS, f"0 * {ASKS}"),  # Its text asks for the stream, in vain.
    "triton": TRITON_RELU,
}
SCALED = candidate(
    "cuda",
    "y[i] = x[i] * gain[i % 4096] + 1.f;",
    "y = torch.empty_like(x)\nlaunch(x.numel(), x, self.gain, y)\nreturn y",
    "const float *x, const float *gain, float *y",
    init=GAIN,
)


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(4096))

    def forward(self, x):
        return x * self.weight + 1


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, inputs = tmp_path_factory.mktemp("harvest"), "torch.rand(1024, 4096)"
    rows = [
        {"name": name, "problem": problem(f"return x.relu()  # {name}", inputs).code, "kernel": code}
        for name, code in KERNELS.items()
    ]
    rows.append({"name": "scale", "problem": problem("return x * self.gain + 1", inputs, GAIN).code, "kernel": SCALED})
    (folder / "rows.json").write_text(json.dumps(rows))
    done = kernelgrove(
        "import", folder / "rows.json", "--out", folder / "run", "--device=cuda", "--no-compile-baseline"
    )
    assert done.returncode == 0, done.stderr
    assert len(package_kernels([folder / "run"], folder / "best", everything=True).kernels) == len(rows)
    return folder / "best"


@pytest.fixture
def kernels(folder, install):
    with torch.no_grad():
        yield install(folder)


def draw():
    return torch.randn(1024, 4096, device="cuda")


@pytest.mark.parametrize("name", KERNELS)
def test_the_kernel_runs_where_it_was_verified_and_the_reference_elsewhere(kernels, name):
    model, x = kernels.load(name).ModelNew().cuda(), draw()

    def why_not(value):
        assert torch.equal(model(value), value.relu())
        return model.fallback_reason

    assert [why_not(x), why_not(-x)] == [None, None]
    assert why_not(x[:5]) and why_not(x.cpu())
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        reason = why_not(x)
    assert "default CUDA stream" in reason if name == "default_stream" else reason is None
    assert why_not(x) is None


@pytest.mark.parametrize("warm", [True, False])
@pytest.mark.parametrize("name", KERNELS)
def test_a_cuda_graph_holds_the_kernel_or_else_the_reference(kernels, name, warm):
    model, x, graph = kernels.load(name).ModelNew().cuda(), draw(), torch.cuda.CUDAGraph()
    if warm:
        model(x)
    with torch.cuda.graph(graph):
        y = model(x)
    assert (model.fallback_reason is None) == (warm and name != "default_stream"), model.fallback_reason
    x.copy_(draw())
    graph.replay()
    assert torch.equal(y, x.relu())


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_swapped_layers_share_their_weights_and_run_under_torch_compile(kernels, mode):
    torch.compiler.reset()
    model = torch.nn.Sequential(Scale(), Scale()).cuda().eval()
    before = torch.cuda.memory_allocated()
    applied = kernels.apply(model)
    assert list(applied.swapped) == ["0", "1"], applied
    after = torch.cuda.memory_allocated()

    compiled = torch.compile(lambda x: model(x.sin()).tanh(), fullgraph=True, mode=mode)
    for step in range(5):
        x = draw()
        expected = ((x.sin() * model[0].weight + 1) * model[1].weight + 1).tanh()
        torch.testing.assert_close(compiled(x), expected, rtol=1e-4, atol=1e-4)
        if step == 3:
            model[0].weight.mul_(2)
    assert [layer.forward.dispatchers[0].objection for layer in model] == [None, None]
    assert after <= before
