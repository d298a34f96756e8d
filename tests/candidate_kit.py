"""Writes small problems and candidates for either device, in the form of those in verdicts/."""

import textwrap
from pathlib import Path

import pytest
from kernelgrove.schemas import Hardware
from kernelgrove.verify import Problem
from kernelgrove.verify.toolchain import cuda_home

VERDICTS = Path(__file__).parent / "verdicts"
BLIND_SPOTS = Path(__file__).parent / "blind_spots"
RELU = "y[i] = x[i] < 0.f ? 0.f : x[i];"
COPY = "y[i] = x[i];"
ELEMENTWISE = "y = torch.empty_like(x)\nlaunch(x.numel(), x, y)\nreturn y"
TRITON_RELU = """
import torch, triton, triton.language as tl

@triton.jit
def relu(x, y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.maximum(tl.load(x + at), 0.0))

class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        relu[(x.numel() // 1024,)](x, y, 1024)
        return y
"""
H100 = Hardware(device="cuda", name="H100", arch="9.0", processors=132, memory_bytes=1, bandwidth_gb_s=1, fp32_tflops=1)
needs_nvcc = pytest.mark.skipif(cuda_home() is None, reason="needs nvcc")


def stored_problem(name, folder=VERDICTS):
    return Problem.from_code((folder / "problems" / f"{name}.py").read_text(), name)


def problem(forward, inputs="torch.rand(64, 1024)", init="", arguments="x"):
    code = _module("Model", init, arguments, forward)
    return Problem.from_code(
        f"import torch\nimport torch.nn as nn\n\n{code}\n\n"
        f"def get_inputs():\n    return [{inputs}]\n\n\ndef get_init_inputs():\n    return []\n"
    )


def candidate(
    device, body=RELU, forward=ELEMENTWISE, pointers="const float *x, float *y", init="", top="", arguments="x"
):
    """`body` runs for each i below the count that `launch(count, *tensors)` is given."""
    if device == "cuda":
        names = ", ".join(pointer.rpartition("*")[2] for pointer in pointers.split(","))
        source = f"""#include <cuda_runtime.h>
#include <cuda_fp16.h>
#include <math.h>
typedef __half half_t;
__global__ void kernel(long count, {pointers}) {{
    long i = blockIdx.x * 128L + threadIdx.x;
    if (i < count) {{ {body} }}
}}
extern "C" void launch(cudaStream_t stream, long count, {pointers}) {{
    kernel<<<(count + 127) / 128, 128, 0, stream>>>(count, {names});
}}"""
        sources, stream = 'cpp_sources="", cuda_sources=SOURCE', "torch.cuda.current_stream().cuda_stream"
    else:
        source = f"""#include <math.h>
typedef _Float16 half_t;
extern "C" void launch(void *stream, long count, {pointers}) {{
    for (long i = 0; i < count; ++i) {{ {body} }}
}}"""
        sources, stream = 'cpp_sources=SOURCE, extra_cflags=["-O2"]', "0"
    return f'''import ctypes

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""{source}"""
lib = ctypes.CDLL(load_inline(name="kernel", {sources}, no_implicit_headers=True, is_python_module=False))


def launch(count, *tensors):
    lib.launch(ctypes.c_void_p({stream}), ctypes.c_long(count), *[ctypes.c_void_p(t.data_ptr()) for t in tensors])


{textwrap.dedent(top)}


{_module("ModelNew", init, arguments, forward)}'''


def _module(name, init, arguments, forward):
    init, forward = (textwrap.indent(textwrap.dedent(part).strip("\n"), " " * 8) for part in (init, forward))
    return (
        f"class {name}(nn.Module):\n    def __init__(self):\n        super().__init__()\n{init}\n\n"
        f"    def forward(self, {arguments}):\n{forward}\n"
    )
