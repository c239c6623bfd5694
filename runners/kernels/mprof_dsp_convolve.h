/* Convolutions and dense layers of int8, for the DSP extension. */
#ifndef MPROF_DSP_CONVOLVE_H
#define MPROF_DSP_CONVOLVE_H

#include "mprof_dsp_products.h"

typedef uint32_t __attribute__((may_alias)) mprof_aligned_word;

/* As in the compiler's dsp_packing.py. */
enum { MPROF_BLOCK_WORDS = 240, MPROF_BLOCK_MIN_PIXELS = 3 };

/* The routines saturate to a byte, and few activations set narrower limits than that. */
MPROF_INLINE void mprof_dsp_limit(const mprof_window *s, int8_t *output) {
    if (s->range.low == INT8_MIN && s->range.high == INT8_MAX)
        return;
    const int32_t count = mprof_pixels(s) * s->out_depth;
    const uint32_t low = (uint8_t)s->range.low * 0x01010101u;
    const uint32_t high = (uint8_t)s->range.high * 0x01010101u;
    int32_t i = 0;
    MPROF_ROLLED
    for (; i + 4 <= count; i += 4) {
        uint32_t four = *(mprof_word *)(output + i);
        four = mprof_dsp_choose(four, low, four, low);
        *(mprof_word *)(output + i) = mprof_dsp_choose(four, high, high, four);
    }
    MPROF_ROLLED
    for (; i < count; i++)
        output[i] = (int8_t)mprof_clamp(output[i], s->range.low, s->range.high);
}

/* For three pixels or more, whose taps are widened into the start of the scratch. After that comes
 * a pointer for each run of their taps. If a pixel's channels are whole words, each is a run, and
 * one pixel of padding follows. Otherwise a whole patch is a run, and the three patches follow. */
MPROF_INLINE void mprof_dsp_convolve(const mprof_window *s, const mprof_call *call) {
    mprof_dsp_routine *const routine = mprof_routine_of(call);
    const mprof_call c = *call;
    const int32_t quads = (mprof_patch_bytes(s) + 3) >> 2, pixels = mprof_pixels(s);
    const int32_t runs = s->depth % 4 ? 1 : s->rows * s->columns;
    mprof_tap *const starts = (mprof_tap *)c.scratch + 6 * quads;
    int8_t *const rest = (int8_t *)(starts + 3 * runs);
    if (runs > 1)
        mprof_rough_fill(rest, s->input_zero, s->depth);
    MPROF_ROLLED
    for (int32_t next = 0; next < pixels; next += 3) {
        /* The last three may overlap those before them. */
        const int32_t first = pixels % 3 ? mprof_min(next, pixels - 3) : next;
        MPROF_ROLLED
        for (int32_t i = 0; i < 3; i++) {
            if (runs > 1)
                mprof_point_taps(s, mprof_corner_of(s, c.input, (uint32_t)(first + i)), rest,
                                 starts + i * runs);
            else
                starts[i] = mprof_patch(s, &c, (uint32_t)(first + i), rest + i * 4 * quads);
        }
        mprof_dsp_widen(starts, c.scratch, runs, runs > 1 ? s->depth >> 2 : quads);
        routine(c.weights, c.scratch, c.output + first * s->out_depth);
    }
    mprof_dsp_limit(s, c.output);
}

/* For one pixel or two, where taps are not used often enough to be worth widening beforehand. */
MPROF_INLINE void mprof_dsp_dense(const mprof_window *s, const mprof_call *call) {
    mprof_dsp_routine *const routine = mprof_routine_of(call);
    MPROF_ROLLED
    for (int32_t pixel = 0; pixel < mprof_pixels(s); pixel++)
        routine(call->weights, mprof_patch(s, call, (uint32_t)pixel, call->scratch),
                call->output + pixel * s->out_depth);
    mprof_dsp_limit(s, call->output);
}

MPROF_INLINE void mprof_dsp_tap_filter(const mprof_window *s, const mprof_call *call,
                                       const mprof_tap *taps, int8_t *restrict output) {
    (void)s;
    mprof_routine_of(call)(call->weights, taps, output);
}

/* Filters the whole image for one block of channels after another. If there are several pixels, a
 * block's constants are first copied to the start of the scratch, so the flash is read only once.
 */
MPROF_INLINE void mprof_dsp_depthwise(const mprof_window *s, const mprof_call *call) {
    const int32_t words_for_four = 12 + 2 * s->rows * s->columns;
    const int32_t block = 4 * mprof_max(MPROF_BLOCK_WORDS / words_for_four, 1);
    const mprof_aligned_word *stream = call->weights;
    mprof_aligned_word *const copy = call->scratch;
    mprof_call part = *call;
    MPROF_ROLLED
    for (int32_t left = s->depth; left > 0; left -= block) {
        const int32_t channels = mprof_min(left, block);
        const int32_t words = (channels + 3) / 4 * words_for_four;
        part.weights = stream;
        if (mprof_pixels(s) >= MPROF_BLOCK_MIN_PIXELS) {
            MPROF_UNROLLED
            for (int32_t i = 0; i < words; i++)
                copy[i] = stream[i];
            part.weights = copy, part.scratch = copy + words;
        }
        mprof_by_taps(s, &part, channels, mprof_dsp_tap_filter);
        stream += words, part.input += channels, part.output += channels;
    }
    mprof_dsp_limit(s, call->output);
}

#endif
