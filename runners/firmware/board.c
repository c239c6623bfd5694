/* Runs the device file's setup steps, for the clocks and pins. */
#include "board.h"

enum { MOST_POLLS = 1000000 };
enum verb { END, WRITE, SET, CLEAR, AWAIT, COPY, IF_AT_LEAST };

static const struct {
    enum verb verb;
    uint32_t address, value;
} steps[] = {BOARD_SETUP{END, 0, 0}};

static bool await(uint32_t address, uint32_t bits) {
    for (int polls = 0; polls < MOST_POLLS; polls++)
        if ((REGISTER(address) & bits) == bits)
            return true;
    return false;
}

/* It goes on after a step that times out, so that the UART gets its pins and can tell of that. */
int board_start(void) {
    int failed_step = 0;
    for (int n = 0; steps[n].verb != END; n++) {
        const uint32_t address = steps[n].address, value = steps[n].value;
        if (steps[n].verb == WRITE)
            REGISTER(address) = value;
        else if (steps[n].verb == SET)
            REGISTER(address) |= value;
        else if (steps[n].verb == CLEAR)
            REGISTER(address) &= ~value;
        else if (steps[n].verb == COPY)
            REGISTER(address) = REGISTER(value);
        else if (steps[n].verb == IF_AT_LEAST)
            n += REGISTER(address) < value && steps[n + 1].verb != END; /* skips the next step */
        else if (!await(address, value) && !failed_step)
            failed_step = n + 1;
        /* A peripheral takes a few cycles to wake once its clock is on. */
        core_synchronise();
    }
#if BOARD_HAS_CACHES
    core_start_caches();
#endif
    return failed_step;
}
