/* Pools, means and softmax. */
#ifndef MPROF_REDUCE_H
#define MPROF_REDUCE_H

#include "mprof_core.h"

/* Pools every channel of one window, which has been cut to the part inside the image. */
typedef void mprof_pooler(const mprof_window *s, const int8_t *corner, int32_t rows,
                          int32_t columns, int8_t *restrict output);

MPROF_INLINE void mprof_pool(const mprof_window *s, const mprof_call *call, mprof_pooler *pooler) {
    const int8_t *image = call->input;
    int8_t *output = call->output;
    MPROF_ROLLED
    for (int32_t n = 0; n < s->batches; n++, image += s->height * s->width * s->depth) {
        MPROF_ROLLED
        for (int32_t y = 0; y < s->out_height; y++) {
            const int32_t top = mprof_max(y * s->stride_y - s->top, 0);
            const int32_t bottom = mprof_min(y * s->stride_y - s->top + s->rows, s->height);
            MPROF_ROLLED
            for (int32_t x = 0; x < s->out_width; x++, output += s->depth) {
                const int32_t left = mprof_max(x * s->stride_x - s->left, 0);
                const int32_t right = mprof_min(x * s->stride_x - s->left + s->columns, s->width);
                pooler(s, image + (top * s->width + left) * s->depth, bottom - top, right - left,
                       output);
            }
        }
    }
}

MPROF_INLINE int8_t mprof_average(int32_t sum, int32_t count, mprof_range range) {
    const int32_t mean = (sum > 0 ? sum + count / 2 : sum - count / 2) / count;
    return (int8_t)mprof_clamp(mean, range.low, range.high);
}

static inline void mprof_averages(const mprof_window *s, const int8_t *corner, int32_t rows,
                                  int32_t columns, int8_t *restrict output) {
    MPROF_ROLLED
    for (int32_t channel = 0; channel < s->depth; channel++) {
        int32_t sum = 0;
        MPROF_ROLLED
        for (int32_t y = 0; y < rows; y++)
            for (int32_t x = 0; x < columns; x++)
                sum += corner[(y * s->width + x) * s->depth + channel];
        output[channel] = mprof_average(sum, rows * columns, s->range);
    }
}

static inline void mprof_maxima(const mprof_window *s, const int8_t *corner, int32_t rows,
                                int32_t columns, int8_t *restrict output) {
    MPROF_ROLLED
    for (int32_t channel = 0; channel < s->depth; channel++) {
        int32_t most = s->range.low;
        for (int32_t y = 0; y < rows; y++)
            for (int32_t x = 0; x < columns; x++)
                most = mprof_max(most, corner[(y * s->width + x) * s->depth + channel]);
        output[channel] = (int8_t)mprof_min(most, s->range.high);
    }
}

MPROF_INLINE void mprof_average_pool(const mprof_window *s, const mprof_call *call) {
    mprof_pool(s, call, mprof_averages);
}

MPROF_INLINE void mprof_max_pool(const mprof_window *s, const mprof_call *call) {
    mprof_pool(s, call, mprof_maxima);
}

/* The input's axes, as those that stay and those that are summed. The factor divides too. */
typedef struct {
    int32_t kept[3], kept_steps[3], summed[3], summed_steps[3];
    int32_t bias;
    mprof_factor factor;
    mprof_range range;
} mprof_means;

MPROF_INLINE int32_t mprof_total(const mprof_means *s, const int8_t *first) {
    const int32_t *steps = s->summed_steps;
    int32_t sum = s->bias;
    for (int32_t i = 0; i < s->summed[0]; i++)
        for (int32_t j = 0; j < s->summed[1]; j++) {
            MPROF_UNROLLED
            for (int32_t k = 0; k < s->summed[2]; k++)
                sum += first[i * steps[0] + j * steps[1] + k * steps[2]];
        }
    return sum;
}

MPROF_INLINE void mprof_mean(const mprof_means *s, const mprof_call *call) {
    const int32_t *steps = s->kept_steps;
    int8_t *output = call->output;
    for (int32_t i = 0; i < s->kept[0]; i++)
        for (int32_t j = 0; j < s->kept[1]; j++) {
            MPROF_ROLLED
            for (int32_t k = 0; k < s->kept[2]; k++) {
                const int8_t *first = call->input + i * steps[0] + j * steps[1] + k * steps[2];
                *output++ = mprof_finish(mprof_total(s, first), s->factor, s->range);
            }
        }
}

typedef struct {
    int32_t rows, depth;
} mprof_rows;

/* 2^62 / value, for a value whose top bit is set: three of Newton's steps, with 29 bits of
 * fraction, from the line 48/17 - 32/17 x. An exact quotient would differ from TFLite's. */
MPROF_INLINE int32_t mprof_reciprocal(uint32_t value) {
    const int32_t half = (int32_t)(value >> 1);
    int32_t guess = 1515870810 + mprof_product(half, -1010580540);
    for (int step = 0; step < 3; step++)
        guess += 4 * mprof_product(guess, (1 << 29) - mprof_product(half, guess));
    return guess >= 1 << 30 ? INT32_MAX : 2 * guess;
}

/* `table` has the exponential of each distance below a row's largest value. */
MPROF_INLINE void mprof_softmax(const mprof_rows *s, const mprof_call *call) {
    const int32_t *powers = call->table;
    const int8_t *input = call->input;
    int8_t *output = call->output;
    MPROF_ROLLED
    for (int32_t row = 0; row < s->rows; row++, input += s->depth) {
        int32_t most = INT8_MIN, bits = 35;
        uint64_t sum = 0;
        MPROF_ROLLED
        for (int32_t i = 0; i < s->depth; i++)
            most = mprof_max(most, input[i]);
        MPROF_ROLLED
        for (int32_t i = 0; i < s->depth; i++)
            sum += (uint32_t)mprof_halve(powers[most - input[i]], 12);
        /* From a sum of 512 on, every share rounds to nothing. */
        uint32_t normal = sum >> 28 ? 1u << 31 : (uint32_t)sum;
        for (; !(normal >> 31); normal <<= 1)
            bits--;
        const int32_t inverse = mprof_reciprocal(normal);
        MPROF_ROLLED
        for (int32_t i = 0; i < s->depth; i++) {
            const int32_t share = mprof_product(inverse, powers[most - input[i]]);
            const int32_t steps = bits > 31 ? 0 : mprof_halve(share, bits);
            *output++ = (int8_t)(mprof_min(steps, 255) - 128);
        }
    }
}

#endif
