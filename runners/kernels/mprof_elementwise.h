/* Sums and products of int8 tensors. Each may write over an input of its output's size. */
#ifndef MPROF_ELEMENTWISE_H
#define MPROF_ELEMENTWISE_H

#include "mprof_core.h"

/* The output's axes, and each input's step along them, which is 0 where it is broadcast. */
typedef struct {
    int32_t sizes[4], steps[4], other_steps[4];
    int32_t input_zero, other_zero;
    mprof_factor factor;
    mprof_range range;
    /* For mprof_combine: each side is shifted left, and then brought to a common scale. */
    int32_t shift;
    mprof_factor input_factor, other_factor;
} mprof_pairs;

/* Calls a function on each two runs along the last axis. The widths are an element's bytes. */
#define MPROF_BY_RUNS(s, call, width, other_width, out_width, function, ...)                       \
    do {                                                                                           \
        const int32_t *a = s->steps, *b = s->other_steps;                                          \
        int8_t *output = call->output;                                                             \
        MPROF_ROLLED                                                                               \
        for (int32_t i = 0; i < s->sizes[0]; i++) {                                                \
            MPROF_ROLLED                                                                           \
            for (int32_t j = 0; j < s->sizes[1]; j++) {                                            \
                MPROF_ROLLED                                                                       \
                for (int32_t k = 0; k < s->sizes[2]; k++, output += s->sizes[3] * (out_width))     \
                    function(s, call->input + (i * a[0] + j * a[1] + k * a[2]) * (width),          \
                             call->other + (i * b[0] + j * b[1] + k * b[2]) * (other_width),       \
                             output, __VA_ARGS__);                                                 \
            }                                                                                      \
        }                                                                                          \
    } while (0)

/* `table` has each byte of one input on the scale of the sum, and then each of the other. */
MPROF_INLINE void mprof_sums(const mprof_pairs *s, const int8_t *a, const int8_t *b,
                             int8_t *output, const int32_t *table) {
    const int32_t count = s->sizes[3], a_step = s->steps[3], b_step = s->other_steps[3];
    const mprof_factor factor = s->factor;
    const mprof_range range = s->range;
    MPROF_UNROLLED
    for (int32_t i = 0; i < count; i++) {
        const int32_t sum = table[(uint8_t)a[i * a_step]] + table[256 + (uint8_t)b[i * b_step]];
        output[i] = mprof_finish(sum, factor, range);
    }
}

MPROF_INLINE void mprof_products(const mprof_pairs *s, const int8_t *a, const int8_t *b,
                                 int8_t *output, const int32_t *table) {
    const int32_t count = s->sizes[3], a_step = s->steps[3], b_step = s->other_steps[3];
    const int32_t a_zero = s->input_zero, b_zero = s->other_zero;
    const mprof_factor factor = s->factor;
    const mprof_range range = s->range;
    (void)table;
    MPROF_UNROLLED
    for (int32_t i = 0; i < count; i++)
        output[i] =
            mprof_finish((a[i * a_step] - a_zero) * (b[i * b_step] - b_zero), factor, range);
}

MPROF_INLINE void mprof_add(const mprof_pairs *s, const mprof_call *call) {
    MPROF_BY_RUNS(s, call, 1, 1, 1, mprof_sums, call->table);
}

MPROF_INLINE void mprof_multiply(const mprof_pairs *s, const mprof_call *call) {
    MPROF_BY_RUNS(s, call, 1, 1, 1, mprof_products, call->table);
}

#endif
