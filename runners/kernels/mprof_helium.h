/* Kernels for cores with Helium: Cortex-M55 and M85.
 *
 * A convolution's constants are one stream of vectors, in the order in which they are read. Each
 * block of output channels has its weights, and then biases, multipliers and shifts for each four.
 */
#ifndef MPROF_HELIUM_H
#define MPROF_HELIUM_H

#ifndef __ARM_FEATURE_MVE
#error "Set -mcpu and -mfloat-abi for a core with Helium, or export again with --kernels portable."
#endif

#include "mprof_elementwise.h"
#include "mprof_patch.h"
#include "mprof_pool.h"

#define MPROF_FOR_HELIUM

/* mprof_finish, in each lane. VRSHL rounds halves up, so a negative value first loses one. */
MPROF_INLINE int32x4_t mprof_helium_finish(int32x4_t sums, int32x4_t multipliers, int32x4_t shifts,
                                           mprof_range range) {
    if (range.form == MPROF_ANY) {
        sums = vshlq_s32(sums, vmaxq_s32(shifts, vdupq_n_s32(0)));
        shifts = vminq_s32(shifts, vdupq_n_s32(0));
    }
    sums = vqrdmulhq_s32(sums, multipliers);
    if (range.form == MPROF_ANY || range.form == MPROF_SHRINKS) {
        const int32x4_t signs = range.form == MPROF_ANY ? vandq_s32(sums, shifts) : sums;
        sums = vaddq_s32(sums, vshrq_n_s32(signs, 31));
    }
    sums = vaddq_n_s32(vrshlq_s32(sums, shifts), range.zero);
    return vminq_s32(vmaxq_s32(sums, vdupq_n_s32(range.low)), vdupq_n_s32(range.high));
}

MPROF_INLINE int32x4_t mprof_helium_channels(int32x4_t sums, const int32_t *stream,
                                             mprof_range range) {
    return mprof_helium_finish(vaddq_s32(sums, vldrwq_s32(stream)), vldrwq_s32(stream + 4),
                               vldrwq_s32(stream + 8), range);
}

/* Takes 16 taps of four channels at a time. Taps past the patch's end meet weights of 0. */
MPROF_INLINE void mprof_helium_convolve(const mprof_window *s, const mprof_call *call) {
    const int32_t bytes = mprof_patch_bytes(s), out_depth = s->out_depth;
    const mprof_range range = s->range;
    int8_t *output = call->output;
    MPROF_ROLLED
    for (int32_t pixel = 0; pixel < mprof_pixels(s); pixel++, output += out_depth) {
        const int8_t *patch = mprof_patch(s, call, (uint32_t)pixel, call->scratch);
        const int8_t *stream = call->weights;
        MPROF_ROLLED
        for (int32_t channel = 0; channel < out_depth; channel += 4, stream += 48) {
            int32_t a = 0, b = 0, c = 0, d = 0;
            MPROF_UNROLLED
            for (int32_t at = 0; at < bytes; at += 16, stream += 64) {
                const int8x16_t taps = vldrbq_s8(patch + at);
                a = vmladavaq_s8(a, taps, vldrbq_s8(stream));
                b = vmladavaq_s8(b, taps, vldrbq_s8(stream + 16));
                c = vmladavaq_s8(c, taps, vldrbq_s8(stream + 32));
                d = vmladavaq_s8(d, taps, vldrbq_s8(stream + 48));
            }
            const int32x4_t sums = {a, b, c, d};
            const int32x4_t four = mprof_helium_channels(sums, (const int32_t *)stream, range);
            if (out_depth % 4 == 0)
                vstrbq_s32(output + channel, four);
            else
                vstrbq_p_s32(output + channel, four, vctp32q((uint32_t)(out_depth - channel)));
        }
    }
}

/* Takes eight channels at a time, whose sums lie in a vector of the even ones and one of the odd.
 */
MPROF_INLINE void mprof_helium_tap_filter(const mprof_window *s, const mprof_call *call,
                                          const mprof_tap *taps, int8_t *restrict output) {
    const int32_t *stream = call->weights;
    const int32_t count = s->rows * s->columns, depth = s->depth;
    const mprof_range range = s->range;
    MPROF_ROLLED
    for (int32_t channel = 0; channel < depth; channel += 8, stream += 24) {
        int32x4_t even = vdupq_n_s32(0), odd = even;
        for (int32_t tap = 0; tap < count; tap++, stream += 2) {
            const int16x8_t values = vldrbq_s16(taps[tap] + channel);
            const int16x8_t weights = vldrbq_s16((const int8_t *)stream);
            even = vaddq_s32(even, vmullbq_int_s16(values, weights));
            odd = vaddq_s32(odd, vmulltq_int_s16(values, weights));
        }
        even = mprof_helium_channels(even, stream, range);
        odd = mprof_helium_channels(odd, stream + 12, range);
        const int16x8_t eight = vmovntq_s32(vreinterpretq_s16_s32(even), odd);
        if (depth % 8 == 0)
            vstrbq_s16(output + channel, eight);
        else
            vstrbq_p_s16(output + channel, eight, vctp16q((uint32_t)(depth - channel)));
    }
}

MPROF_INLINE void mprof_helium_depthwise(const mprof_window *s, const mprof_call *call) {
    mprof_by_taps(s, call, s->depth, mprof_helium_tap_filter);
}

/* For inputs that are not broadcast along the last axis. */
MPROF_INLINE void mprof_helium_sums(const mprof_pairs *s, const int8_t *a, const int8_t *b,
                                    int8_t *output, const int32_t *table) {
    const int32x4_t multipliers = vdupq_n_s32(s->factor.multiplier);
    const int32x4_t shifts = vdupq_n_s32(s->factor.shift);
    const mprof_range range = s->range;
    MPROF_ROLLED
    for (int32_t left = s->sizes[3]; left > 0; left -= 4, a += 4, b += 4, output += 4) {
        const mve_pred16_t lanes = vctp32q((uint32_t)left);
        const uint32x4_t x = vldrbq_z_u32((const uint8_t *)a, lanes);
        const uint32x4_t y = vldrbq_z_u32((const uint8_t *)b, lanes);
        const int32x4_t sums = vaddq_s32(vldrwq_gather_shifted_offset_z_s32(table, x, lanes),
                                         vldrwq_gather_shifted_offset_z_s32(table + 256, y, lanes));
        vstrbq_p_s32(output, mprof_helium_finish(sums, multipliers, shifts, range), lanes);
    }
}

MPROF_INLINE void mprof_helium_add(const mprof_pairs *s, const mprof_call *call) {
    MPROF_BY_RUNS(s, call, 1, 1, 1, mprof_helium_sums, call->table);
}

static inline void mprof_helium_maxima(const mprof_window *s, const int8_t *corner, int32_t rows,
                                       int32_t columns, int8_t *restrict output) {
    MPROF_ROLLED
    for (int32_t channel = 0; channel < s->depth; channel += 16) {
        int8x16_t most = vdupq_n_s8((int8_t)s->range.low);
        for (int32_t y = 0; y < rows; y++)
            for (int32_t x = 0; x < columns; x++)
                most = vmaxq_s8(most, vldrbq_s8(corner + (y * s->width + x) * s->depth + channel));
        vstrbq_p_s8(output + channel, vminq_s8(most, vdupq_n_s8((int8_t)s->range.high)),
                    vctp8q((uint32_t)(s->depth - channel)));
    }
}

static inline void mprof_helium_averages(const mprof_window *s, const int8_t *corner, int32_t rows,
                                         int32_t columns, int8_t *restrict output) {
    MPROF_ROLLED
    for (int32_t channel = 0; channel < s->depth; channel += 4) {
        int32x4_t sums = vdupq_n_s32(0);
        int32_t lanes[4];
        for (int32_t y = 0; y < rows; y++)
            for (int32_t x = 0; x < columns; x++)
                sums =
                    vaddq_s32(sums, vldrbq_s32(corner + (y * s->width + x) * s->depth + channel));
        vstrwq_s32(lanes, sums);
        for (int32_t i = 0; i < 4 && channel + i < s->depth; i++)
            output[channel + i] = (int8_t)mprof_average(lanes[i], rows * columns, s->range);
    }
}

#endif
