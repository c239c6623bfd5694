/* A program with two models, which is valid as C and as C++. */
#include "first.h"
#include "second.h"

int main(void) {
    *(signed char *)first_input(0) = -5;
    *(signed char *)second_input(0) = 7;
    first_run();
    second_run();
    first_run_layer(FIRST_LAYERS);
    first_run_layer(-1);
    if (first_input(FIRST_INPUTS) || first_output(-1) || second_output_bytes(SECOND_OUTPUTS))
        return 1;
    return *(const signed char *)first_output(0) + *(const signed char *)second_output(0);
}
