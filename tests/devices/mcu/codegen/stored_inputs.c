/* Stands in for a model's C file, and gives each run the next inputs from flash. */
#define model_run run_network
#include "network.h"
#undef model_run

#include "samples.h"

void model_run(void) {
    static size_t taken;
    for (int index = 0; index < MODEL_INPUTS; index++) {
        char *input = model_input(index);
        for (size_t i = 0; i < model_input_bytes(index); i++)
            input[i] = samples[taken++];
    }
    run_network();
}
