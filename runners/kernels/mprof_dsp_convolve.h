/* Convolutions and dense layers for the DSP extension, whose SMLAD does two products of 16 bits.
 *
 * A layer's constants are one stream of words, in the order in which they are read. Each block of
 * output channels has its biases, its weights, and then its factors.
 *
 * A word of weights holds two taps of two channels. Both are normally widened, with an SXTB16 each.
 * In a "fused" layer, each half of the word is the number 256 b + a, for a weight a of the first
 * channel and b of the second. It is multiplied as it is, which gives 256 times the second sum plus
 * the first, and so saves an instruction in each word. The compiler fuses a layer only where its
 * weights prove that the second sum fits in 24 bits.
 *
 * The inner loops are assembly because they need 12 registers, and compilers spill them.
 */
#ifndef MPROF_DSP_CONVOLVE_H
#define MPROF_DSP_CONVOLVE_H

#include "mprof_dsp.h"
#include "mprof_patch.h"

/* clang-format off */
/* GCC sizes assembly by its lines, so with .rept it would choose branches that fall short. */
#define MPROF_TIMES_1(code) code
#define MPROF_TIMES_2(code) code code
#define MPROF_TIMES_4(code) code code code code
#define MPROF_TIMES_8(code) MPROF_TIMES_4(code code)

#define MPROF_WIDEN(word)                                                                          \
    "sxtb16 %[low], %[" #word "]\n"                                                                \
    ".if %c[fused] == 0\n sxtb16 %[" #word "], %[" #word "], ror #8\n .endif\n"
#define MPROF_BOTH(first, second, taps, word)                                                      \
    "smlad %[" #first "], %[" #taps "], %[low], %[" #first "]\n"                                   \
    "smlad %[" #second "], %[" #taps "], %[" #word "], %[" #second "]\n"

/* Four taps of three pixels, for two channels. */
#define MPROF_THREE_BY_TWO(times, is_fused)                                                        \
    __asm__(MPROF_TIMES_##times(                                                                   \
            "ldr %[w], [%[stream]], #4\n"                                                          \
            "ldrd %[x], %[y], [%[wide]], #8\n"                                                     \
            MPROF_WIDEN(w) MPROF_BOTH(a0, b0, x, w) MPROF_BOTH(a1, b1, y, w)                       \
            "ldrd %[x], %[y], [%[wide]], #8\n"                                                     \
            MPROF_BOTH(a2, b2, x, w)                                                               \
            "ldr %[w], [%[stream]], #4\n"                                                          \
            MPROF_WIDEN(w) MPROF_BOTH(a2, b2, y, w)                                                \
            "ldrd %[x], %[y], [%[wide]], #8\n"                                                     \
            MPROF_BOTH(a0, b0, x, w) MPROF_BOTH(a1, b1, y, w))                                     \
            : [a0] "+r"(a0), [a1] "+r"(a1), [a2] "+r"(a2), [b0] "+r"(b0), [b1] "+r"(b1),           \
              [b2] "+r"(b2), [stream] "+r"(stream), [wide] "+r"(wide), [w] "=&r"(w),               \
              [low] "=&r"(low), [x] "=&r"(x), [y] "=&r"(y)                                         \
            : [fused] "i"(is_fused)                                                                \
            : "memory")

/* Four taps of one pixel, for four channels. */
#define MPROF_ONE_BY_FOUR(times, is_fused)                                                         \
    __asm__(MPROF_TIMES_##times(                                                                   \
            "ldr %[y], [%[taps]], #4\n"                                                            \
            "ldrd %[w], %[v], [%[stream]], #8\n"                                                   \
            "sxtb16 %[x], %[y]\n sxtb16 %[y], %[y], ror #8\n"                                      \
            MPROF_WIDEN(w) MPROF_BOTH(a, b, x, w) MPROF_WIDEN(v) MPROF_BOTH(c, d, x, v)            \
            "ldrd %[w], %[v], [%[stream]], #8\n"                                                   \
            MPROF_WIDEN(w) MPROF_BOTH(a, b, y, w) MPROF_WIDEN(v) MPROF_BOTH(c, d, y, v))           \
            : [a] "+r"(a), [b] "+r"(b), [c] "+r"(c), [d] "+r"(d), [stream] "+r"(stream),           \
              [taps] "+r"(taps), [w] "=&r"(w), [v] "=&r"(v), [low] "=&r"(low), [x] "=&r"(x),       \
              [y] "=&r"(y)                                                                         \
            : [fused] "i"(is_fused)                                                                \
            : "memory")
/* clang-format on */

/* Repeats one of those so many times. Assembly takes only literals, hence the branches. */
#define MPROF_REPEAT(STEP, count, is_fused)                                                        \
    do {                                                                                           \
        MPROF_ROLLED                                                                               \
        for (int32_t eights = (count) >> 3; eights > 0; eights--)                                  \
            STEP(8, is_fused);                                                                     \
        if ((count) & 4)                                                                           \
            STEP(4, is_fused);                                                                     \
        if ((count) & 2)                                                                           \
            STEP(2, is_fused);                                                                     \
        if ((count) & 1)                                                                           \
            STEP(1, is_fused);                                                                     \
    } while (0)

/* Both sums of a fused pair start from the first's bias, which cancels here. */
MPROF_INLINE int32_t mprof_dsp_unfuse(int32_t first, int32_t both, int32_t bias) {
    return (int32_t)((uint32_t)((int32_t)((uint32_t)both - (uint32_t)first) >> 8) + (uint32_t)bias);
}

/* Widens a pixel's taps into its two places among the six words that four taps of three take. */
MPROF_INLINE void mprof_dsp_widen(const int8_t *taps, int32_t quads, int32_t pixel, void *wide) {
    typedef uint32_t __attribute__((may_alias)) aligned_word;
    aligned_word *even = (aligned_word *)wide + pixel, *odd = even + (pixel == 2 ? 1 : 4);
    MPROF_UNROLLED
    for (int32_t i = 0; i < quads; i++) {
        const uint32_t four = ((const mprof_word *)taps)[i];
        uint32_t half;
        __asm__("sxtb16 %0, %1" : "=r"(half) : "r"(four));
        even[6 * i] = half;
        __asm__("sxtb16 %0, %1, ror #8" : "=r"(half) : "r"(four));
        odd[6 * i] = half;
    }
}

MPROF_INLINE void mprof_dsp_store_three(int form, const mprof_window *s, const int32_t *factors,
                                        int32_t a, int32_t b, int32_t c, int8_t *restrict output) {
    const mprof_factor factor = {factors[0], factors[1]};
    output[0] = mprof_dsp_finish(form, a, factor, s->range);
    output[s->out_depth] = mprof_dsp_finish(form, b, factor, s->range);
    output[2 * s->out_depth] = mprof_dsp_finish(form, c, factor, s->range);
}

MPROF_INLINE void mprof_dsp_three_pixels(const mprof_window *s, const int32_t *stream,
                                         const void *widened, int8_t *output, int is_fused) {
    const int32_t quads = (mprof_patch_bytes(s) + 3) >> 2;
    const int8_t *const end = output + s->out_depth;
    MPROF_ROLLED
    for (; output < end; output += 2) {
        const void *wide = widened;
        /* Without optimisation, GCC can place the operands only if most are declared so. */
        register int32_t a0 = *stream++, a1 = a0, a2 = a0;
        register int32_t b0 = is_fused ? a0 : *stream++, b1 = b0, b2 = b0;
        register int32_t w, low, x, y;
        if (is_fused) {
            MPROF_REPEAT(MPROF_THREE_BY_TWO, quads, 1);
            b0 = mprof_dsp_unfuse(a0, b0, *stream);
            b1 = mprof_dsp_unfuse(a1, b1, *stream);
            b2 = mprof_dsp_unfuse(a2, b2, *stream++);
        } else {
            MPROF_REPEAT(MPROF_THREE_BY_TWO, quads, 0);
        }
        MPROF_BY_FORM(s->range.form, mprof_dsp_store_three, s, stream, a0, a1, a2, output);
        if (s->out_depth % 2 == 0 || output + 1 < end)
            MPROF_BY_FORM(s->range.form, mprof_dsp_store_three, s, stream + 2, b0, b1, b2,
                          output + 1);
        stream += 4;
    }
}

/* For three pixels or more. The scratch is three pixels' widened taps, and then one's patch. */
MPROF_INLINE void mprof_dsp_by_threes(const mprof_window *s, const mprof_call *call, int is_fused) {
    const int32_t quads = (mprof_patch_bytes(s) + 3) >> 2, pixels = mprof_pixels(s);
    int8_t *patch = (int8_t *)call->scratch + 24 * quads;
    MPROF_ROLLED
    for (int32_t next = 0; next < pixels; next += 3) {
        /* The last three may overlap those before them. */
        const int32_t first = pixels % 3 ? mprof_min(next, pixels - 3) : next;
        MPROF_ROLLED
        for (int32_t i = 0; i < 3; i++) {
            const int8_t *taps = mprof_patch(s, call, (uint32_t)(first + i), patch);
            mprof_dsp_widen(taps, quads, i, call->scratch);
        }
        mprof_dsp_three_pixels(s, call->weights, call->scratch, call->output + first * s->out_depth,
                               is_fused);
    }
}

MPROF_INLINE void mprof_dsp_convolve(const mprof_window *s, const mprof_call *call) {
    mprof_dsp_by_threes(s, call, 0);
}

MPROF_INLINE void mprof_dsp_convolve_fused(const mprof_window *s, const mprof_call *call) {
    mprof_dsp_by_threes(s, call, 1);
}

/* Stores four channels of one pixel, or the `left` that there are. */
MPROF_INLINE void mprof_dsp_store_four(int form, const mprof_window *s, const int32_t *f, int32_t a,
                                       int32_t b, int32_t c, int32_t d, int32_t left,
                                       int8_t *restrict output) {
    const int is_whole = s->out_depth % 4 == 0;
    output[0] = mprof_dsp_finish(form, a, (mprof_factor){f[0], f[1]}, s->range);
    if (is_whole || left > 1)
        output[1] = mprof_dsp_finish(form, b, (mprof_factor){f[2], f[3]}, s->range);
    if (is_whole || left > 2)
        output[2] = mprof_dsp_finish(form, c, (mprof_factor){f[4], f[5]}, s->range);
    if (is_whole || left > 3)
        output[3] = mprof_dsp_finish(form, d, (mprof_factor){f[6], f[7]}, s->range);
}

/* For one pixel or two, where taps are not used often enough to be worth widening beforehand. */
MPROF_INLINE void mprof_dsp_by_ones(const mprof_window *s, const mprof_call *call, int is_fused) {
    const int32_t quads = (mprof_patch_bytes(s) + 3) >> 2;
    MPROF_ROLLED
    for (int32_t pixel = 0; pixel < mprof_pixels(s); pixel++) {
        const int8_t *patch = mprof_patch(s, call, (uint32_t)pixel, call->scratch);
        const int32_t *stream = call->weights;
        int8_t *output = call->output + pixel * s->out_depth;
        const int8_t *const end = output + s->out_depth;
        MPROF_ROLLED
        for (; output < end; output += 4, stream += 8) {
            const int8_t *taps = patch;
            int32_t a = *stream++, b = is_fused ? a : *stream++;
            int32_t c = *stream++, d = is_fused ? c : *stream++;
            int32_t w, v, low, x, y;
            if (is_fused) {
                MPROF_REPEAT(MPROF_ONE_BY_FOUR, quads, 1);
                b = mprof_dsp_unfuse(a, b, *stream++);
                d = mprof_dsp_unfuse(c, d, *stream++);
            } else {
                MPROF_REPEAT(MPROF_ONE_BY_FOUR, quads, 0);
            }
            MPROF_BY_FORM(s->range.form, mprof_dsp_store_four, s, stream, a, b, c, d, end - output,
                          output);
        }
    }
}

MPROF_INLINE void mprof_dsp_dense(const mprof_window *s, const mprof_call *call) {
    mprof_dsp_by_ones(s, call, 0);
}

MPROF_INLINE void mprof_dsp_dense_fused(const mprof_window *s, const mprof_call *call) {
    mprof_dsp_by_ones(s, call, 1);
}

/* Takes four channels at a time. Their weights have 16 bits: a word for each channel of each two
 * taps, and for a last odd tap the channels 0, 2, 1 and 3. */
MPROF_INLINE void mprof_dsp_tap_filter(const mprof_window *s, const mprof_tap *all_taps,
                                       const int32_t *stream, int8_t *restrict output) {
    const int32_t count = s->rows * s->columns;
    MPROF_ROLLED
    for (int32_t channel = 0; channel < s->depth; channel += 4, stream += 8) {
        const mprof_tap *taps = all_taps;
        int32_t a = *stream++, b = *stream++, c = *stream++, d = *stream++, x, y, t, v, w;
        /* clang-format off */
#define MPROF_TAPS(code)                                                                           \
    __asm__(code                                                                                   \
            : [a] "+r"(a), [b] "+r"(b), [c] "+r"(c), [d] "+r"(d), [stream] "+r"(stream),           \
              [taps] "+r"(taps), [x] "=&r"(x), [y] "=&r"(y), [t] "=&r"(t), [v] "=&r"(v),           \
              [w] "=&r"(w)                                                                         \
            : [channel] "r"(channel)                                                               \
            : "memory")
        MPROF_UNROLLED
        for (int32_t pairs = count >> 1; pairs > 0; pairs--)
            MPROF_TAPS("ldrd %[x], %[y], [%[taps]], #8\n"
                       "ldr %[x], [%[x], %[channel]]\n ldr %[y], [%[y], %[channel]]\n"
                       "ldrd %[v], %[w], [%[stream]], #8\n"
                       "pkhbt %[t], %[x], %[y], lsl #16\n pkhtb %[x], %[y], %[x], asr #16\n"
                       "sxtb16 %[y], %[t]\n sxtb16 %[t], %[t], ror #8\n"
                       "smlad %[a], %[y], %[v], %[a]\n smlad %[b], %[t], %[w], %[b]\n"
                       "ldrd %[v], %[w], [%[stream]], #8\n"
                       "sxtb16 %[y], %[x]\n sxtb16 %[x], %[x], ror #8\n"
                       "smlad %[c], %[y], %[v], %[c]\n smlad %[d], %[x], %[w], %[d]");
        if (count & 1)
            MPROF_TAPS("ldr %[x], [%[taps]]\n ldr %[x], [%[x], %[channel]]\n"
                       "ldrd %[v], %[w], [%[stream]], #8\n"
                       "sxtb16 %[y], %[x]\n sxtb16 %[x], %[x], ror #8\n"
                       "smlabb %[a], %[y], %[v], %[a]\n smlatt %[c], %[y], %[v], %[c]\n"
                       "smlabb %[b], %[x], %[w], %[b]\n smlatt %[d], %[x], %[w], %[d]");
        /* clang-format on */
        MPROF_BY_FORM(s->range.form, mprof_dsp_store_four, s, stream, a, b, c, d,
                      s->depth - channel, output + channel);
    }
}

MPROF_INLINE void mprof_dsp_depthwise(const mprof_window *s, const mprof_call *call) {
    mprof_by_taps(s, call, mprof_dsp_tap_filter);
}

#endif
