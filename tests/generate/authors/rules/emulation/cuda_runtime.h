// Enough of CUDA to run the rules' kernels on a CPU. Each thread of a block is a coroutine that runs until it must
// wait for its block or its warp. So threads are as far out of step as CUDA allows, and a missing barrier shows.
#pragma once
#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include <functional>

#define __global__ static
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static
#define __expf expf

typedef void* cudaStream_t;
struct dim3 {
    unsigned x, y;
    dim3(unsigned x = 1, unsigned y = 1) : x(x), y(y) {}
};
static dim3 threadIdx, blockIdx;

namespace emulation {
enum Wait { RUNNABLE, FOR_BLOCK, FOR_WARP, DONE };
constexpr int MAX_THREADS = 1024, STACK_BYTES = 32768;
static struct Thread {
    jmp_buf place;
    Wait wait;
    bool started;
    int offered;
    alignas(64) char stack[STACK_BYTES];
} threads[MAX_THREADS];
static jmp_buf scheduler;
static std::function<void()> kernel;
static int error;

// setjmp, since swapcontext makes a system call at every switch.
static void pause(Wait wait) {
    threads[threadIdx.x].wait = wait;
    if (!_setjmp(threads[threadIdx.x].place)) _longjmp(scheduler, 1);
}

static void resume(unsigned number) {
    threadIdx.x = number;
    Thread& thread = threads[number];
    if (_setjmp(scheduler)) return;
    if (thread.started) _longjmp(thread.place, 1);
    thread.started = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {thread.stack, 0, STACK_BYTES};
    makecontext(&context, [] { for (;; pause(DONE)) kernel(); }, 0);
    setcontext(&context);
}

static bool release(unsigned first, unsigned count, Wait wait) {
    for (unsigned n = first; n < first + count; ++n)
        if (threads[n].wait != wait) return false;
    for (unsigned n = first; n < first + count; ++n) threads[n].wait = RUNNABLE;
    return true;
}

static void launch(dim3 grid, unsigned block, std::function<void()> body) {
    if (!grid.x || !grid.y || grid.y > 65535 || block > MAX_THREADS || block % 32) { error = 9; return; }
    kernel = body;
    for (unsigned n = 0; n < block; ++n) threads[n].wait = RUNNABLE;
    for (blockIdx.y = 0; blockIdx.y < grid.y; ++blockIdx.y)
        for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x) {
            do {
                for (unsigned turn = 0; turn < block; turn += 32) {
                    const unsigned warp = blockIdx.x % 2 ? block - 32 - turn : turn;  // either order must do
                    do {
                        for (unsigned n = warp; n < warp + 32; ++n)
                            if (threads[n].wait == RUNNABLE) resume(n);
                    } while (release(warp, 32, FOR_WARP));
                }
            } while (release(0, block, FOR_BLOCK));
            if (!release(0, block, DONE)) { error = 719; return; }  // some threads missed a barrier or a shuffle
        }
}

template <class T>
static T exchange(T value, unsigned lane) {
    memcpy(&threads[threadIdx.x].offered, &value, 4);
    pause(FOR_WARP);
    memcpy(&value, &threads[threadIdx.x / 32 * 32 + lane].offered, 4);
    pause(FOR_WARP);
    return value;
}
}  // namespace emulation

static int cudaGetLastError() { return emulation::error; }
static void __syncthreads() { emulation::pause(emulation::FOR_BLOCK); }
static float rsqrtf(float x) { return 1.0f / sqrtf(x); }
static float __fdividef(float a, float b) { return a / b; }
template <class T> T __shfl_sync(unsigned, T value, int lane) { return emulation::exchange(value, lane); }
template <class T> T __shfl_xor_sync(unsigned, T value, int mask) {
    return emulation::exchange(value, threadIdx.x % 32 ^ mask);
}
template <class T> T __shfl_up_sync(unsigned, T value, unsigned hop) {
    const unsigned lane = threadIdx.x % 32;
    return emulation::exchange(value, lane >= hop ? lane - hop : lane);
}
