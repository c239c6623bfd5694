/* Sums, means and extremes over any axes, and running sums along one. */
#ifndef MPROF_REDUCE_H
#define MPROF_REDUCE_H

#include "mprof_math.h"

/* The input's axes, as those that stay and those that go. A quantized mean's factor divides too. */
typedef struct {
    int32_t kept[3], kept_steps[3], reduced[3], reduced_steps[3];
    int32_t bias;
    mprof_factor factor;
    mprof_range range;
} mprof_reduction;

MPROF_INLINE void mprof_reduce_one(const mprof_reduction *s, const int8_t *first, int8_t *output,
                                   int operation, int type, int out_type) {
    const int32_t *steps = s->reduced_steps;
    const int is_sum = operation == MPROF_ADD || operation == MPROF_MEAN;
    const int is_upward = operation == MPROF_MAXIMUM || operation == MPROF_ARG_MAX;
    const int is_float = type == MPROF_FLOAT32;
    int32_t total = is_sum ? s->bias : mprof_load(type, first, 0), place = 0;
    float real = operation == MPROF_MUL ? 1 : is_sum || !is_float ? 0 : mprof_load_float(first, 0);
    for (int32_t i = 0; i < s->reduced[0]; i++) {
        for (int32_t j = 0; j < s->reduced[1]; j++) {
            MPROF_UNROLLED
            for (int32_t k = 0; k < s->reduced[2]; k++) {
                const int32_t at = i * steps[0] + j * steps[1] + k * steps[2];
                const int32_t value = mprof_load(type, first, at);
                const float x = is_float ? mprof_load_float(first, at) : 0;
                if (is_sum) {
                    total = (int32_t)((uint32_t)total + (uint32_t)value);
                    real += x;
                } else if (operation == MPROF_MUL) {
                    real *= x;
                } else if (is_float ? (is_upward ? x > real : x < real)
                                    : (is_upward ? value > total : value < total)) {
                    total = value, real = x, place = k;
                }
            }
        }
    }
    const int32_t count = s->reduced[0] * s->reduced[1] * s->reduced[2];
    if (operation == MPROF_ARG_MAX || operation == MPROF_ARG_MIN)
        mprof_store(out_type, output, 0, place);
    else if (is_float)
        mprof_store_float(output, 0, operation == MPROF_MEAN ? real / (float)count : real);
    else if (is_sum && mprof_is_quantized(type))
        mprof_store_scaled(type, output, 0, mprof_scale(total, s->factor), s->range);
    else
        mprof_store(type, output, 0, total);
}

MPROF_INLINE void mprof_reduce(const mprof_reduction *s, const mprof_call *call, int operation,
                               int type, int out_type) {
    const int32_t *steps = s->kept_steps;
    int8_t *output = call->output;
    for (int32_t i = 0; i < s->kept[0]; i++) {
        for (int32_t j = 0; j < s->kept[1]; j++) {
            MPROF_ROLLED
            for (int32_t k = 0; k < s->kept[2]; k++, output += mprof_width(out_type)) {
                const int32_t at = i * steps[0] + j * steps[1] + k * steps[2];
                mprof_reduce_one(s, call->input + at * mprof_width(type), output, operation, type,
                                 out_type);
            }
        }
    }
}

/* `count` values that lie `inner` apart. An int8 sum has 19 bits of fraction before its factor. */
typedef struct {
    int32_t outer, count, inner, is_exclusive, is_reversed, input_zero;
    mprof_factor factor;
    mprof_range range;
} mprof_scan;

MPROF_INLINE void mprof_accumulate(const mprof_scan *s, const mprof_call *call, int type) {
    MPROF_ROLLED
    for (int32_t line = 0; line < s->outer * s->inner; line++) {
        const int32_t start = line / s->inner * s->count * s->inner + line % s->inner;
        uint32_t total = (uint32_t)-s->input_zero; /* as TFLite Micro starts */
        float real = 0;
        MPROF_ROLLED
        for (int32_t i = 0; i < s->count; i++) {
            const int32_t at = start + (s->is_reversed ? s->count - 1 - i : i) * s->inner;
            if (type == MPROF_FLOAT32) {
                const float before = real;
                real += mprof_load_float(call->input, at);
                mprof_store_float(call->output, at, s->is_exclusive ? before : real);
                continue;
            }
            const uint32_t before = total;
            total += (uint32_t)(mprof_load(type, call->input, at) - s->input_zero);
            const int32_t sum = (int32_t)(s->is_exclusive ? before : total);
            mprof_store_scaled(
                type, call->output, at,
                type == MPROF_INT8 ? mprof_scale(mprof_shift_left(sum, 19), s->factor) : sum,
                s->range);
        }
    }
}

#endif
