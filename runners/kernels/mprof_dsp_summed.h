/* A dense layer whose factors are not in its stream of weights, for the DSP extension. So the steps
 * of a recurrent layer share one stream, and the output may be of any type. The routine leaves the
 * sums in the scratch, and `table` is as in mprof_convolve.h. */
#ifndef MPROF_DSP_SUMMED_H
#define MPROF_DSP_SUMMED_H

#include "mprof_convolve.h"
#include "mprof_dsp_products.h"

MPROF_INLINE void mprof_dsp_summed(const mprof_window *s, const mprof_call *call, int output,
                                   int rounding, int bias_words) {
    const mprof_filter f = {MPROF_INT8, MPROF_INT8, output, rounding, bias_words, 0, 0};
    const mprof_window window = *s; /* no store can change a copy */
    const mprof_int32 *sums = call->scratch;
    const int32_t *table = call->table;
    MPROF_ROLLED
    for (int32_t pixel = 0; pixel < mprof_pixels(s); pixel++) {
        int8_t *result = call->output + pixel * s->out_depth * mprof_width(output);
        mprof_routine_of(call)(call->weights, call->input + pixel * s->depth, call->scratch);
        MPROF_ROLLED
        for (int32_t channel = 0; channel < window.out_depth; channel++)
            mprof_store_sum(&window, f, table, sums[channel], result, channel);
    }
}

#endif
