// float16 for the emulation. As in CUDA under PyTorch's flags, it converts only when asked to.
#pragma once
#include <math.h>

struct __half {
    unsigned short bits;
};

static float __half2float(__half x) {
    const int exponent = x.bits >> 10 & 31, fraction = x.bits & 1023;
    const float finite = exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
    const float size = exponent < 31 ? finite : fraction ? NAN : INFINITY;
    return x.bits >> 15 ? -size : size;
}

static __half __float2half(float x) {
    int exponent;
    frexpf(fmaxf(fabsf(x), 0x1p-14f), &exponent);
    int size = isnan(x) ? 0x7e00 : 0x7c00;
    if (fabsf(x) < 65520) size = (exponent + 13) * 1024 + (int)nearbyintf(ldexpf(fabsf(x), 11 - exponent));
    return {(unsigned short)(size | (signbit(x) ? 0x8000 : 0))};
}
