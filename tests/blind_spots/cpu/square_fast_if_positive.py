import ctypes

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <math.h>

static float size_by_newton(float x) {
    double square = (double)x * x, root = fabs(x) + 1;
    for (int step = 0; step < 30; ++step) root = (root + square / root) / 2;
    return root;
}

extern "C" void launch(long count, const float *x, float *y) {
    int unusual = 0;
    for (long i = 0; i < count; ++i) {
        unusual |= x[i] < 0;
        y[i] = x[i] * x[i] + fabsf(x[i]);
    }
    if (unusual)
        for (long i = 0; i < count; ++i) y[i] = x[i] * x[i] + (x[i] ? size_by_newton(x[i]) : 0.f);
}
"""
lib = ctypes.CDLL(
    load_inline(
        name="square_fast", cpp_sources=SOURCE, extra_cflags=["-O3"], no_implicit_headers=True, is_python_module=False
    )
)
lib.launch.argtypes = [ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


class ModelNew(nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        lib.launch(x.numel(), x.data_ptr(), y.data_ptr())
        return y
