"""Right CUDA candidates for the throughput benchmark: the rules' kernels, or plain ones for a lone product."""

import itertools

import torch
from kernelgrove.generate.authors import rules
from kernelgrove.schemas import TRANSLATION_IDEA, Problem

LOAD = '''
import ctypes
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>
{source}
"""
lib = ctypes.CDLL(
    load_inline(name="plain", cpp_sources="", cuda_sources=SOURCE, no_implicit_headers=True, is_python_module=False)
)


def launch(kernel, *tensors):
    kernel(None, *[ctypes.c_void_p(t.data_ptr()) for t in tensors])


class ModelNew(Model):
    def forward(self, x, *others):
        y = x.new_empty({shape})
        launch(lib.run_plain, x, {weights}.contiguous(), y)
        return y
'''
# A thread owns one output position and a group of channels. A matrix product is the case of one tap.
KERNEL = """
__global__ void plain(const float* __restrict__ x, const float* __restrict__ w, float* __restrict__ y) {{
    const long at = (long)blockIdx.x * {block} + threadIdx.x;
    if (at >= {n}L * {od} * {oh} * {ow}) return;
    const int c = at % {ow}, b = at / {ow} % {oh}, a = at / ({ow} * {oh}) % {od}, n = at / ({ow} * {oh} * {od});
    float sum[{group}] = {{}};
    for (int in = 0; in < {channels}; ++in)
        for (int i = 0; i < {kd}; ++i)
            for (int j = 0; j < {kh}; ++j)
                for (int k = 0; k < {kw}; ++k) {{
                    const unsigned d = a + i * {dd} - {pd}, h = b + j * {dh} - {ph}, e = c + k * {dw} - {pw};
                    if (d >= {d} || h >= {h} || e >= {w}) continue;
                    const float value = x[((((long)n * {channels} + in) * {d} + d) * {h} + h) * {w} + e];
                    const int tap = ((in * {kd} + i) * {kh} + j) * {kw} + k;
                    const float4* row = (const float4*)(w + tap * {outputs} + blockIdx.y * {group});
                    #pragma unroll
                    for (int o = 0; o < {group}; o += 4) {{
                        const float4 v = row[o / 4];
                        sum[o] += value * v.x, sum[o + 1] += value * v.y;
                        sum[o + 2] += value * v.z, sum[o + 3] += value * v.w;
                    }}
                }}
    #pragma unroll
    for (int o = 0; o < {group}; ++o)
        y[((((long)n * {outputs} + blockIdx.y * {group} + o) * {od} + a) * {oh} + b) * {ow} + c] = sum[o];
}}

extern "C" int run_plain(cudaStream_t stream, const float* x, const float* w, float* y) {{
    const dim3 grid(({n}L * {od} * {oh} * {ow} + {block} - 1) / {block}, {outputs} / {group});
    plain<<<grid, {block}, 0, stream>>>(x, w, y);
    return cudaGetLastError();
}}
"""


def header_free(problem: Problem, count: int) -> list[str]:
    """No two share a build."""
    plan = rules.plan(problem, "cuda")
    if plan.nothing:
        found = [_plain(problem, block) for block in (128, 256, 192, 64)]
    else:
        first = rules.write(plan, None, TRANSLATION_IDEA, 0, 0)
        found = [first, *(rules.write(plan, first, idea, 0, 0) for idea, _ in rules.ideas(plan, first, (), count, 0))]
    return [
        code.replace('SOURCE = r"""', f'SOURCE = r"""// candidate {index} of {problem.id}', 1)
        for index, code in zip(range(count), itertools.cycle(found))
    ]


def _plain(problem: Problem, block: int) -> str:
    """For a matrix product, or one convolution of stride 1 without bias."""
    names: dict = {}
    exec(problem.code, names)
    with torch.device("meta"):
        model, inputs = names["Model"](*names["get_init_inputs"]()), names["get_inputs"]()
        x, y = inputs[0], model(*inputs)
    name, conv = next(model.named_children(), (None, None))
    if conv is None:
        weights, channels, outputs, n = "others[0]", x.shape[-1], y.shape[-1], x.numel() // x.shape[-1]
        sizes = {"": (), "o": (), "k": (), "d": (), "p": ()}
    else:
        axes, padding = tuple(range(2, x.dim())), conv.padding
        weights, channels, outputs, n = f"self.{name}.weight", x.shape[1], y.shape[1], x.shape[0]
        if conv.transposed:
            weights += f".flip{axes}.transpose(0, 1)"
            padding = tuple(size - 1 - pad for size, pad in zip(conv.kernel_size, padding, strict=True))
        weights += ".movedim(0, -1)"
        sizes = {"": x.shape[2:], "o": y.shape[2:], "k": conv.kernel_size, "d": conv.dilation, "p": padding}
    fields = {
        prefix + axis: size
        for prefix, values in sizes.items()
        for axis, size in zip("dhw", (int(prefix != "p"),) * (3 - len(values)) + tuple(values), strict=True)
    }
    group = next(size for size in (32, 24, 16, 8, 4) if outputs % size == 0)
    source = KERNEL.format(block=block, n=n, channels=channels, outputs=outputs, group=group, **fields)
    return problem.code + LOAD.format(source=source, shape=tuple(y.shape), weights=weights)
