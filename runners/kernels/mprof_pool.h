/* Pools of every type. */
#ifndef MPROF_POOL_H
#define MPROF_POOL_H

#include "mprof_math.h"

/* Pools every channel of one window, which has been cut to the part inside the image. */
typedef void mprof_pooler(const mprof_window *s, const int8_t *corner, int32_t rows,
                          int32_t columns, int8_t *restrict output);

MPROF_INLINE int32_t mprof_average(int32_t sum, int32_t count, mprof_range range) {
    const int32_t mean = (sum > 0 ? sum + count / 2 : sum - count / 2) / count;
    return mprof_clamp(mean, range.low, range.high);
}

MPROF_INLINE void mprof_pool_window(const mprof_window *s, const int8_t *corner, int32_t rows,
                                    int32_t columns, int8_t *restrict output, int operation,
                                    int type) {
    const int is_maximum = operation == MPROF_MAXIMUM;
    MPROF_ROLLED
    for (int32_t channel = 0; channel < s->depth; channel++) {
        int32_t total = is_maximum ? s->range.low : 0;
        float real = is_maximum ? -MPROF_INFINITY : 0;
        MPROF_ROLLED
        for (int32_t y = 0; y < rows; y++) {
            for (int32_t x = 0; x < columns; x++) {
                const int32_t at = (y * s->width + x) * s->depth + channel;
                if (type != MPROF_FLOAT32) {
                    const int32_t value = mprof_load(type, corner, at);
                    total = is_maximum ? mprof_max(total, value) : total + value;
                } else if (is_maximum) {
                    real =
                        mprof_load_float(corner, at) > real ? mprof_load_float(corner, at) : real;
                } else {
                    const float value = mprof_load_float(corner, at);
                    real += operation == MPROF_MEAN ? value : value * value;
                }
            }
        }
        if (type != MPROF_FLOAT32) {
            mprof_store(type, output, channel,
                        is_maximum ? mprof_min(total, s->range.high)
                                   : mprof_average(total, rows * columns, s->range));
        } else {
            real = is_maximum ? real : real / (float)(rows * columns);
            real = operation == MPROF_ROOT_MEAN_SQUARE ? mprof_sqrt(real) : real;
            mprof_store_float(output, channel, mprof_limit_float(real, s->range));
        }
    }
}

/* `tuned` takes the place of mprof_pool_window, unless it is null. */
MPROF_INLINE void mprof_pool(const mprof_window *s, const mprof_call *call, int operation, int type,
                             mprof_pooler *tuned) {
    const int32_t pixel_bytes = s->depth * mprof_width(type);
    const int8_t *image = call->input;
    int8_t *output = call->output;
    MPROF_ROLLED
    for (int32_t n = 0; n < s->batches; n++, image += s->height * s->width * pixel_bytes) {
        MPROF_ROLLED
        for (int32_t y = 0; y < s->out_height; y++) {
            const int32_t top = mprof_max(y * s->stride_y - s->top, 0);
            const int32_t rows = mprof_min(y * s->stride_y - s->top + s->rows, s->height) - top;
            MPROF_ROLLED
            for (int32_t x = 0; x < s->out_width; x++, output += pixel_bytes) {
                const int32_t left = mprof_max(x * s->stride_x - s->left, 0);
                const int32_t right = mprof_min(x * s->stride_x - s->left + s->columns, s->width);
                const int8_t *corner = image + (top * s->width + left) * pixel_bytes;
                if (tuned)
                    tuned(s, corner, rows, right - left, output);
                else
                    mprof_pool_window(s, corner, rows, right - left, output, operation, type);
            }
        }
    }
}

#endif
