/* The general convolution, for every type. A depthwise layer has a group for each channel, and a
 * dense layer or a matrix product a window of one tap. Taps on the padding are left out.
 *
 * The weights are in `weights`, or in `other` if the model computes them. For floats, `table` has
 * each output channel's bias, with its weights' scale if those are integers. For integers it has
 * all the multipliers, then any lower and upper halves of the biases, and then a byte for each
 * shift.
 */
#ifndef MPROF_CONVOLVE_H
#define MPROF_CONVOLVE_H

#include "mprof_dot.h"

/* How a sum is scaled: in 32 bits, rounding twice or once, or in 64 with a multiplier of 16. */
enum { MPROF_ROUND_TWICE, MPROF_ROUND_ONCE, MPROF_ROUND_WIDE };

/* The constant arguments of a kernel. */
typedef struct {
    int input, weights, output, rounding, bias_words;
    /* 0 for weights that lie channel after channel. Otherwise they lie tap after tap, and so many
     * channels are summed at once. */
    int lanes, is_depthwise;
} mprof_filter;

MPROF_INLINE void mprof_store_sum(const mprof_window *s, mprof_filter f, const int32_t *table,
                                  int64_t sum, int8_t *output, int32_t channel) {
    const int32_t count = s->out_depth, multiplier = table[channel];
    const int32_t shift = ((const int8_t *)(table + (1 + f.bias_words) * count))[channel];
    uint64_t total = (uint64_t)sum + (uint64_t)(f.bias_words ? table[count + channel] : 0);
    int32_t scaled;
    if (f.rounding == MPROF_ROUND_WIDE) {
        total += f.bias_words == 2 ? (uint64_t)table[2 * count + channel] << 32 : 0;
        scaled = (int32_t)((((int64_t)(total * (uint64_t)multiplier) >> (14 - shift)) + 1) >> 1);
    } else if (f.rounding == MPROF_ROUND_ONCE) {
        const int64_t product = (int32_t)total * (int64_t)multiplier;
        scaled = (int32_t)((((product - (product < 0)) >> (30 - shift)) + 1) >> 1);
    } else {
        scaled = mprof_scale((int32_t)total, (mprof_factor){multiplier, shift});
    }
    mprof_store_scaled(f.output, output, channel, scaled, s->range);
}

/* The first of a window's taps along one axis that lies at `edge` or beyond. */
MPROF_INLINE int32_t mprof_first_tap(int32_t start, int32_t edge, int32_t dilation, int32_t taps) {
    return start >= edge ? 0 : mprof_min((edge - start + dilation - 1) / dilation, taps);
}

/* The taps of one window that lie inside the image, and where the window starts. */
typedef struct {
    int32_t first_row, end_row, first_column, end_column, top, left;
} mprof_taps;

MPROF_INLINE int32_t mprof_pixel_of(const mprof_window *s, mprof_taps t, int32_t row,
                                    int32_t column) {
    return (t.top + row * s->dilation_y) * s->width + t.left + column * s->dilation_x;
}

MPROF_INLINE void mprof_by_channels(const mprof_window *s, mprof_filter f, mprof_taps t,
                                    const int8_t *image, const int8_t *weights,
                                    const int32_t *table, int8_t *restrict output) {
    const int32_t depth = s->depth / s->groups, each = s->out_depth / s->groups;
    /* A row's taps are one run, unless something lies between them. */
    const int32_t run = s->groups == 1 && s->dilation_x == 1 ? t.end_column - t.first_column : 1;
    MPROF_ROLLED
    for (int32_t channel = 0; channel < s->out_depth; channel++) {
        const int32_t first = s->groups == 1 ? 0 : channel / each * depth;
        uint32_t sum = 0;
        int64_t wide_sum = 0;
        MPROF_ROLLED
        for (int32_t row = t.first_row; row < t.end_row; row++) {
            MPROF_ROLLED
            for (int32_t column = t.first_column; column < t.end_column; column += run) {
                const int32_t at = mprof_pixel_of(s, t, row, column) * s->depth + first;
                const int32_t tap = ((channel * s->rows + row) * s->columns + column) * depth;
                const int8_t *a = image + at * mprof_width(f.input);
                const int8_t *b = weights + tap * mprof_width(f.weights);
                if (f.input == MPROF_INT16)
                    wide_sum = mprof_dot_int16(a, f.weights, b, run * depth, wide_sum);
                else
                    sum = mprof_dot(f.input, a, s->input_zero, f.weights, b, s->weight_zero,
                                    run * depth, sum);
            }
        }
        mprof_store_sum(s, f, table, f.input == MPROF_INT16 ? wide_sum : sum, output, channel);
    }
}

MPROF_INLINE void mprof_by_lanes(const mprof_window *s, mprof_filter f, mprof_taps t,
                                 const int8_t *image, const int8_t *weights, const int32_t *table,
                                 int8_t *restrict output) {
    const int32_t depth = f.is_depthwise ? 1 : s->depth / s->groups;
    const int32_t width = mprof_width(f.input), weight_width = mprof_width(f.weights);
    MPROF_ROLLED
    for (int32_t next = 0; next < s->out_depth; next += f.lanes) {
        /* The last lanes may overlap those before them. */
        const int32_t channel = mprof_min(next, s->out_depth - f.lanes);
        const int32_t first =
            f.is_depthwise ? channel : channel / (s->out_depth / s->groups) * depth;
        mprof_lanes sums = {{0}, {0}};
        MPROF_ROLLED
        for (int32_t row = t.first_row; row < t.end_row; row++) {
            MPROF_ROLLED
            for (int32_t column = t.first_column; column < t.end_column; column++) {
                const int32_t tap = (row * s->columns + column) * depth;
                const int8_t *a =
                    image + (mprof_pixel_of(s, t, row, column) * s->depth + first) * width;
                const int8_t *b = weights + (tap * s->out_depth + channel) * weight_width;
                MPROF_UNROLLED
                for (int32_t i = 0; i < depth; i++)
                    mprof_add_tap(s, &sums, f.lanes, f.is_depthwise, f.input, a + i * width,
                                  f.weights, b + i * s->out_depth * weight_width);
            }
        }
        MPROF_UNROLLED
        for (int lane = 0; lane < f.lanes; lane++) {
            const int32_t at = channel + lane;
            if (f.input != MPROF_FLOAT32) {
                mprof_store_sum(s, f, table, sums.integers[lane], output, at);
                continue;
            }
            const float scale = f.weights == f.input ? 1 : mprof_load_float(table, 2 * at + 1);
            const float bias = mprof_load_float(table, f.weights == f.input ? at : 2 * at);
            mprof_store_float(output, at,
                              mprof_limit_float(sums.floats[lane] * scale + bias, s->range));
        }
    }
}

MPROF_INLINE void mprof_convolve(const mprof_window *s, const mprof_call *call, int input,
                                 int weights, int output, int rounding, int bias_words, int lanes,
                                 int is_depthwise) {
    const mprof_filter f = {input, weights, output, rounding, bias_words, lanes, is_depthwise};
    const int8_t *image = call->input, *filters = call->weights ? call->weights : call->other;
    int8_t *pixel = call->output;
    MPROF_ROLLED
    for (int32_t n = 0; n < s->batches; n++) {
        MPROF_ROLLED
        for (int32_t y = 0; y < s->out_height; y++) {
            mprof_taps t = {.top = y * s->stride_y - s->top};
            t.first_row = mprof_first_tap(t.top, 0, s->dilation_y, s->rows);
            t.end_row = mprof_first_tap(t.top, s->height, s->dilation_y, s->rows);
            MPROF_ROLLED
            for (int32_t x = 0; x < s->out_width; x++) {
                t.left = x * s->stride_x - s->left;
                t.first_column = mprof_first_tap(t.left, 0, s->dilation_x, s->columns);
                t.end_column = mprof_first_tap(t.left, s->width, s->dilation_x, s->columns);
                if (lanes)
                    mprof_by_lanes(s, f, t, image, filters, call->table, pixel);
                else
                    mprof_by_channels(s, f, t, image, filters, call->table, pixel);
                pixel += s->out_depth * mprof_width(output);
            }
        }
        image += s->height * s->width * s->depth * mprof_width(input);
    }
}

#endif
