/* How the tuned kernels find a window's taps. They take the input's zero point out of the bias, so
 * a tap on the padding has to read as that zero point. */
#ifndef MPROF_PATCH_H
#define MPROF_PATCH_H

#include "mprof_move.h"

#ifdef __ARM_BIG_ENDIAN
#error "The weights are packed for a little-endian core."
#endif

#ifdef __ARM_FEATURE_MVE
#include <arm_mve.h>
#endif

/* A pointer that lies in the arena. */
typedef const int8_t *__attribute__((may_alias)) mprof_tap;

/* These two go up to 15 bytes too far, which saves a loop for the remainder. Patches are written
 * in rising order, and the compiler leaves room after them. */
MPROF_INLINE void mprof_rough_copy(int8_t *to, const int8_t *from, int32_t count) {
#ifdef __ARM_FEATURE_MVE
    MPROF_UNROLLED
    for (int32_t i = 0; i < count; i += 16)
        vstrbq_s8(to + i, vldrbq_s8(from + i));
#else
    MPROF_UNROLLED
    for (int32_t i = 0; i < count; i += 4)
        *(mprof_word *)(to + i) = *(const mprof_word *)(from + i);
#endif
}

MPROF_INLINE void mprof_rough_fill(int8_t *to, int32_t value, int32_t count) {
    MPROF_ROLLED
#ifdef __ARM_FEATURE_MVE
    for (int32_t i = 0; i < count; i += 16)
        vstrbq_s8(to + i, vdupq_n_s8((int8_t)value));
#else
    for (int32_t i = 0; i < count; i += 4)
        *(mprof_word *)(to + i) = (uint8_t)value * 0x01010101u;
#endif
}

MPROF_INLINE int mprof_is_inside(const mprof_window *s, int32_t top, int32_t left) {
    return top >= 0 && top + (s->rows - 1) * s->dilation_y < s->height && left >= 0 &&
           left + (s->columns - 1) * s->dilation_x < s->width;
}

/* Gathers a window that is dilated or that overhangs the image. Layers share one copy of this. */
MPROF_SHARED void mprof_gather(const mprof_window *s, const int8_t *image, int32_t top,
                               int32_t left, int8_t *restrict patch) {
    const int32_t depth = s->depth, zero = s->input_zero, line = s->width * depth;
    const int32_t bytes = s->columns * depth, before = mprof_max(-left * depth, 0);
    const int32_t end = mprof_min(line - left * depth, bytes);
    MPROF_ROLLED
    for (int32_t row = s->rows, y = top; row > 0; row--, y += s->dilation_y, patch += bytes) {
        if (!mprof_within(y, s->height)) {
            mprof_rough_fill(patch, zero, bytes);
        } else if (s->dilation_x == 1) {
            mprof_rough_fill(patch, zero, before);
            mprof_rough_copy(patch + before, image + (y * line + left * depth + before),
                             end - before);
            mprof_rough_fill(patch + end, zero, bytes - end);
        } else {
            MPROF_ROLLED
            for (int32_t at = 0, x = left; at < bytes; at += depth, x += s->dilation_x) {
                if (mprof_within(x, s->width))
                    mprof_rough_copy(patch + at, image + y * line + x * depth, depth);
                else
                    mprof_rough_fill(patch + at, zero, depth);
            }
        }
    }
}

MPROF_INLINE int32_t mprof_pixels(const mprof_window *s) {
    return s->batches * s->out_height * s->out_width;
}

MPROF_INLINE int32_t mprof_patch_bytes(const mprof_window *s) {
    return s->rows * s->columns * s->depth;
}

/* Where a window starts in its image. That may be on the padding. */
typedef struct {
    const int8_t *image;
    int32_t top, left;
} mprof_corner;

MPROF_INLINE mprof_corner mprof_corner_of(const mprof_window *s, const int8_t *input,
                                          uint32_t pixel) {
    const uint32_t row = pixel / (uint32_t)s->out_width;
    const int32_t n = s->batches == 1 ? 0 : (int32_t)(row / (uint32_t)s->out_height);
    return (mprof_corner){input + n * s->height * s->width * s->depth,
                          ((int32_t)row - n * s->out_height) * s->stride_y - s->top,
                          (int32_t)(pixel % (uint32_t)s->out_width) * s->stride_x - s->left};
}

/* Returns the taps of one output pixel, end to end: in the input if they lie so, or in `patch`. */
MPROF_INLINE const int8_t *mprof_patch(const mprof_window *s, const mprof_call *call,
                                       uint32_t pixel, int8_t *restrict patch) {
    const int8_t *input = call->input;
    const int is_point = s->rows * s->columns == 1;
    if (is_point && s->stride_y * s->stride_x == 1)
        return input + pixel * (uint32_t)s->depth;
    const mprof_corner at = mprof_corner_of(s, input, pixel);
    const int32_t top = at.top, left = at.left;
    const int32_t line = s->width * s->depth, bytes = s->columns * s->depth;
    const int8_t *image = at.image;
    if (is_point)
        return image + top * line + left * s->depth;
    if (s->dilation_x == 1 && mprof_is_inside(s, top, left)) {
        const int8_t *corner = image + top * line + left * s->depth;
        for (int32_t y = 0; y < s->rows; y++)
            mprof_rough_copy(patch + y * bytes, corner + y * s->dilation_y * line, bytes);
    } else {
        /* Not `s`, whose fields would no longer be constants once its address has got out. */
        mprof_gather(call->shape, image, top, left, patch);
    }
    return patch;
}

/* Filters the channels of one pixel, given where each tap's channels lie. */
typedef void mprof_tap_filter(const mprof_window *s, const mprof_call *call, const mprof_tap *taps,
                              int8_t *restrict output);

MPROF_INLINE void mprof_point_taps(const mprof_window *s, mprof_corner at, const int8_t *padding,
                                   mprof_tap *restrict taps) {
    const int32_t line = s->width * s->depth, top = at.top, left = at.left;
    const int8_t *image = at.image;
    if (mprof_is_inside(s, top, left)) {
        const int8_t *corner = image + top * line + left * s->depth;
        for (int32_t row = 0; row < s->rows; row++)
            for (int32_t column = 0; column < s->columns; column++)
                *taps++ = corner + row * s->dilation_y * line + column * s->dilation_x * s->depth;
        return;
    }
    MPROF_ROLLED
    for (int32_t row = 0, y = top; row < s->rows; row++, y += s->dilation_y) {
        const int32_t width = mprof_within(y, s->height) ? s->width : 0;
        for (int32_t column = 0, x = left; column < s->columns; column++, x += s->dilation_x)
            *taps++ = mprof_within(x, width) ? image + y * line + x * s->depth : padding;
    }
}

/* A depthwise layer copies no pixels. Its scratch is a pointer for each tap, and then `channels` of
 * padding for those outside the image, so one loop serves the border and the interior. */
MPROF_INLINE void mprof_by_taps(const mprof_window *s, const mprof_call *call, int32_t channels,
                                mprof_tap_filter *filter) {
    mprof_tap *taps = call->scratch;
    int8_t *padding = (int8_t *)(taps + s->rows * s->columns), *output = call->output;
    const int8_t *image = call->input;
    mprof_rough_fill(padding, s->input_zero, channels);
    MPROF_ROLLED
    for (int32_t n = 0; n < s->batches; n++, image += s->height * s->width * s->depth) {
        MPROF_ROLLED
        for (int32_t y = 0; y < s->out_height; y++) {
            MPROF_ROLLED
            for (int32_t x = 0; x < s->out_width; x++, output += s->depth) {
                const mprof_corner at = {image, y * s->stride_y - s->top,
                                         x * s->stride_x - s->left};
                mprof_point_taps(s, at, padding, taps);
                filter(s, call, taps, output);
            }
        }
    }
}

#endif
