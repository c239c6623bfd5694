/* Functions of floats, so that a model needs no math library. The square root, the remainder and
 * the roundings are exact, and the others are within a few units of the last place. */
#ifndef MPROF_MATH_H
#define MPROF_MATH_H

#include "mprof_types.h"

typedef union {
    uint32_t bits;
    float value;
} mprof_float_bits;

MPROF_INLINE float mprof_from_bits(uint32_t bits) {
    return ((mprof_float_bits){.bits = bits}).value;
}

MPROF_INLINE uint32_t mprof_to_bits(float value) {
    return ((mprof_float_bits){.value = value}).bits;
}

#define MPROF_INFINITY mprof_from_bits(0x7F800000)
#define MPROF_NAN mprof_from_bits(0x7FC00000)
#define MPROF_SMALLEST_NORMAL 0x1p-126f

MPROF_INLINE float mprof_abs(float x) {
    return mprof_from_bits(mprof_to_bits(x) & 0x7FFFFFFF);
}

MPROF_INLINE float mprof_with_sign(float size, float sign) {
    return mprof_from_bits(mprof_to_bits(mprof_abs(size)) | (mprof_to_bits(sign) & 0x80000000));
}

MPROF_INLINE float mprof_power_of_two(int32_t exponent) {
    return mprof_from_bits((uint32_t)(exponent + 127) << 23);
}

MPROF_INLINE float mprof_floor(float x) {
    if (!(mprof_abs(x) < 0x1p23f))
        return x;
    const float whole = (float)(int32_t)x;
    return mprof_with_sign(whole > x ? whole - 1 : whole, x);
}

/* Halves go to the even neighbour. */
MPROF_INLINE float mprof_round(float x) {
    const float low = mprof_floor(x), rest = x - low;
    return rest > 0.5f || (rest == 0.5f && (int32_t)low & 1) ? low + 1 : low;
}

/* What is left of a after whole multiples of b, with the sign of a. */
MPROF_SHARED float mprof_remainder(float a, float b) {
    float rest = mprof_abs(a), part = mprof_abs(b);
    if (!(rest < MPROF_INFINITY && part > 0))
        return MPROF_NAN;
    while (2 * part <= rest)
        part *= 2;
    for (; rest >= mprof_abs(b); part /= 2)
        rest -= rest >= part ? part : 0;
    return mprof_with_sign(rest, a);
}

MPROF_SHARED float mprof_sqrt(float x) {
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP)
    __asm__("vsqrt.f32 %0, %1" : "=t"(x) : "t"(x));
    return x;
#else
    if (!(x > 0 && x < MPROF_INFINITY))
        return x < 0 ? MPROF_NAN : x;
    const int is_tiny = x < MPROF_SMALLEST_NORMAL;
    const uint32_t bits = mprof_to_bits(is_tiny ? x * 0x1p24f : x);
    const int32_t exponent = (int32_t)(bits >> 23) - 127 - 24 * is_tiny;
    /* One bit of the root at a time, with one more than fits, to round by. */
    uint32_t rest = ((bits & 0x7FFFFF) | 0x800000) << (1 + (exponent & 1)), root = 0;
    for (uint32_t bit = 1 << 24; bit; bit >>= 1, rest <<= 1) {
        if (2 * root + bit <= rest) {
            rest -= 2 * root + bit;
            root += bit;
        }
    }
    return (float)((root + 1) >> 1) * mprof_power_of_two((exponent >> 1) - 23);
#endif
}

/* e^x - 1 by Taylor's series, for x within ln(2) / 2 of 0. */
MPROF_INLINE float mprof_exp_series(float x) {
    const float high = 1 / 120.0f + x * (1 / 720.0f + x * (1 / 5040.0f));
    return x + x * x * (0.5f + x * (1 / 6.0f + x * (1 / 24.0f + x * high)));
}

MPROF_SHARED float mprof_exp(float x) {
    if (!(mprof_abs(x) < 105))
        return x < 0 ? 0 : x * MPROF_INFINITY;
    const int32_t twos = (int32_t)(x * 1.442695f + (x < 0 ? -0.5f : 0.5f));
    /* ln(2) in two parts, of which the first has so few bits that its product is exact. */
    const float rest = x - (float)twos * 0x1.62e4p-1f - (float)twos * 0x1.7f7d1cp-20f;
    return (1 + mprof_exp_series(rest)) * mprof_power_of_two(twos / 2) *
           mprof_power_of_two(twos - twos / 2);
}

MPROF_INLINE float mprof_exp_minus_one(float x) {
    return mprof_abs(x) < 0.35f ? mprof_exp_series(x) : mprof_exp(x) - 1;
}

MPROF_SHARED float mprof_log(float x) {
    if (!(x > 0 && x < MPROF_INFINITY))
        return x == 0 ? -MPROF_INFINITY : x < 0 ? MPROF_NAN : x;
    const int is_tiny = x < MPROF_SMALLEST_NORMAL;
    const uint32_t bits = mprof_to_bits(is_tiny ? x * 0x1p24f : x);
    /* x is 2^twos times a number near 1, whose logarithm is 2 artanh(z). */
    const int32_t twos = ((int32_t)bits - (int32_t)mprof_to_bits(0.70710678f)) >> 23;
    const float rest = mprof_from_bits(bits - ((uint32_t)twos << 23));
    const float z = (rest - 1) / (rest + 1), q = z * z;
    const float series = q * (1 / 3.0f + q * (1 / 5.0f + q * (1 / 7.0f + q * (1 / 9.0f))));
    return (float)(twos - 24 * is_tiny) * 0.69314718f + 2 * (z + z * series);
}

MPROF_INLINE float mprof_tanh(float x) {
    const float below = mprof_exp_minus_one(-2 * mprof_abs(x));
    return mprof_with_sign(below / (below + 2), x);
}

MPROF_INLINE float mprof_logistic(float x) {
    const float small = mprof_exp(-mprof_abs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

/* The sine of x plus so many quarter turns. */
MPROF_SHARED float mprof_sine(float x, int32_t quarters) {
    if (!(mprof_abs(x) < 0x1p30f)) /* where neighbouring floats are many turns apart */
        x = mprof_remainder(x, 6.2831853f);
    if (x != x)
        return x;
    const int32_t nearest = (int32_t)((double)x * 0.6366197723675814 + (x < 0 ? -0.5 : 0.5));
    const float z = (float)((double)x - nearest * 1.5707963267948966), q = z * z;
    const int is_cosine = (quarters += nearest) & 1;
    float series = 1;
    for (int32_t n = 10 - is_cosine; n > 0; n -= 2)
        series = 1 - series * q / (float)(n * (n + 1));
    return (quarters & 2 ? -series : series) * (is_cosine ? 1 : z);
}

/* The normal distribution's area up to x, to within 2e-7 (Abramowitz and Stegun, 7.1.26). */
MPROF_INLINE float mprof_normal_area(float x) {
    const float z = mprof_abs(x) * 0.70710678f, t = 1 / (1 + 0.3275911f * z);
    const float high = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
    const float tail = t * (0.254829592f + t * (-0.284496736f + t * high)) * mprof_exp(-z * z) / 2;
    return x < 0 ? tail : 1 - tail;
}

#endif
