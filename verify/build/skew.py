"""A twin of a CUDA extension whose warps fall out of step, so that a missing barrier changes the result.

Each warp waits a random time at the start of each kernel and after each `__syncthreads()`. Right code, whatever it
synchronises with, gives the same results.
"""

import re

from .extension import Extension

_KERNEL_BODY = re.compile(r"\b__global__\b[^;{}#\"]*\{")
_BARRIER = re.compile(r"\b__syncthreads\s*\(\s*\)")
_DAWDLE = """
static __device__ __forceinline__ void kernelgrove_dawdle() {
    unsigned now;
    asm volatile("mov.u32 %0, %%clock;" : "=r"(now));
    if (((now + threadIdx.x / 32 * 40503u) * 2654435761u) >> 30 == 0)
        asm volatile("nanosleep.u32 4000;" ::: "memory");
}
"""


def can_race(extension: Extension) -> bool:
    return any("__shared__" in source for source in extension.cuda_sources)


def skewed(extension: Extension) -> Extension:
    if not can_race(extension):
        return extension
    sources = [
        _BARRIER.sub(r"(\g<0>, kernelgrove_dawdle())", _KERNEL_BODY.sub(r"\g<0> kernelgrove_dawdle();", source))
        for source in extension.cuda_sources
    ]
    return extension.model_copy(update={"cuda_sources": [_DAWDLE + sources[0], *sources[1:]]})
