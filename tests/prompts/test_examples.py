"""What the prompts tell a model to write really builds and passes."""

import re

import pytest
from kernelgrove.generate.evaluation.evaluator import translation
from kernelgrove.prompts import PromptSettings, Renderer, load_templates
from kernelgrove.schemas import Author, Problem, Search, VerifySettings
from kernelgrove.schemas.tree import SearchTree
from kernelgrove.verify import Builder, Verifier, extract_code
from kernelgrove.verify.toolchain import cuda_home
from standins import hardware, qualification

SCALED_SUM = Problem.from_code("""
import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(1))

    def forward(self, a, b):
        return (a + b) * self.scale


def get_inputs():
    return [torch.rand(256, 256), torch.rand(256, 256)]


def get_init_inputs():
    return []
""")
HOPPER = """
#include <cuda.h>
#undef __CUDA_NO_HALF_OPERATORS__
#include <cuda_fp16.h>

__global__ void hopper(__half *x) {
    asm volatile("wgmma.fence.sync.aligned;");
    x[0] = x[1] + x[2];
}

extern "C" void *encoder() {
    void *pointer;
    cudaDriverEntryPointQueryResult result;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &pointer, 12000, cudaEnableDefault, &result);
    return pointer;
}
"""


def test_the_cpp_example_is_verified():
    with Verifier(VerifySettings(device="cpu")) as verifier:
        verdict = verifier.verify(SCALED_SUM, extract_code(load_templates()["cpp.jinja"]))
    assert verdict.status == "verified", verdict.detail


@pytest.mark.skipif(cuda_home() is None, reason="needs nvcc")
@pytest.mark.parametrize(("arch", "instruction"), [("9.0", "wgmma.fence"), ("10.0", "tcgen05.wait::ld")])
def test_the_cuda_example_builds_with_the_advice_for_its_architecture(arch, instruction):
    card = hardware().model_copy(update={"arch": arch})
    settings = PromptSettings(backend="cuda", mode="train", precision="fp32", style="guided")
    renderer = Renderer(load_templates(), settings, SCALED_SUM, qualification(SCALED_SUM), card)
    idea = translation(Search(id="s", problem_id="p", hardware="h", backend="cuda"), Author(kind="model", name="m"))
    system, _ = renderer.render(
        "translate", SearchTree(), None, idea=idea, examples=(), branch=0, failed=None, misfit=None
    )
    advice = re.search(r"`(-gencode.*?)`", system.content)[1]
    special = HOPPER.replace("wgmma.fence", instruction)
    code = extract_code(load_templates()["cuda.jinja"]).replace("<cuda_runtime.h>", "<cuda_runtime.h>" + special)
    with Builder() as builder:
        without, built = (
            builder.build(SCALED_SUM, each, card, VerifySettings(device="cuda"))
            for each in (code, code.replace('"-O3"', f'"-O3", "{advice}"'))
        )
    assert instruction.partition(".")[0] in without.verdict.detail
    assert built.verdict is None and len(built.header_free) == 1
