/* Softmax, its logarithm, and L2 normalisation, each over the last axis. */
#ifndef MPROF_NORMALIZE_H
#define MPROF_NORMALIZE_H

#include "mprof_math.h"

typedef struct {
    int32_t rows, depth;
    float beta;
    int32_t input_zero;
    /* From the distance below a row's largest value to a number that exp takes, and back. */
    mprof_factor factor, inverse;
    /* The farthest distance that counts. */
    int32_t radius;
} mprof_rows;

typedef void mprof_row_function(const mprof_rows *s, const void *table, const int8_t *input,
                                int8_t *output, int type, int out_type);

MPROF_INLINE void mprof_by_rows(const mprof_rows *s, const mprof_call *call,
                                mprof_row_function *function, int type, int out_type) {
    MPROF_ROLLED
    for (int32_t row = 0; row < s->rows; row++)
        function(s, call->table, call->input + row * s->depth * mprof_width(type),
                 call->output + row * s->depth * mprof_width(out_type), type, out_type);
}

MPROF_INLINE int32_t mprof_largest(const mprof_rows *s, const int8_t *input, int type) {
    int32_t largest = INT16_MIN;
    MPROF_ROLLED
    for (int32_t i = 0; i < s->depth; i++)
        largest = mprof_max(largest, mprof_load(type, input, i));
    return largest;
}

MPROF_INLINE float mprof_largest_float(const mprof_rows *s, const int8_t *input) {
    float largest = -MPROF_INFINITY;
    MPROF_ROLLED
    for (int32_t i = 0; i < s->depth; i++)
        largest = mprof_load_float(input, i) > largest ? mprof_load_float(input, i) : largest;
    return largest;
}

/* `powers` has the exponential of each distance. The sum has 19 bits of fraction. */
MPROF_INLINE int32_t mprof_sum_of_powers(const mprof_rows *s, const int32_t *powers,
                                         const int8_t *input, int type, int32_t largest) {
    uint64_t sum = 0;
    MPROF_ROLLED
    for (int32_t i = 0; i < s->depth; i++)
        sum += (uint32_t)mprof_halve(powers[largest - mprof_load(type, input, i)], 12);
    return sum >> 31 ? INT32_MAX : (int32_t)sum;
}

MPROF_INLINE void mprof_softmax_bytes(const mprof_rows *s, const void *table, const int8_t *input,
                                      int8_t *output, int type, int out_type) {
    const int32_t *powers = table, largest = mprof_largest(s, input, type);
    const uint32_t sum = (uint32_t)mprof_sum_of_powers(s, powers, input, type, largest);
    const int32_t room = mprof_leading_zeros(sum), inverse = mprof_reciprocal(sum << room);
    const int32_t out_bits = 8 * mprof_width(out_type), bits = 43 - room - out_bits;
    const int32_t lowest = out_type == MPROF_UINT8 ? 0 : -(1 << (out_bits - 1));
    MPROF_ROLLED
    for (int32_t i = 0; i < s->depth; i++) {
        const int32_t share = mprof_product(inverse, powers[largest - mprof_load(type, input, i)]);
        /* From a sum of 512 on, every share of a byte rounds to nothing. */
        const int32_t steps = bits > 31 ? 0 : mprof_halve(share, bits);
        mprof_store(out_type, output, i, mprof_min(steps, (1 << out_bits) - 1) + lowest);
    }
}

/* `table` has 513 points of exp from -10 to 0, and as many of 1 / (1 + x) from 0 to 1. */
MPROF_INLINE void mprof_softmax_int16(const mprof_rows *s, const void *table, const int8_t *input,
                                      int8_t *output, int type, int out_type) {
    const int16_t *points = table;
    const int32_t largest = mprof_largest(s, input, type);
    uint32_t sum = 0;
    MPROF_ROLLED
    for (int32_t i = 0; i < s->depth; i++) {
        const int32_t x = mprof_scale(mprof_load(type, input, i) - largest, s->factor);
        const int32_t power = mprof_interpolate(points, mprof_clamp(x, -65535, 0) + INT16_MAX);
        mprof_store(out_type, output, i, power);
        sum += (uint32_t)power;
    }
    const int32_t room = mprof_leading_zeros(sum);
    const int32_t fraction = (int32_t)(((sum << room >> 1) + (1 << 13)) >> 14) - (3 << 15);
    const int32_t inverse = mprof_interpolate(points + 513, mprof_min(fraction, INT16_MAX));
    MPROF_ROLLED
    for (int32_t i = 0; i < s->depth; i++) {
        const int32_t share = mprof_halve(mprof_load(out_type, output, i) * inverse, 31 - room);
        mprof_store(out_type, output, i, mprof_min(share, INT16_MAX));
    }
}

/* Doubles a value so many times, within int32. */
MPROF_INLINE int32_t mprof_saturate(int32_t value, int32_t bits) {
    const int64_t wide = value * ((int64_t)1 << bits);
    return wide > INT32_MAX ? INT32_MAX : wide < INT32_MIN ? INT32_MIN : (int32_t)wide;
}

/* The logarithm, with 26 bits of fraction, of a sum of powers. TFLite takes out half-powers of 2,
 * and has a ratio of two polynomials for the rest. The constants are fractions of 2^31. */
MPROF_SHARED int32_t mprof_log_of_sum(int32_t sum) {
    enum { LN_2 = 1488522236, ROOT_HALF = 1518500250, FOURTH_ROOT_HALF = 1805811301 };
    const int32_t room = mprof_leading_zeros((uint32_t)sum);
    const int32_t other_room = mprof_leading_zeros((uint32_t)mprof_product(sum, ROOT_HALF)) - 1;
    const int32_t r = mprof_min(mprof_saturate(mprof_product(sum << (room - 1), ROOT_HALF), 1),
                                mprof_saturate(sum, other_room));
    const int32_t quarters = mprof_max(4 * (12 - room) + 1, 4 * (12 - other_room) - 1);
    const int32_t middle = (int32_t)(((int64_t)r + FOURTH_ROOT_HALF + 1) / 2);
    const int32_t q = 2 * (r - FOURTH_ROOT_HALF), square = mprof_product(q, q);
    const int32_t above = mprof_product(q, r) + mprof_product(mprof_product(q, square), 117049297);
    const int32_t below = mprof_product(middle, 1057819769 + q + mprof_product(127690142, square)) +
                          mprof_product(638450708, q);
    const int32_t inverse = mprof_reciprocal((uint32_t)below + (1u << 31));
    return 2 * (mprof_product(quarters * (1 << 23), LN_2) +
                mprof_product(mprof_halve(above, 6), inverse));
}

MPROF_INLINE void mprof_log_softmax_bytes(const mprof_rows *s, const void *table,
                                          const int8_t *input, int8_t *output, int type,
                                          int out_type) {
    const int32_t largest = mprof_largest(s, input, type);
    const int32_t logarithm = mprof_log_of_sum(mprof_sum_of_powers(s, table, input, type, largest));
    const int32_t floor = mprof_scale((int32_t)((uint32_t)logarithm + (1u << 31)), s->inverse);
    MPROF_ROLLED
    for (int32_t i = 0; i < s->depth; i++) {
        const int32_t x = mprof_load(type, input, i) - largest;
        int32_t steps = -255;
        if (x > floor && x >= -s->radius)
            steps = mprof_halve(mprof_scale(x, s->factor) - logarithm, 22);
        mprof_store(out_type, output, i, mprof_clamp(steps, -255, 0) + INT8_MAX);
    }
}

/* 2^7 / sqrt(value), by five of Newton's steps from 1, with 28 bits of fraction. */
MPROF_SHARED mprof_factor mprof_inverse_root(int32_t value) {
    if (value <= 1)
        return (mprof_factor){INT32_MAX, 7};
    int32_t shift = -11, x = 1 << 28;
    for (; value >= 1 << 29; value /= 4)
        shift--;
    for (; value < 1 << 27; value *= 4)
        shift++;
    const int32_t half = mprof_halve(value >> 1, 1);
    for (int step = 0; step < 5; step++) {
        const int32_t cube = mprof_saturate(mprof_product(mprof_product(x, x), x), 6);
        x = mprof_saturate(mprof_product(3 << 27, x) - mprof_product(half, cube), 3);
    }
    x = mprof_product(x, 1518500250);
    return (mprof_factor){mprof_shift_left(x, mprof_max(shift, 0)), mprof_min(shift, 0) + 7};
}

MPROF_INLINE void mprof_l2_normalization_bytes(const mprof_rows *s, const void *table,
                                               const int8_t *input, int8_t *output, int type,
                                               int out_type) {
    const mprof_range range = {0, INT8_MIN, INT8_MAX, MPROF_ANY};
    int32_t sum = 0;
    (void)table;
    MPROF_ROLLED
    for (int32_t i = 0; i < s->depth; i++)
        sum += (input[i] - s->input_zero) * (input[i] - s->input_zero);
    const mprof_factor factor = mprof_inverse_root(sum);
    MPROF_ROLLED
    for (int32_t i = 0; i < s->depth; i++) {
        const int32_t scaled = mprof_scale(mprof_load(type, input, i) - s->input_zero, factor);
        mprof_store_scaled(out_type, output, i, scaled, range);
    }
}

enum { MPROF_SOFTMAX, MPROF_LOG_SOFTMAX, MPROF_L2_NORMALIZATION };

MPROF_INLINE void mprof_normalize_floats(const mprof_rows *s, const mprof_call *call, int kind) {
    MPROF_ROLLED
    for (int32_t row = 0; row < s->rows; row++) {
        const int8_t *input = call->input + 4 * row * s->depth;
        int8_t *output = call->output + 4 * row * s->depth;
        const float largest = kind == MPROF_L2_NORMALIZATION ? 0 : mprof_largest_float(s, input);
        float sum = 0;
        MPROF_ROLLED
        for (int32_t i = 0; i < s->depth; i++) {
            const float x = mprof_load_float(input, i) - largest;
            const float term = kind == MPROF_L2_NORMALIZATION ? x * x : mprof_exp(x * s->beta);
            mprof_store_float(output, i, kind == MPROF_SOFTMAX ? term : x);
            sum += term;
        }
        if (kind == MPROF_L2_NORMALIZATION)
            sum = (sum = mprof_sqrt(sum)) < 1e-6f ? 1e-6f : sum;
        else if (kind == MPROF_LOG_SOFTMAX)
            sum = mprof_log(sum);
        MPROF_ROLLED
        for (int32_t i = 0; i < s->depth; i++) {
            const float x = mprof_load_float(output, i);
            mprof_store_float(output, i, kind == MPROF_LOG_SOFTMAX ? x - sum : x / sum);
        }
    }
}

#endif
