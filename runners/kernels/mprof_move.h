/* Slices, pads, transposes and joins, which are all made of two kernels. */
#ifndef MPROF_MOVE_H
#define MPROF_MOVE_H

#include "mprof_core.h"

#ifdef __GNUC__
/* Four bytes at any address. */
typedef uint32_t __attribute__((aligned(1), may_alias)) mprof_word;
#endif

MPROF_INLINE void mprof_copy_bytes(int8_t *to, const int8_t *from, int32_t count) {
#ifdef __GNUC__
    MPROF_ROLLED
    for (; count >= 16; count -= 16, to += 16, from += 16)
        for (int i = 0; i < 4; i++)
            ((mprof_word *)to)[i] = ((const mprof_word *)from)[i];
    MPROF_ROLLED
    for (; count >= 4; count -= 4, to += 4, from += 4)
        *(mprof_word *)to = *(const mprof_word *)from;
#endif
    MPROF_ROLLED
    for (; count > 0; count--)
        *to++ = *from++;
}

/* Runs of `bytes` on four axes, with the steps between them in the input and in the output. */
typedef struct {
    int32_t sizes[4], steps[4], out_steps[4];
    int32_t bytes;
} mprof_block;

MPROF_INLINE void mprof_copy(const mprof_block *s, const mprof_call *call) {
    const int32_t *a = s->steps, *b = s->out_steps;
    const int32_t count = s->sizes[3], step = a[3], out_step = b[3], bytes = s->bytes;
    MPROF_ROLLED
    for (int32_t i = 0; i < s->sizes[0]; i++) {
        MPROF_ROLLED
        for (int32_t j = 0; j < s->sizes[1]; j++) {
            MPROF_ROLLED
            for (int32_t k = 0; k < s->sizes[2]; k++) {
                const int8_t *from = call->input + i * a[0] + j * a[1] + k * a[2];
                int8_t *to = call->output + i * b[0] + j * b[1] + k * b[2];
                if (bytes == 1) {
                    MPROF_UNROLLED
                    for (int32_t n = 0; n < count; n++)
                        to[n * out_step] = from[n * step];
                } else {
                    MPROF_ROLLED
                    for (int32_t n = 0; n < count; n++)
                        mprof_copy_bytes(to + n * out_step, from + n * step, bytes);
                }
            }
        }
    }
}

/* `count` bytes, which repeat the four of `pattern`. */
typedef struct {
    int32_t count;
    uint8_t pattern[4];
} mprof_filling;

MPROF_INLINE void mprof_fill(const mprof_filling *s, const mprof_call *call) {
    uint8_t *to = (uint8_t *)call->output;
    const int32_t count = s->count;
    int32_t done = 0;
#ifdef __GNUC__
    const uint32_t four = *(const mprof_word *)s->pattern;
    MPROF_ROLLED
    for (; done + 32 <= count; done += 32)
        for (int i = 0; i < 8; i++)
            ((mprof_word *)(to + done))[i] = four;
#endif
    MPROF_ROLLED
    for (; done < count; done++)
        to[done] = s->pattern[done & 3];
}

#endif
