// bfloat16 for the emulation. As in CUDA under PyTorch's flags, it converts only when asked to.
#pragma once
#include <math.h>
#include <string.h>

struct __nv_bfloat16 {
    unsigned short bits;
};

static float __bfloat162float(__nv_bfloat16 x) {
    const unsigned bits = unsigned(x.bits) << 16;
    float value;
    memcpy(&value, &bits, 4);
    return value;
}

static __nv_bfloat16 __float2bfloat16(float x) {
    int exponent;
    frexpf(x, &exponent);
    const double step = ldexp(1, (exponent < -125 ? -125 : exponent) - 8);
    const float rounded = isnan(x) ? NAN : nearbyint(x / step) * step;
    unsigned bits;
    memcpy(&bits, &rounded, 4);
    return {(unsigned short)(bits >> 16)};
}
