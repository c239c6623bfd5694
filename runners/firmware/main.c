/* mprof's own firmware: one compiled model, behind the runner protocol. */
#include "board.h"
#include "model.h"
#include "mprof_runner.h"

static struct mprof_runner runner;
static int failed_step;

static void *input(int index, size_t *bytes) {
    if (index >= MODEL_INPUTS)
        return NULL;
    *bytes = model_input_bytes(index);
    return model_input(index);
}

static const void *output(int index, size_t *bytes) {
    if (index >= MODEL_OUTPUTS)
        return NULL;
    *bytes = model_output_bytes(index);
    return model_output(index);
}

static int run(void) {
    model_run();
    return 0;
}

static void tell_facts(const struct mprof_runner *self) {
    /* The timer starts at each greeting, since a probe stops the cycle counter as it lets go. */
    const bool counts_cycles = timer_start();
    mprof_fact(self, "build", BOARD_BUILD);
    mprof_say(self, "fact timer ", counts_cycles ? "the cycle counter" : "SysTick");
    mprof_fact(self, "stack_bytes", stack_high_water());
    if (stack_has_overflowed())
        mprof_say(self, "error out_of_memory the stack has run into other RAM", NULL);
    if (failed_step)
        mprof_say_number(self, "error failed a clock did not start, at setup step",
                         (uint32_t)failed_step);
}

void on_fault(uint32_t address, uint32_t status) {
    mprof_fault(uart_write, address, status);
}

int main(void) {
    failed_step = board_start();
    uart_start();
    runner = (struct mprof_runner){
        .runtime = BOARD_RUNTIME,
        .read_byte = uart_read,
        .write_byte = uart_write,
        .ticks = timer_ticks,
        .ticks_hz = BOARD_CLOCK_HZ,
        .input = input,
        .output = output,
        .run = run,
        .run_layer = model_run_layer,
        .layers = MODEL_LAYERS,
        .tell_facts = tell_facts,
        .reset = model_reset,
    };
    runner.spare = spare_ram(&runner.spare_bytes);
    model_reset(); /* or the first inference's time would include it */
    mprof_serve(&runner);
    return 0;
}
