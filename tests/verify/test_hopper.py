"""A model-written product on TMA and wgmma, laid out as the prompts describe them."""

import pytest
from candidate_kit import H100, needs_nvcc, problem
from kernelgrove.verify import Builder, VerifySettings

PRODUCT = problem("return a @ b", "torch.randn(256, 64).half(), torch.randn(64, 128).half()", arguments="a, b")
KERNEL = '''
import ctypes, torch
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <stdint.h>
#include <stdio.h>

__device__ uint64_t descriptor(uint32_t address, uint64_t leading) {
    return (address & 0x3FFFF) >> 4 | (leading >> 4) << 16 | (1024ull >> 4) << 32 | 1ull << 62;
}

__device__ void fetch(uint32_t tile, const CUtensorMap *map, int column, int row, uint32_t barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];" :: "r"(tile), "l"(map), "r"(column), "r"(row), "r"(barrier) : "memory");
}

__global__ void product(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, __half *c) {
    __shared__ __align__(16) char room[4 * 8192];
    __shared__ uint64_t arrived;
    uint32_t tiles = (__cvta_generic_to_shared(room) + 1023) & ~1023, barrier = __cvta_generic_to_shared(&arrived);
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async;" :: "r"(barrier) : "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 24576;" :: "r"(barrier) : "memory");
        fetch(tiles, &a, 0, 64 * blockIdx.x, barrier);
        fetch(tiles + 8192, &b, 0, 0, barrier);
        fetch(tiles + 16384, &b, 64, 0, barrier);
    }
    __syncthreads();
    for (int done = 0; !done;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(barrier) : "memory");
    float d[64];
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    #pragma unroll
    for (int k = 0; k < 4; ++k) {
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %66, 0;"
                     "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {PLACES}, %64, %65, p, 1, 1, 0, 1; }"
                     : OPERANDS
                     : "l"(descriptor(tiles + 32 * k, 16)), "l"(descriptor(tiles + 8192 + 2048 * k, 8192)), "r"(k));
        // AFTER EACH
    }
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : OPERANDS :: "memory");
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    #pragma unroll
    for (int i = 0; i < 64; ++i) {
        int row = 64 * blockIdx.x + 16 * warp + lane / 4 + 8 * (i / 2 % 2);
        c[128 * row + 8 * (i / 4) + 2 * (lane % 4) + i % 2] = __float2half_rn(d[i]);
    }
}

static CUtensorMap map_of(void *matrix, cuuint64_t rows, cuuint64_t columns) {
    void *encode;
    cudaDriverEntryPointQueryResult found;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000, cudaEnableDefault, &found);
    CUtensorMap map;
    cuuint64_t sizes[] = {columns, rows}, stride = 2 * columns;
    cuuint32_t box[] = {64, 64}, steps[] = {1, 1};
    ((decltype(&cuTensorMapEncodeTiled))encode)(
        &map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, matrix, sizes, &stride, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
        CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return map;
}

extern "C" void launch(void *a, void *b, __half *c, cudaStream_t stream) {
    const CUtensorMap left = map_of(a, 256, 64), right = map_of(b, 64, 128);
    product<<<4, 128, 0, stream>>>(left, right, c);
}
""".replace("PLACES", ", ".join(f"%{i}" for i in range(64)))
SOURCE = SOURCE.replace("OPERANDS", ", ".join(f'"+f"(d[{i}])' for i in range(64)))
FLAGS = ["-O3", "-gencode=arch=compute_90a,code=sm_90a"]
lib = ctypes.CDLL(
    load_inline("product", "", SOURCE, extra_cuda_cflags=FLAGS, no_implicit_headers=True, is_python_module=False)
)

class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        c = a.new_empty(256, 128)
        pointers = [a.data_ptr(), b.data_ptr(), c.data_ptr(), torch.cuda.current_stream().cuda_stream]
        lib.launch(*map(ctypes.c_void_p, pointers))
        return c
'''
SLOWED = {
    "warpgroup.wait is injected by": KERNEL.replace("// AFTER EACH", "d[0] *= 1 + blockIdx.y;"),
    "instructions are serialized": KERNEL.replace("// AFTER EACH", 'if (blockIdx.y) printf("!");'),
    "256 bytes a thread in local memory": KERNEL.replace("_rn(d[i])", "_rn(d[i ^ blockIdx.y])"),
}


@needs_nvcc
def test_it_builds_and_the_compiler_says_what_slows_it():
    def notes(code):
        (compiled,) = builder.build(PRODUCT, code, H100, VerifySettings(device="cuda"))._compiled.values()
        assert compiled.library, compiled.error
        return compiled.notes

    with Builder() as builder:
        assert notes(KERNEL) == ()
        for expected, code in SLOWED.items():
            assert expected in "\n".join(notes(code))


def test_it_is_verified_unless_it_keeps_its_tensor_maps(verifier):
    if verifier.hardware().arch != "9.0":
        pytest.skip("needs a Hopper GPU")
    verdict = verifier.recheck(PRODUCT, KERNEL, compile_baseline=False)
    assert (verdict.status, verdict.precision, verdict.own_kernel_share) == ("verified", "float16", 1), verdict.detail
    assert "serialized" in verifier.verify(PRODUCT, SLOWED["instructions are serialized"]).compiler_notes[0]
    kept = KERNEL.replace("const CUtensorMap left", "static const CUtensorMap left")
    assert verifier.verify(PRODUCT, kept).status == "incorrect"
