"""The C++ that only CUDA kernels need. A candidate gets only what it uses."""

HALF_DEFINITIONS = {
    "f16": "#include <cuda_fp16.h>\nusing f16 = __half;",
    "bf16": "#include <cuda_bf16.h>\nusing bf16 = __nv_bfloat16;",
    "from_f16": "__device__ inline float from_f16(f16 x) { return __half2float(x); }",
    "to_f16": "__device__ inline f16 to_f16(float x) { return __float2half(x); }",
    "from_bf16": "__device__ inline float from_bf16(bf16 x) { return __bfloat162float(x); }",
    "to_bf16": "__device__ inline bf16 to_bf16(float x) { return __float2bfloat16(x); }",
}

DEFINITIONS = {
    "Pack": """// Neighbouring elements, moved together.
template <int N, class T = float>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Pack {
    T at[N];
};""",
    "merge_in_shared": """// Gives each of a row's LANES threads, STEP apart, the merge of all their states.
template <int LANES, int STEP, class State>
__device__ State merge_in_shared(State state, int lane) {
    __shared__ State states[BLOCK];
    states[threadIdx.x] = state;
    __syncthreads();
    for (int half = LANES / 2; half > 0; half /= 2) {
        if (lane < half) states[threadIdx.x].merge(states[threadIdx.x + half * STEP]);
        __syncthreads();
    }
    state = states[threadIdx.x - lane * STEP];
    __syncthreads();
    return state;
}""",
    "merge_by_shuffles": """// Gives each of a row's LANES neighbouring threads the merge of all their states.
template <int LANES, class State>
__device__ State merge_by_shuffles(State state) {
    #pragma unroll
    for (int mask = (LANES < 32 ? LANES : 32) / 2; mask > 0; mask /= 2) {
        int words[sizeof(State) / 4];
        memcpy(words, &state, sizeof(State));
        for (int& word : words) word = __shfl_xor_sync(0xffffffff, word, mask);
        State other;
        memcpy(&other, words, sizeof(State));
        state.merge(other);
    }
    if (LANES > 32) {
        __shared__ State warps[BLOCK / 32];
        if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = state;
        __syncthreads();
        const int first = threadIdx.x / LANES * (LANES / 32);
        state = warps[first];
        for (int warp = 1; warp < LANES / 32; ++warp) state.merge(warps[first + warp]);
        __syncthreads();
    }
    return state;
}""",
}
