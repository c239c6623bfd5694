/* The portable convolution. A depthwise layer has a group for each channel, and a dense layer a
 * window of one tap. */
#ifndef MPROF_CONVOLVE_H
#define MPROF_CONVOLVE_H

#include "mprof_core.h"

/* Taps on the padding add nothing, so they are left out. From 65,794 taps on, the sum can wrap. */
MPROF_INLINE uint32_t mprof_weigh(const mprof_window *s, const int8_t *image, const int8_t *filter,
                                  int32_t top, int32_t left) {
    const int32_t depth = s->depth / s->groups;
    uint32_t sum = 0;
    for (int32_t row = 0; row < s->rows; row++) {
        const int32_t y = top + row * s->dilation_y;
        if (!mprof_within(y, s->height))
            continue;
        for (int32_t column = 0; column < s->columns; column++) {
            const int32_t x = left + column * s->dilation_x;
            if (!mprof_within(x, s->width))
                continue;
            const int8_t *pixel = image + (y * s->width + x) * s->depth;
            const int8_t *weights = filter + (row * s->columns + column) * depth;
            MPROF_UNROLLED
            for (int32_t i = 0; i < depth; i++)
                sum += (uint32_t)((pixel[i] - s->input_zero) * weights[i]);
        }
    }
    return sum;
}

MPROF_INLINE void mprof_convolve_pixel(const mprof_window *s, const mprof_call *call,
                                       const int8_t *image, int32_t top, int32_t left,
                                       int8_t *restrict output) {
    const int32_t depth = s->depth / s->groups;
    const int8_t *filter = call->weights;
    const int32_t *table = call->table;
    MPROF_ROLLED
    for (int32_t group = 0; group < s->groups; group++, image += depth) {
        MPROF_ROLLED
        for (int32_t i = s->out_depth / s->groups; i > 0; i--, table += 3) {
            const uint32_t sum = mprof_weigh(s, image, filter, top, left);
            const mprof_factor factor = {table[1], table[2]};
            *output++ = mprof_finish((int32_t)(sum + (uint32_t)table[0]), factor, s->range);
            filter += s->rows * s->columns * depth;
        }
    }
}

/* `weights` is a filter for each output channel, and `table` its bias, multiplier and shift. */
MPROF_INLINE void mprof_convolve(const mprof_window *s, const mprof_call *call) {
    const int8_t *image = call->input;
    int8_t *output = call->output;
    MPROF_ROLLED
    for (int32_t n = 0; n < s->batches; n++, image += s->height * s->width * s->depth) {
        MPROF_ROLLED
        for (int32_t y = 0; y < s->out_height; y++) {
            MPROF_ROLLED
            for (int32_t x = 0; x < s->out_width; x++, output += s->out_depth)
                mprof_convolve_pixel(s, call, image, y * s->stride_y - s->top,
                                     x * s->stride_x - s->left, output);
        }
    }
}

#endif
