/* Functions of one element. Each may write over an input of its output's size. */
#ifndef MPROF_UNARY_H
#define MPROF_UNARY_H

#include "mprof_math.h"

typedef struct {
    int32_t count;
    /* Of the quantized side of a conversion. */
    int32_t zero;
    float scale;
    /* What brings an int16 to the scale of the sigmoid's table. */
    int32_t multiplier, shift;
} mprof_elements;

/* Any function of one byte. */
MPROF_INLINE void mprof_look_up(const mprof_elements *s, const mprof_call *call) {
    const int8_t *table = call->table, *input = call->input;
    int8_t *output = call->output;
    const int32_t count = s->count;
    MPROF_UNROLLED
    for (int32_t i = 0; i < count; i++)
        output[i] = table[(uint8_t)input[i]];
}

/* A smooth function of an int16. */
MPROF_INLINE void mprof_look_up_int16(const mprof_elements *s, const mprof_call *call) {
    MPROF_ROLLED
    for (int32_t i = 0; i < s->count; i++) {
        const int32_t x = mprof_load(MPROF_INT16, call->input, i);
        mprof_store(MPROF_INT16, call->output, i, mprof_interpolate(call->table, x));
    }
}

/* `table` has 2^16 times the sigmoid at steps of 1/24, and tanh(x) is 2 sigmoid(2 x) - 1. */
MPROF_INLINE void mprof_sigmoid_int16(const mprof_elements *s, const mprof_call *call,
                                      int is_tanh) {
    const uint16_t *table = call->table;
    const int32_t bits = 9 - is_tanh, half = 1 << s->shift >> 1;
    MPROF_ROLLED
    for (int32_t i = 0; i < s->count; i++) {
        const int32_t x =
            (mprof_load(MPROF_INT16, call->input, i) * s->multiplier + half) >> s->shift;
        const int32_t size = x < 0 ? -x : x, step = size >> bits;
        int32_t y = is_tanh ? 0xFFFF << 8 : 0x7FFF << 10;
        if (step < 255)
            y = (table[step] << bits) + (size - (step << bits)) * (table[step + 1] - table[step]);
        y = x < 0 ? (1 << (16 + bits)) - y - 1 : y;
        mprof_store(MPROF_INT16, call->output, i,
                    is_tanh ? (y - (1 << 23) + 128) >> 8 : (y + 512) >> 10);
    }
}

MPROF_INLINE void mprof_quantize(const mprof_elements *s, const mprof_call *call, int type) {
    const int32_t low = type == MPROF_INT16 ? INT16_MIN : type == MPROF_INT8 ? INT8_MIN : 0;
    const int32_t high = low + (type == MPROF_INT16 ? UINT16_MAX : UINT8_MAX);
    MPROF_ROLLED
    for (int32_t i = 0; i < s->count; i++) {
        const float ratio = mprof_load_float(call->input, i) / s->scale;
        /* The cast is defined only within int32. NaN takes the lower limit. */
        const float bounded = ratio > 0x1p17f ? 0x1p17f : ratio > -0x1p17f ? ratio : -0x1p17f;
        const int32_t halves = (int32_t)(2.0f * bounded);
        mprof_store(type, call->output, i, mprof_clamp(halves - halves / 2 + s->zero, low, high));
    }
}

MPROF_INLINE void mprof_dequantize(const mprof_elements *s, const mprof_call *call, int type) {
    MPROF_ROLLED
    for (int32_t i = 0; i < s->count; i++)
        mprof_store_float(call->output, i,
                          s->scale * (float)(mprof_load(type, call->input, i) - s->zero));
}

/* Cuts off the fraction. C leaves NaN, and floats beyond the result's type, undefined. */
MPROF_INLINE int64_t mprof_truncate(float x, int type) {
    const float limit = type == MPROF_INT64 || type == MPROF_UINT32 ? 0x1p63f : 0x1p31f;
    if (!(mprof_abs(x) < limit))
        return limit == 0x1p31f ? INT32_MIN : INT64_MIN;
    return limit == 0x1p31f ? (int32_t)x : (int64_t)x;
}

MPROF_INLINE void mprof_cast(const mprof_elements *s, const mprof_call *call, int from, int to) {
    MPROF_ROLLED
    for (int32_t i = 0; i < s->count; i++) {
        if (from == MPROF_FLOAT32) {
            const float x = mprof_load_float(call->input, i);
            mprof_store(to, call->output, i, to == MPROF_BOOL ? x != 0 : mprof_truncate(x, to));
        } else if (to == MPROF_FLOAT32) {
            mprof_store_float(call->output, i, (float)mprof_load_wide(from, call->input, i));
        } else {
            const int64_t x = mprof_load_wide(from, call->input, i);
            mprof_store(to, call->output, i, to == MPROF_BOOL ? x != 0 : x);
        }
    }
}

MPROF_INLINE float mprof_ceil(float x) {
    return -mprof_floor(-x);
}

MPROF_INLINE float mprof_rsqrt(float x) {
    return 1 / mprof_sqrt(x);
}

MPROF_INLINE float mprof_sin(float x) {
    return mprof_sine(x, 0);
}

MPROF_INLINE float mprof_cos(float x) {
    return mprof_sine(x, 1);
}

MPROF_INLINE float mprof_elu(float x) {
    return x < 0 ? mprof_exp_minus_one(x) : x;
}

MPROF_INLINE float mprof_hard_swish(float x) {
    return x * mprof_limit_float(x + 3, (mprof_range){.low = 0, .high = 6}) / 6;
}

MPROF_INLINE float mprof_gelu(float x) {
    return x * mprof_normal_area(x);
}

MPROF_INLINE float mprof_approximate_gelu(float x) {
    return 0.5f * x * (1 + mprof_tanh(0.79788456f * (x + 0.044715f * x * x * x)));
}

MPROF_INLINE void mprof_map(const mprof_elements *s, const mprof_call *call,
                            float (*function)(float)) {
    MPROF_ROLLED
    for (int32_t i = 0; i < s->count; i++)
        mprof_store_float(call->output, i, function(mprof_load_float(call->input, i)));
}

#endif
