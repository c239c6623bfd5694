/* Rounding, sums and maxima for cores with the DSP extension: Cortex-M4, M7 and M33. */
#ifndef MPROF_DSP_H
#define MPROF_DSP_H

#if !defined(__ARM_FEATURE_DSP) || !defined(__thumb2__)
#error "Set -mcpu to a core with the DSP extension, or export again with --kernels portable."
#endif

#include "mprof_elementwise.h"
#include "mprof_move.h"
#include "mprof_pool.h"

#define MPROF_FOR_DSP

/* Calls a function with the form as a constant, so that it is tested once for several outputs. */
#define MPROF_BY_FORM(form, function, ...)                                                         \
    ((form) == MPROF_SATURATES   ? function(MPROF_SATURATES, __VA_ARGS__)                          \
     : (form) == MPROF_RECTIFIES ? function(MPROF_RECTIFIES, __VA_ARGS__)                          \
     : (form) == MPROF_SHRINKS   ? function(MPROF_SHRINKS, __VA_ARGS__)                            \
                                 : function(MPROF_ANY, __VA_ARGS__))

/* Gives what mprof_finish does, in four or five instructions where the form allows it. The factor
 * is then a prepared one: twice the multiplier, less 2^32, and one bit less than the right shift.
 * Adding the sum makes up for the 2^32, and the last bit goes with the saturation. */
MPROF_INLINE int8_t mprof_dsp_finish(int form, int32_t sum, mprof_factor factor,
                                     mprof_range range) {
    if (form == MPROF_ANY) {
        range.form = MPROF_ANY;
        return mprof_finish(sum, factor, range);
    }
    __asm__("smmlar %0, %1, %2, %1" : "=r"(sum) : "r"(sum), "r"(factor.multiplier));
    if (form == MPROF_SHRINKS)
        sum += sum >> 31;
    if (form == MPROF_RECTIFIES)
        sum &= ~(sum >> 31);
    const int32_t zero = form == MPROF_SATURATES ? -128 : range.zero;
    sum = (int32_t)((uint32_t)(sum >> factor.shift) + (uint32_t)(2 * zero + 1));
    __asm__("ssat %0, #8, %1, asr #1" : "=r"(sum) : "r"(sum));
    if (form == MPROF_RECTIFIES && range.high < INT8_MAX)
        sum = mprof_min(sum, range.high);
    return (int8_t)sum;
}

MPROF_INLINE void mprof_dsp_sums_as(int form, const mprof_pairs *s, const int32_t *table,
                                    const int8_t *a, const int8_t *b, int8_t *output) {
    const int32_t count = s->sizes[3], a_step = s->steps[3], b_step = s->other_steps[3];
    const mprof_range range = s->range;
    const int32_t *others = table + 256;
    mprof_factor factor = s->factor;
    if (form != MPROF_ANY)
        factor = (mprof_factor){(int32_t)(2 * (uint32_t)factor.multiplier), -factor.shift - 1};
    /* Hiding where it points keeps the compiler from adding the 256 for each element. */
    __asm__("" : "+r"(others));
    MPROF_UNROLLED
    for (int32_t i = 0; i < count; i++) {
        const int32_t sum = table[(uint8_t)a[i * a_step]] + others[(uint8_t)b[i * b_step]];
        output[i] = mprof_dsp_finish(form, sum, factor, range);
    }
}

MPROF_INLINE void mprof_dsp_sums(const mprof_pairs *s, const int8_t *a, const int8_t *b,
                                 int8_t *output, const int32_t *table) {
    MPROF_BY_FORM(s->range.form, mprof_dsp_sums_as, s, table, a, b, output);
}

MPROF_INLINE void mprof_dsp_add(const mprof_pairs *s, const mprof_call *call) {
    MPROF_BY_RUNS(s, call, 1, 1, 1, mprof_dsp_sums, call->table);
}

/* In each byte, `then` where a >= b, and `otherwise` elsewhere. */
MPROF_INLINE uint32_t mprof_dsp_choose(uint32_t a, uint32_t b, uint32_t then, uint32_t otherwise) {
    uint32_t chosen;
    __asm__("ssub8 %0, %1, %2\n sel %0, %3, %4"
            : "=&r"(chosen)
            : "r"(a), "r"(b), "r"(then), "r"(otherwise)
            : "cc");
    return chosen;
}

/* For a depth of 4 or more. The last four channels may overlap those before them. */
static inline void mprof_dsp_maxima(const mprof_window *s, const int8_t *corner, int32_t rows,
                                    int32_t columns, int8_t *restrict output) {
    const uint32_t high = (uint8_t)s->range.high * 0x01010101u;
    MPROF_ROLLED
    for (int32_t next = 0; next < s->depth; next += 4) {
        const int32_t channel = mprof_min(next, s->depth - 4);
        uint32_t most = (uint8_t)s->range.low * 0x01010101u;
        for (int32_t y = 0; y < rows; y++)
            for (int32_t x = 0; x < columns; x++) {
                const uint32_t four =
                    *(const mprof_word *)(corner + (y * s->width + x) * s->depth + channel);
                most = mprof_dsp_choose(four, most, four, most);
            }
        *(mprof_word *)(output + channel) = mprof_dsp_choose(most, high, high, most);
    }
}

#endif
