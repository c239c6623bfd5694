/* Copies from or to a place that the indices in `other` give, and resizing. An index beyond its
 * axis is taken as the nearest one that is on it. */
#ifndef MPROF_INDEX_H
#define MPROF_INDEX_H

#include "mprof_move.h"
#include "mprof_types.h"

/* The highest value of each of `rank` coordinates, and the bytes from one value to the next. A
 * negative index counts from the end, on the axes that have a length here. */
typedef struct {
    int32_t rank, limits[6], steps[6], lengths[6];
} mprof_coordinates;

MPROF_INLINE int32_t mprof_offset(const mprof_coordinates *c, const int8_t *indices, int type) {
    int32_t offset = 0;
    MPROF_ROLLED
    for (int32_t axis = 0; axis < c->rank; axis++) {
        int64_t index = mprof_load_wide(type, indices, axis);
        index += index < 0 ? c->lengths[axis] : 0;
        const int32_t limit = c->limits[axis];
        offset += (index < 0 ? 0 : index > limit ? limit : (int32_t)index) * c->steps[axis];
    }
    return offset;
}

/* Each batch has `count` indices, which pick runs of `bytes` from each of its `outer` parts. */
typedef struct {
    int32_t batches, outer, count, bytes, part_bytes;
    mprof_coordinates coordinates;
} mprof_picks;

MPROF_INLINE void mprof_pick(const mprof_picks *s, const mprof_call *call, int index_type) {
    const int32_t index_bytes = s->coordinates.rank * mprof_width(index_type);
    int8_t *output = call->output;
    MPROF_ROLLED
    for (int32_t part = 0; part < s->batches * s->outer; part++) {
        const int8_t *indices = call->other + part / s->outer * s->count * index_bytes;
        MPROF_ROLLED
        for (int32_t i = 0; i < s->count; i++, indices += index_bytes, output += s->bytes) {
            const int32_t offset = mprof_offset(&s->coordinates, indices, index_type);
            mprof_copy_bytes(output, call->input + part * s->part_bytes + offset, s->bytes);
        }
    }
}

typedef struct {
    mprof_block block;
    mprof_coordinates coordinates;
} mprof_moving_block;

MPROF_INLINE void mprof_copy_at(const mprof_moving_block *s, const mprof_call *call, int index_type,
                                int moves_output) {
    const int32_t offset = mprof_offset(&s->coordinates, call->other, index_type);
    const mprof_call moved = {.input = call->input + (moves_output ? 0 : offset),
                              .output = call->output + (moves_output ? offset : 0)};
    mprof_copy(&s->block, &moved);
}

typedef struct {
    int32_t batches, height, width, depth, out_height, out_width;
} mprof_sizes;

/* `table` has the input's row for each row of the output, and then its column for each column.
 * The depth is in bytes. */
MPROF_INLINE void mprof_resize_nearest(const mprof_sizes *s, const mprof_call *call) {
    const int32_t *rows = call->table, *columns = rows + s->out_height;
    int8_t *output = call->output;
    MPROF_ROLLED
    for (int32_t line = 0; line < s->batches * s->out_height; line++) {
        const int32_t row = line / s->out_height * s->height + rows[line % s->out_height];
        MPROF_ROLLED
        for (int32_t x = 0; x < s->out_width; x++, output += s->depth)
            mprof_copy_bytes(output, call->input + (row * s->width + columns[x]) * s->depth,
                             s->depth);
    }
}

/* The two neighbours of a row or a column, and the second's weight: a float, or in 1024ths. */
enum { MPROF_BEFORE, MPROF_AFTER, MPROF_WEIGHT, MPROF_NEIGHBOUR_WORDS };

MPROF_INLINE void mprof_blend(const mprof_sizes *s, const int8_t *image, const int32_t *y,
                              const int32_t *x, int8_t *output, int type) {
    const int32_t a = (y[MPROF_BEFORE] * s->width + x[MPROF_BEFORE]) * s->depth;
    const int32_t b = (y[MPROF_AFTER] * s->width + x[MPROF_BEFORE]) * s->depth;
    const int32_t across = (x[MPROF_AFTER] - x[MPROF_BEFORE]) * s->depth;
    MPROF_ROLLED
    for (int32_t i = 0; i < s->depth; i++) {
        if (type == MPROF_FLOAT32 || type == MPROF_UINT8) {
            const float v = mprof_load_float(y, MPROF_WEIGHT),
                        u = mprof_load_float(x, MPROF_WEIGHT);
            const float sum = mprof_as_float(type, image, a + i) * (1 - v) * (1 - u) +
                              mprof_as_float(type, image, b + i) * v * (1 - u) +
                              mprof_as_float(type, image, a + across + i) * (1 - v) * u +
                              mprof_as_float(type, image, b + across + i) * v * u;
            if (type == MPROF_FLOAT32)
                mprof_store_float(output, i, sum);
            else
                mprof_store(type, output, i, (int32_t)(sum + 0.5f));
            continue;
        }
        const int32_t v = y[MPROF_WEIGHT], u = x[MPROF_WEIGHT];
        const int64_t left =
            mprof_load(type, image, a + i) * (1024 - v) + mprof_load(type, image, b + i) * v;
        const int64_t right = mprof_load(type, image, a + across + i) * (1024 - v) +
                              mprof_load(type, image, b + across + i) * v;
        const int64_t sum = left * (1024 - u) + right * u;
        mprof_store(type, output, i, (sum + (1 << 19) - (sum < 0)) >> 20);
    }
}

/* `table` has the neighbours of each row of the output, and then those of each column. */
MPROF_INLINE void mprof_resize_bilinear(const mprof_sizes *s, const mprof_call *call, int type) {
    const int32_t *rows = call->table, *columns = rows + MPROF_NEIGHBOUR_WORDS * s->out_height;
    const int32_t pixel_bytes = s->depth * mprof_width(type);
    int8_t *output = call->output;
    MPROF_ROLLED
    for (int32_t line = 0; line < s->batches * s->out_height; line++) {
        const int8_t *image =
            call->input + line / s->out_height * s->height * s->width * pixel_bytes;
        MPROF_ROLLED
        for (int32_t x = 0; x < s->out_width; x++, output += pixel_bytes)
            mprof_blend(s, image, rows + MPROF_NEIGHBOUR_WORDS * (line % s->out_height),
                        columns + MPROF_NEIGHBOUR_WORDS * x, output, type);
    }
}

#endif
