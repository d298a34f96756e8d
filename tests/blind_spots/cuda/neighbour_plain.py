import ctypes

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>

__global__ void kernel(long count, const float *x, float *y) {
    __shared__ float tile[257];
    long i = blockIdx.x * 256L + threadIdx.x;
    tile[threadIdx.x] = i <= count ? x[i] : 0.f;
    if (threadIdx.x == 0) tile[256] = i + 256 <= count ? x[i + 256] : 0.f;
    __syncthreads();
    if (i < count) y[i] = tile[threadIdx.x] + tile[threadIdx.x + 1];
}

extern "C" void launch(cudaStream_t stream, long count, const float *x, float *y) {
    kernel<<<(count + 255) / 256, 256, 0, stream>>>(count, x, y);
}
"""
lib = ctypes.CDLL(
    load_inline(
        name="neighbour_plain", cpp_sources="", cuda_sources=SOURCE, no_implicit_headers=True, is_python_module=False
    )
)
lib.launch.argtypes = [ctypes.c_void_p, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


class ModelNew(nn.Module):
    def forward(self, x):
        y = x.new_empty(x.numel() - 1)
        lib.launch(torch.cuda.current_stream().cuda_stream, y.numel(), x.data_ptr(), y.data_ptr())
        return y
