"""Model-written kernels for half-precision problems, each for both devices. One thread does one row."""

import textwrap

from kernelgrove.schemas import Device, Problem

_CONVERSIONS = {
    ("cpu", "float16"): "typedef _Float16 narrow;\n#define UP(v) ((float)(v))\n#define DOWN(v) ((narrow)(v))",
    ("cpu", "bfloat16"): "typedef unsigned short narrow;\n"
    "#define UP(v) __builtin_bit_cast(float, (unsigned)(v) << 16)\n"
    "#define BITS(v) __builtin_bit_cast(unsigned, (float)(v))\n"
    "#define DOWN(v) ({ unsigned u = BITS(v); (narrow)(isnan(v) ? 0x7fc0 : (u + 0x7fff + (u >> 16 & 1)) >> 16); })",
    (
        "cuda",
        "float16",
    ): "#include <cuda_fp16.h>\ntypedef __half narrow;\n#define UP __half2float\n#define DOWN __float2half",
    ("cuda", "bfloat16"): "#include <cuda_bf16.h>\ntypedef __nv_bfloat16 narrow;\n"
    "#define UP __bfloat162float\n#define DOWN __float2bfloat16",
}
_LAUNCH = {
    "cpu": 'extern "C" void launch(long rows, PARAMETERS) { for (long r = 0; r != rows; ++r) row(r, x, w, b, y); }',
    "cuda": "__global__ void kernel(PARAMETERS) { row(blockIdx.x, x, w, b, y); } "
    'extern "C" void launch(long rows, PARAMETERS) { kernel<<<rows, 1>>>(x, w, b, y); }',
}
_PARAMETERS = "const narrow *x, const narrow *w, const narrow *b, narrow *y"

# For each: the layer, the forward pass over x of shape (96, 384), the output's width, and one row in C.
_KERNELS = {
    "layer_norm": (
        "nn.LayerNorm(384)",
        "self.layer(x)",
        384,
        """
        float mean = 0.f, squares = 0.f;
        for (int i = 0; i < 384; ++i) mean += UP(x[r * 384 + i]);
        mean = mean / 384;
        for (int i = 0; i < 384; ++i) {
            float centred = UP(x[r * 384 + i]) - mean;
            squares += centred * centred;
        }
        float scale = 1.f / sqrtf(squares / 384 + 1e-5f);
        for (int i = 0; i < 384; ++i) y[r * 384 + i] = DOWN((UP(x[r * 384 + i]) - mean) * scale * UP(w[i]) + UP(b[i]));
        """,
    ),
    "softmax": (
        "nn.LayerNorm(384)",
        "(x * 0.5).softmax(1)",
        384,
        """
        float top = -INFINITY, sum = 0.f;
        for (int i = 0; i < 384; ++i) top = fmaxf(top, UP(x[r * 384 + i]) * 0.5f);
        for (int i = 0; i < 384; ++i) sum += expf(UP(x[r * 384 + i]) * 0.5f - top);
        for (int i = 0; i < 384; ++i) y[r * 384 + i] = DOWN(expf(UP(x[r * 384 + i]) * 0.5f - top) / sum);
        """,
    ),
    "swiglu": (
        "nn.Linear(384, 64)",
        "F.silu(self.layer(x)[:, :32]) * self.layer(x)[:, 32:]",
        32,
        """
        for (int j = 0; j < 32; ++j) {
            float gate = UP(b[j]), value = UP(b[j + 32]);
            for (int i = 0; i < 384; ++i) {
                gate += UP(x[r * 384 + i]) * UP(w[j * 384 + i]);
                value += UP(x[r * 384 + i]) * UP(w[(j + 32) * 384 + i]);
            }
            y[r * 32 + j] = DOWN(gate / (1.f + expf(-gate)) * value);
        }
        """,
    ),
    "smooth_and_pool": (
        "nn.Conv1d(1, 1, 3)",
        "F.max_pool1d(F.leaky_relu(self.layer(x[:, None]), 0.2), 2)[:, 0]",
        191,
        """
        for (int j = 0; j < 191; ++j) {
            float top = -INFINITY;
            for (int p = 0; p < 2; ++p) {
                float sum = UP(b[0]);
                for (int k = 0; k < 3; ++k) sum += UP(x[r * 384 + j * 2 + p + k]) * UP(w[k]);
                top = fmaxf(top, sum > 0.f ? sum : sum * 0.2f);
            }
            y[r * 191 + j] = DOWN(top);
        }
        """,
    ),
}
_MODULE = """
class {name}(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = {layer}.to(torch.{dtype})

    def forward(self, x):
        {forward}
"""
_IMPORTS = "import ctypes\nimport torch\nimport torch.nn as nn\nimport torch.nn.functional as F\n"


def half_kernels(device: Device) -> dict[str, tuple[Problem, str]]:
    kernels = {}
    for name, (layer, forward, width, row) in _KERNELS.items():
        for dtype in ("float16", "bfloat16"):
            problem = _IMPORTS + _MODULE.format(name="Model", layer=layer, dtype=dtype, forward=f"return {forward}")
            problem += f"\nget_init_inputs = list\nget_inputs = lambda: [torch.randn(96, 384).to(torch.{dtype})]\n"
            source = (
                f"#include <math.h>\n{_CONVERSIONS[device, dtype]}\n"
                f"{'__device__' * (device == 'cuda')} void row(long r, PARAMETERS) {{{textwrap.dedent(row)}}}\n"
                f"{_LAUNCH[device]}"
            ).replace("PARAMETERS", _PARAMETERS)
            sources = '"", SOURCE' if device == "cuda" else 'SOURCE, extra_cflags=["-O1"]'
            call = (
                f"y = x.new_empty(96, {width})\n        tensors = x, self.layer.weight, self.layer.bias, y\n"
                "        lib.launch(ctypes.c_long(96), *[ctypes.c_void_p(t.data_ptr()) for t in tensors])\n"
                "        return y"
            )
            kernels[f"{name}_{dtype}"] = (
                Problem.from_code(problem),
                f'{_IMPORTS}from torch.utils.cpp_extension import load_inline\n\nSOURCE = r"""\n{source}"""\n'
                f'lib = ctypes.CDLL(load_inline("k", {sources}, no_implicit_headers=True, is_python_module=False))\n'
                + _MODULE.format(name="ModelNew", layer=layer, dtype=dtype, forward=call),
            )
    return kernels
