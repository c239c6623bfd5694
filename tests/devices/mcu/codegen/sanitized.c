/* Runs a model on standard input, with all of the arena poisoned but what each call may touch. */
#include <sanitizer/asan_interface.h>
#include <stdio.h>

#include "model.c"

static const struct {
    uint32_t call;
    size_t offset, bytes;
} spans[] = {
#include "spans.h"
};

static void run_call(uint32_t call) {
    ASAN_POISON_MEMORY_REGION(arena, sizeof arena);
    for (size_t n = 0; n < sizeof spans / sizeof *spans; n++)
        if (spans[n].call == call)
            ASAN_UNPOISON_MEMORY_REGION(arena + spans[n].offset, spans[n].bytes);
    run_calls(call, call + 1);
    ASAN_UNPOISON_MEMORY_REGION(arena, sizeof arena);
}

int main(void) {
    for (uint32_t first = 0;; first = starts[0]) {
        for (int n = 0; n < MODEL_INPUTS; n++)
            if (!fread(model_input(n), model_input_bytes(n), 1, stdin))
                return 0;
        for (uint32_t call = first; call < starts[MODEL_LAYERS]; call++)
            run_call(call);
        for (int n = 0; n < MODEL_OUTPUTS; n++)
            fwrite(model_output(n), model_output_bytes(n), 1, stdout);
    }
}
