/* Any operation on two elements of any type. The int8 sum and product have kernels of their own. */
#ifndef MPROF_BINARY_H
#define MPROF_BINARY_H

#include "mprof_elementwise.h"
#include "mprof_math.h"

#define MPROF_COMPARE(operation, a, b)                                                             \
    ((operation) == MPROF_EQUAL        ? (a) == (b)                                                \
     : (operation) == MPROF_NOT_EQUAL  ? (a) != (b)                                                \
     : (operation) == MPROF_LESS       ? (a) < (b)                                                 \
     : (operation) == MPROF_LESS_EQUAL ? (a) <= (b)                                                \
     : (operation) == MPROF_GREATER    ? (a) > (b)                                                 \
                                       : (a) >= (b))

MPROF_INLINE float mprof_of_floats(int operation, float a, float b) {
    switch (operation) {
    case MPROF_ADD:
        return a + b;
    case MPROF_SUB:
        return a - b;
    case MPROF_SQUARED_DIFFERENCE:
        return (a - b) * (a - b);
    case MPROF_MUL:
        return a * b;
    case MPROF_DIV:
        return a / b;
    case MPROF_PRELU:
        return a >= 0 ? a : a * b;
    case MPROF_FLOOR_DIV: {
        /* The quotient may have been rounded up to a whole number. */
        const float whole = mprof_floor(a / b);
        const double excess = (double)whole * (double)b - (double)a;
        return (b > 0 ? excess > 0 : excess < 0) ? whole - 1 : whole;
    }
    case MPROF_FLOOR_MOD: {
        const float rest = mprof_remainder(a, b);
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case MPROF_MAXIMUM:
        return a > b ? a : b;
    default:
        return a < b ? a : b;
    }
}

/* Results wrap, and dividing by 0 gives 0. */
MPROF_INLINE int64_t mprof_of_integers(int operation, int64_t a, int64_t b) {
    const uint64_t x = (uint64_t)a, y = (uint64_t)b;
    if (operation == MPROF_DIV || operation == MPROF_FLOOR_DIV || operation == MPROF_FLOOR_MOD) {
        if (b == 0 || b == -1)
            return operation == MPROF_FLOOR_MOD ? 0 : (int64_t)(x * y);
        const int is_rounded_up = operation != MPROF_DIV && a % b != 0 && (a < 0) != (b < 0);
        return operation == MPROF_FLOOR_MOD ? a % b + is_rounded_up * b : a / b - is_rounded_up;
    }
    switch (operation) {
    case MPROF_ADD:
        return (int64_t)(x + y);
    case MPROF_SUB:
        return (int64_t)(x - y);
    case MPROF_SQUARED_DIFFERENCE:
        return (int64_t)((x - y) * (x - y));
    case MPROF_MUL:
        return (int64_t)(x * y);
    case MPROF_MAXIMUM:
        return a > b ? a : b;
    case MPROF_MINIMUM:
        return a < b ? a : b;
    default:
        return MPROF_COMPARE(operation, a, b);
    }
}

/* Multiplies by the divisor's reciprocal, with both shifted up as far as they go. */
MPROF_SHARED int32_t mprof_divide(int32_t a, int32_t b, mprof_factor factor) {
    if (a == 0 || b == 0)
        return a * (1 << 16);
    if (b < 0)
        a = -a, b = -b;
    const int32_t b_room = mprof_leading_zeros((uint32_t)b);
    const int32_t a_room = a == -1 ? 31 : mprof_leading_zeros((uint32_t)(a < 0 ? ~a : a)) - 1;
    const int32_t inverse = mprof_reciprocal((uint32_t)b << b_room);
    factor.shift -= 31 - b_room + a_room;
    if (factor.shift < -31)
        return 0;
    return mprof_scale(mprof_product(mprof_shift_left(a, a_room), inverse), factor);
}

/* Takes values without their zero points, and gives one on the output's scale. */
MPROF_INLINE int32_t mprof_of_quantized(const mprof_pairs *s, int operation, int32_t a, int32_t b) {
    if (operation == MPROF_MUL)
        return mprof_scale(a * b, s->factor);
    if (operation == MPROF_DIV)
        return mprof_divide(a, b, s->factor);
    if (operation == MPROF_PRELU)
        return a >= 0 ? mprof_scale(a, s->factor) : mprof_scale(a * b, s->other_factor);
    a = mprof_scale(mprof_shift_left(a, s->shift), s->input_factor);
    b = mprof_scale(mprof_shift_left(b, s->shift), s->other_factor);
    const int32_t result = (int32_t)mprof_of_integers(operation, a, b);
    return operation >= MPROF_EQUAL ? result : mprof_scale(result, s->factor);
}

MPROF_INLINE void mprof_combine_run(const mprof_pairs *s, const void *a, const void *b,
                                    void *output, int operation, int is_scaled, int type,
                                    int other_type, int out_type) {
    const int32_t count = s->sizes[3], a_step = s->steps[3], b_step = s->other_steps[3];
    const mprof_range range = s->range;
    MPROF_ROLLED
    for (int32_t n = 0, i = 0, j = 0; n < count; n++, i += a_step, j += b_step) {
        if (operation == MPROF_WHERE) { /* the other elements of the output stay as they are */
            if (mprof_load(MPROF_BOOL, b, j))
                mprof_store(type, output, n, mprof_load_wide(type, a, i));
        } else if (type == MPROF_FLOAT32) {
            const float x = mprof_load_float(a, i), y = mprof_load_float(b, j);
            if (operation >= MPROF_EQUAL)
                mprof_store(MPROF_BOOL, output, n, MPROF_COMPARE(operation, x, y));
            else
                mprof_store_float(output, n,
                                  mprof_limit_float(mprof_of_floats(operation, x, y), range));
        } else if (is_scaled) {
            const int32_t x = (int32_t)(mprof_load_wide(type, a, i) - s->input_zero);
            const int32_t y = mprof_load(other_type, b, j) - s->other_zero;
            mprof_store_scaled(out_type, output, n, mprof_of_quantized(s, operation, x, y), range);
        } else {
            const int64_t x = mprof_load_wide(type, a, i), y = mprof_load_wide(other_type, b, j);
            mprof_store(out_type, output, n,
                        mprof_limit(out_type, mprof_of_integers(operation, x, y), range));
        }
    }
}

MPROF_INLINE void mprof_combine(const mprof_pairs *s, const mprof_call *call, int operation,
                                int is_scaled, int type, int other_type, int out_type) {
    MPROF_BY_RUNS(s, call, mprof_width(type), mprof_width(other_type), mprof_width(out_type),
                  mprof_combine_run, operation, is_scaled, type, other_type, out_type);
}

#endif
