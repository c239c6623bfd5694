/* Elements of any type. A kernel takes its types and its operation as constant arguments, so the C
 * compiler keeps only the one case of each switch. */
#ifndef MPROF_TYPES_H
#define MPROF_TYPES_H

#include "mprof_core.h"

/* Clang would fuse a product with a sum on some cores, which changes the last bit. */
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

/* The arena is declared as bytes. */
#ifdef __GNUC__
#define MPROF_ALIASING __attribute__((may_alias))
#else
#define MPROF_ALIASING
#endif
typedef int16_t MPROF_ALIASING mprof_int16;
typedef int32_t MPROF_ALIASING mprof_int32;
typedef int64_t MPROF_ALIASING mprof_int64;
typedef float MPROF_ALIASING mprof_float;

enum {
    MPROF_INT8,
    MPROF_UINT8,
    MPROF_INT16,
    MPROF_BOOL,
    MPROF_INT32,
    MPROF_UINT32,
    MPROF_INT64,
    MPROF_FLOAT32
};

/* What is done with two values, or with all those along some axes. */
enum {
    MPROF_ADD,
    MPROF_SUB,
    MPROF_SQUARED_DIFFERENCE,
    MPROF_MUL,
    MPROF_DIV,
    MPROF_PRELU,
    MPROF_FLOOR_DIV,
    MPROF_FLOOR_MOD,
    MPROF_MAXIMUM,
    MPROF_MINIMUM,
    MPROF_MEAN,
    MPROF_ROOT_MEAN_SQUARE,
    MPROF_ARG_MAX,
    MPROF_ARG_MIN,
    MPROF_WHERE,
    /* The comparisons come last. */
    MPROF_EQUAL,
    MPROF_NOT_EQUAL,
    MPROF_LESS,
    MPROF_LESS_EQUAL,
    MPROF_GREATER,
    MPROF_GREATER_EQUAL
};

MPROF_INLINE int mprof_is_quantized(int type) {
    return type <= MPROF_INT16;
}

MPROF_INLINE int32_t mprof_width(int type) {
    return type == MPROF_INT64 ? 8 : type >= MPROF_INT32 ? 4 : type == MPROF_INT16 ? 2 : 1;
}

/* An integer of 32 bits or fewer. */
MPROF_INLINE int32_t mprof_load(int type, const void *data, int32_t index) {
    if (mprof_width(type) == 1)
        return type == MPROF_INT8 ? ((const int8_t *)data)[index] : ((const uint8_t *)data)[index];
    return type == MPROF_INT16 ? ((const mprof_int16 *)data)[index]
                               : ((const mprof_int32 *)data)[index];
}

MPROF_INLINE int64_t mprof_load_wide(int type, const void *data, int32_t index) {
    if (type == MPROF_INT64)
        return ((const mprof_int64 *)data)[index];
    if (type == MPROF_UINT32)
        return (uint32_t)mprof_load(type, data, index);
    return mprof_load(type, data, index);
}

MPROF_INLINE void mprof_store(int type, void *data, int32_t index, int64_t value) {
    if (mprof_width(type) == 1)
        ((uint8_t *)data)[index] = (uint8_t)value;
    else if (type == MPROF_INT16)
        ((mprof_int16 *)data)[index] = (int16_t)value;
    else if (type == MPROF_INT64)
        ((mprof_int64 *)data)[index] = value;
    else
        ((mprof_int32 *)data)[index] = (int32_t)value;
}

MPROF_INLINE float mprof_load_float(const void *data, int32_t index) {
    return ((const mprof_float *)data)[index];
}

MPROF_INLINE float mprof_as_float(int type, const void *data, int32_t index) {
    return type == MPROF_FLOAT32 ? mprof_load_float(data, index)
                                 : (float)mprof_load(type, data, index);
}

MPROF_INLINE void mprof_store_float(void *data, int32_t index, float value) {
    ((mprof_float *)data)[index] = value;
}

/* For floats and for integers of 32 bits or more, the ends of int16 stand for no limit. */
MPROF_INLINE float mprof_limit_float(float value, mprof_range range) {
    if (range.low != INT16_MIN && value < (float)range.low)
        return (float)range.low;
    return range.high != INT16_MAX && value > (float)range.high ? (float)range.high : value;
}

MPROF_INLINE int64_t mprof_limit(int type, int64_t value, mprof_range range) {
    if ((mprof_is_quantized(type) || range.low != INT16_MIN) && value < range.low)
        return range.low;
    const int has_limit = mprof_is_quantized(type) || range.high != INT16_MAX;
    return has_limit && value > range.high ? range.high : value;
}

/* Adds the zero point to a scaled value, and stores it within its limits. */
MPROF_INLINE void mprof_store_scaled(int type, void *data, int32_t index, int32_t value,
                                     mprof_range range) {
    value = (int32_t)((uint32_t)value + (uint32_t)range.zero);
    mprof_store(type, data, index,
                mprof_is_quantized(type) ? mprof_clamp(value, range.low, range.high) : value);
}

MPROF_INLINE int32_t mprof_shift_left(int32_t value, int32_t bits) {
    return (int32_t)((uint32_t)value << bits);
}

/* value * factor, rounded twice. */
MPROF_INLINE int32_t mprof_scale(int32_t value, mprof_factor factor) {
    if (factor.shift >= 0)
        return mprof_product(mprof_shift_left(value, factor.shift), factor.multiplier);
    return mprof_halve(mprof_product(value, factor.multiplier), -factor.shift);
}

/* For a value that is not 0. */
MPROF_INLINE int32_t mprof_leading_zeros(uint32_t value) {
    int32_t count = 0;
    for (; !(value >> 31); value <<= 1)
        count++;
    return count;
}

/* 2^62 / value, for a value whose top bit is set: three of Newton's steps, with 29 bits of
 * fraction, from the line 48/17 - 32/17 x. An exact quotient would differ from TFLite's. */
MPROF_INLINE int32_t mprof_reciprocal(uint32_t value) {
    const int32_t half = (int32_t)(value >> 1);
    int32_t guess = 1515870810 + mprof_product(half, -1010580540);
    for (int step = 0; step < 3; step++)
        guess += 4 * mprof_product(guess, (1 << 29) - mprof_product(half, guess));
    return guess >= 1 << 30 ? INT32_MAX : 2 * guess;
}

/* A function of int16, from its values at 513 evenly spaced points. */
MPROF_INLINE int32_t mprof_interpolate(const int16_t *table, int32_t value) {
    const int16_t *pair = table + 256 + (value >> 7);
    return pair[0] + (((int16_t)(pair[1] - pair[0]) * (value & 127) + 64) >> 7);
}

#endif
