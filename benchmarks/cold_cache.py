"""Checks on a GPU that the stopwatch's cache is cold, even for a kernel that marks its lines `evict_last`.

    python benchmarks/cold_cache.py

Exits 1 if the mark makes a read more than 3% faster.
"""

import ctypes
import statistics
import sys

import torch
from kernelgrove.verify.device.stopwatch import make_stopwatch
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>

__global__ void read_all(const uint4 *values, long count, bool marked, unsigned *out) {
    unsigned long long policy;
    if (marked) asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
    else asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
    unsigned sum = 0;
    for (long i = blockIdx.x * 256L + threadIdx.x; i < count; i += gridDim.x * 256L) {
        uint4 v;
        asm("ld.global.nc.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
            : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(values + i), "l"(policy));
        sum += v.x ^ v.y ^ v.z ^ v.w;
    }
    if (sum) *out = sum;
}

extern "C" void launch(const uint4 *values, long count, bool marked, unsigned *out) {
    read_all<<<1024, 256>>>(values, count, marked, out);
}
"""


def main() -> None:
    library = ctypes.CDLL(load_inline("cold_cache", "", SOURCE, no_implicit_headers=True, is_python_module=False))
    library.launch.argtypes = [ctypes.c_void_p, ctypes.c_long, ctypes.c_bool, ctypes.c_void_p]
    values, out = torch.zeros(2 << 20, device="cuda"), torch.zeros(1, device="cuda")
    stopwatch = make_stopwatch("cuda")

    def microseconds(marked: bool) -> float:
        def read() -> None:
            library.launch(values.data_ptr(), values.numel() // 4, marked, out.data_ptr())

        return 1e3 * statistics.median(stopwatch(read, 0.5).ms for _ in range(201))

    plain, marked = microseconds(False), microseconds(True)
    print(f"A read of 8 MB takes {plain:.2f} µs, and {marked:.2f} µs if marked: {plain / marked:.3f} times as fast.")
    sys.exit(plain / marked > 1.03)


if __name__ == "__main__":
    main()
