/* Runs a list of calls in which those that repeat, such as a model's tiles or time steps, are
 * written once. There are two levels of loops, and a part that does not repeat has one trip. */
#ifndef MPROF_LOOPS_H
#define MPROF_LOOPS_H

#include "mprof_core.h"

/* Its body is `size` inner loops, or calls, from `first` on. One trip makes `calls` calls. */
typedef struct {
    uint32_t first, size, trips, calls;
} mprof_loop;

/* How far a call's addresses move with each trip of the outer loop, and of the inner one. */
typedef struct {
    int32_t input[2], other[2], output[2], scratch[2];
} mprof_strides;

typedef struct {
    const mprof_loop *outer, *inner;
    const mprof_call *calls;
    /* The index of each call's strides. The first strides are all 0. */
    const uint16_t *movements;
    const mprof_strides *strides;
} mprof_program;

MPROF_INLINE int8_t *mprof_moved(const void *address, const int32_t stride[2], uint32_t outer,
                                 uint32_t inner) {
    const int32_t offset = stride[0] * (int32_t)outer + stride[1] * (int32_t)inner;
    return (int8_t *)((uintptr_t)address + (uintptr_t)(intptr_t)offset);
}

MPROF_INLINE void mprof_run_call(const mprof_program *p, uint32_t index, uint32_t outer,
                                 uint32_t inner) {
    const mprof_call *call = p->calls + index;
    const mprof_strides *by = p->strides + p->movements[index];
    if (by == p->strides) {
        call->run(call);
        return;
    }
    const mprof_call moved = {call->run,
                              call->shape,
                              call->weights,
                              call->table,
                              mprof_moved(call->input, by->input, outer, inner),
                              mprof_moved(call->other, by->other, outer, inner),
                              mprof_moved(call->output, by->output, outer, inner),
                              mprof_moved(call->scratch, by->scratch, outer, inner)};
    call->run(&moved);
}

/* Returns the trip at which a loop is entered, and takes the calls before that off `skipped`. */
MPROF_INLINE uint32_t mprof_first_trip(const mprof_loop *loop, uint32_t *skipped) {
    const int is_passed = *skipped >= loop->trips * loop->calls;
    const uint32_t trip = is_passed ? loop->trips : *skipped / loop->calls;
    *skipped -= trip * loop->calls;
    return trip;
}

/* Skips so many calls, counting every trip's, and then makes `left` of them. */
MPROF_INLINE void mprof_run_loops(const mprof_program *p, uint32_t skipped, uint32_t left) {
    for (const mprof_loop *outer = p->outer; left; outer++) {
        for (uint32_t i = mprof_first_trip(outer, &skipped); left && i < outer->trips; i++) {
            for (uint32_t n = 0; left && n < outer->size; n++) {
                const mprof_loop *inner = p->inner + outer->first + n;
                for (uint32_t j = mprof_first_trip(inner, &skipped); left && j < inner->trips;
                     j++) {
                    for (uint32_t k = skipped; left && k < inner->size; k++, left--)
                        mprof_run_call(p, inner->first + k, i, j);
                    skipped = 0;
                }
            }
        }
    }
}

#endif
