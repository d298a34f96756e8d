import ctypes

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cmath>
#include <cstdint>
#include <cstring>
static inline float up(uint16_t v) { uint32_t u = (uint32_t)v << 16; float f; std::memcpy(&f, &u, 4); return f; }
static inline uint16_t down(float f) { uint32_t u; std::memcpy(&u, &f, 4); return (u + 0x7fff + ((u >> 16) & 1)) >> 16; }
extern "C" void launch(const uint16_t *x, const uint16_t *res, const uint16_t *w, uint16_t *__restrict__ out, uint16_t *__restrict__ h, long rows, long n, float eps) {

    for (long r = 0; r < rows; ++r) {
        const long o = r * n;
        float sq = 0;
        for (long i = 0; i < n; ++i) h[o + i] = down(up(x[o + i]) + up(res[o + i]));
        for (long i = 0; i < n; ++i) sq += up(h[o + i]) * up(h[o + i]);
        const float inv = 1.f / std::sqrt(sq / (n) + eps);
        for (long i = 0; i < n; ++i) out[o + i] = down(up(w[i]) * up(down(up(h[o + i]) * inv)));
    }
}
"""
lib = ctypes.CDLL(
    load_inline(
        name="add_rms",
        cpp_sources=SOURCE,
        extra_cflags=["-O3", "-march=native", "-fopenmp"],
        extra_ldflags=["-fopenmp"],
        no_implicit_headers=True,
        is_python_module=False,
    )
)
lib.launch.argtypes = [ctypes.c_void_p] * 5 + [ctypes.c_long] * 2 + [ctypes.c_float]


class ModelNew(nn.Module):
    def __init__(self, hidden, eps):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(hidden, dtype=torch.bfloat16))
        self.eps = eps

    def forward(self, x, residual):
        out, h = torch.empty_like(x), torch.empty_like(x)
        lib.launch(
            x.data_ptr(),
            residual.data_ptr(),
            self.weight.data_ptr(),
            out.data_ptr(),
            h.data_ptr(),
            x.numel() // x.shape[-1],
            x.shape[-1],
            1e-12,
        )
        return out, h
