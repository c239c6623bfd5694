/* Runs a model on standard input, with all of the arena poisoned but what each layer may touch. */
#include <sanitizer/asan_interface.h>
#include <stdio.h>

#include "model.c"

static const struct {
    int layer;
    size_t offset, bytes;
} spans[] = {
#include "spans.h"
};

static void run_layer(int layer) {
    ASAN_POISON_MEMORY_REGION(arena, sizeof arena);
    for (size_t n = 0; n < sizeof spans / sizeof *spans; n++)
        if (spans[n].layer == layer)
            ASAN_UNPOISON_MEMORY_REGION(arena + spans[n].offset, spans[n].bytes);
    model_run_layer(layer);
    ASAN_UNPOISON_MEMORY_REGION(arena, sizeof arena);
}

int main(void) {
    for (;;) {
        for (int n = 0; n < MODEL_INPUTS; n++)
            if (!fread(model_input(n), model_input_bytes(n), 1, stdin))
                return 0;
        for (int layer = 0; layer < MODEL_LAYERS; layer++)
            run_layer(layer);
        for (int n = 0; n < MODEL_OUTPUTS; n++)
            fwrite(model_output(n), model_output_bytes(n), 1, stdout);
    }
}
