/* Sums of products, for the layers that the packed int8 kernels do not take. Each has a loop for
 * the DSP extension or for Helium, where the model was compiled for those. */
#ifndef MPROF_DOT_H
#define MPROF_DOT_H

#include "mprof_move.h"
#include "mprof_types.h"

#ifdef MPROF_FOR_HELIUM
#include <arm_mve.h>

MPROF_INLINE int16x8_t mprof_eight(int type, const int8_t *data, int32_t at, mve_pred16_t lanes) {
    if (type == MPROF_INT16)
        return vldrhq_z_s16((const int16_t *)(const void *)data + at, lanes);
    if (type == MPROF_INT8)
        return vldrbq_z_s16(data + at, lanes);
    return vreinterpretq_s16_u16(vldrbq_z_u16((const uint8_t *)data + at, lanes));
}
#endif

#ifdef MPROF_FOR_DSP
/* The bytes 0 and 2 of a word, and then 1 and 3, each plus a half of `offsets`. */
MPROF_INLINE void mprof_widen_four(int type, uint32_t four, uint32_t offsets, uint32_t halves[2]) {
    if (type == MPROF_INT8) {
        __asm__("sxtab16 %0, %1, %2" : "=r"(halves[0]) : "r"(offsets), "r"(four));
        __asm__("sxtab16 %0, %1, %2, ror #8" : "=r"(halves[1]) : "r"(offsets), "r"(four));
    } else {
        __asm__("uxtab16 %0, %1, %2" : "=r"(halves[0]) : "r"(offsets), "r"(four));
        __asm__("uxtab16 %0, %1, %2, ror #8" : "=r"(halves[1]) : "r"(offsets), "r"(four));
    }
}
#endif

/* For bytes. From 33,026 products on, the sum can wrap. */
MPROF_INLINE uint32_t mprof_dot(int type, const int8_t *a, int32_t a_zero, int weight_type,
                                const int8_t *b, int32_t b_zero, int32_t count, uint32_t sum) {
    int32_t i = 0;
#if defined(MPROF_FOR_HELIUM)
    MPROF_ROLLED
    for (; i < count; i += 8) {
        const mve_pred16_t lanes = vctp16q((uint32_t)(count - i));
        const int16x8_t x = vsubq_n_s16(mprof_eight(type, a, i, lanes), (int16_t)a_zero);
        const int16x8_t y = vsubq_n_s16(mprof_eight(weight_type, b, i, lanes), (int16_t)b_zero);
        sum = (uint32_t)vmladavaq_p_s16((int32_t)sum, x, y, lanes);
    }
#elif defined(MPROF_FOR_DSP)
    MPROF_UNROLLED
    for (; i + 4 <= count; i += 4) {
        uint32_t x[2], y[2];
        mprof_widen_four(type, *(const mprof_word *)(a + i), (uint16_t)-a_zero * 0x10001u, x);
        mprof_widen_four(weight_type, *(const mprof_word *)(b + i), (uint16_t)-b_zero * 0x10001u,
                         y);
        __asm__("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(x[0]), "r"(y[0]));
        __asm__("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(x[1]), "r"(y[1]));
    }
#endif
    MPROF_UNROLLED
    for (; i < count; i++)
        sum += (uint32_t)((mprof_load(type, a, i) - a_zero) *
                          (mprof_load(weight_type, b, i) - b_zero));
    return sum;
}

/* For int16, and weights of 8 or 16 bits, all with a zero point of 0. */
MPROF_INLINE int64_t mprof_dot_int16(const int8_t *a, int weight_type, const int8_t *b,
                                     int32_t count, int64_t sum) {
    int32_t i = 0;
#if defined(MPROF_FOR_HELIUM)
    MPROF_ROLLED
    for (; i < count; i += 8) {
        const mve_pred16_t lanes = vctp16q((uint32_t)(count - i));
        sum = vmlaldavaq_s16(sum, mprof_eight(MPROF_INT16, a, i, lanes),
                             mprof_eight(weight_type, b, i, lanes));
    }
#elif defined(MPROF_FOR_DSP)
    MPROF_UNROLLED
    for (; i + 4 <= count; i += 4) {
        const mprof_word *pairs = (const mprof_word *)(a + 2 * i);
        const mprof_word *weights = (const mprof_word *)(b + i * mprof_width(weight_type));
        uint32_t x[2] = {pairs[0], pairs[1]}, y[2] = {weights[0], 0};
        if (weight_type == MPROF_INT16) {
            y[1] = weights[1];
        } else {
            mprof_widen_four(MPROF_INT8, weights[0], 0, y);
            __asm__("pkhbt %0, %1, %2, lsl #16" : "=r"(x[0]) : "r"(pairs[0]), "r"(pairs[1]));
            __asm__("pkhtb %0, %1, %2, asr #16" : "=r"(x[1]) : "r"(pairs[1]), "r"(pairs[0]));
        }
        __asm__("smlald %Q0, %R0, %1, %2" : "+r"(sum) : "r"(x[0]), "r"(y[0]));
        __asm__("smlald %Q0, %R0, %1, %2" : "+r"(sum) : "r"(x[1]), "r"(y[1]));
    }
#endif
    MPROF_UNROLLED
    for (; i < count; i++)
        sum += mprof_load(MPROF_INT16, a, i) * mprof_load(weight_type, b, i);
    return sum;
}

/* The sums of four neighbouring channels, or of one. Each is added up in the order of its taps. */
#if defined(MPROF_FOR_HELIUM) && __ARM_FEATURE_MVE & 2
typedef struct {
    int32x4_t integers;
    float32x4_t floats;
} mprof_lanes;
#define MPROF_HAS_VECTORS

MPROF_INLINE int32x4_t mprof_four(int type, const int8_t *data) {
    if (type == MPROF_INT16)
        return vldrhq_s32((const int16_t *)(const void *)data);
    return type == MPROF_INT8 ? vldrbq_s32(data)
                              : vreinterpretq_s32_u32(vldrbq_u32((const uint8_t *)data));
}
#else
typedef struct {
    int32_t integers[4];
    float floats[4];
} mprof_lanes;
#endif

/* Adds one tap. The lanes read an input each if `step` is 1, and all the same one if it is 0. */
MPROF_INLINE void mprof_add_tap(const mprof_window *s, mprof_lanes *sums, int lanes, int step,
                                int type, const int8_t *input, int weight_type,
                                const int8_t *weights) {
#ifdef MPROF_HAS_VECTORS
    if (lanes == 4 && type == MPROF_FLOAT32) {
        const float32x4_t w = weight_type == type ? vldrwq_f32((const float *)(const void *)weights)
                                                  : vcvtq_f32_s32(mprof_four(weight_type, weights));
        sums->floats = vaddq_f32(sums->floats,
                                 step ? vmulq_f32(w, vldrwq_f32((const float *)(const void *)input))
                                      : vmulq_n_f32(w, mprof_load_float(input, 0)));
        return;
    }
    if (lanes == 4 && step) {
        const int32x4_t x = vsubq_n_s32(mprof_four(type, input), s->input_zero);
        const int32x4_t w = vsubq_n_s32(mprof_four(weight_type, weights), s->weight_zero);
        sums->integers = vaddq_s32(sums->integers, vmulq_s32(x, w));
        return;
    }
#endif
    MPROF_UNROLLED
    for (int lane = 0; lane < lanes; lane++) {
        if (type != MPROF_FLOAT32)
            sums->integers[lane] += (mprof_load(type, input, lane * step) - s->input_zero) *
                                    (mprof_load(weight_type, weights, lane) - s->weight_zero);
        else
            sums->floats[lane] +=
                mprof_load_float(input, lane * step) * mprof_as_float(weight_type, weights, lane);
    }
}

#endif
